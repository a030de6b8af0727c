"""Describes a log of rollouts, with no model."""

# The column in which `PairTrainer` logs the reward that it trained on.
WEIGHTED_REWARD = "weighted_reward"

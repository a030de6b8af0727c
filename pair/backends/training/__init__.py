"""The training loop, and what it calls: the learner, the loss, records and checkpoints."""

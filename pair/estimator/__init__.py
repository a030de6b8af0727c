"""PAIR's estimator in plain NumPy: choose which rollouts to finish, then reweight them."""

from pair.estimator._checked import continuation_probabilities, pair_advantages

__all__ = ["continuation_probabilities", "pair_advantages"]

"""Train and compare RLVR rollout-allocation methods at matched compute."""

__version__ = "0.3.0"

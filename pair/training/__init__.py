"""The policy, its loss and the training loop."""

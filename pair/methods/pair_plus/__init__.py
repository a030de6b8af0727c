"""PAIR+: the method, and the regression that gives its baselines."""

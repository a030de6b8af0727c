"""PAIR+: the method, its credit for each token, and the regression behind that."""

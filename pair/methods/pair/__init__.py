"""PAIR: the method, its settings, its heads and its monitor."""

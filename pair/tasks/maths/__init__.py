"""Maths problems with a final answer."""

"""Finds and reads problem files."""

"""Versioned file formats."""

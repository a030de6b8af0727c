"""Turns a study into jobs. Imports without torch."""

"""The environment of the built-in lookup task. A study names one as `file.py:Class`."""

from pair.tasks.chains.lookup.environment import Records

__all__ = ["Records"]

"""The public path of the records that a user's reward or training loop handles.

They are defined in `pair.core`, since rollouts and methods hold them and may not import `tasks`.
"""

from pair.core.problems import Grade, Problem, Prompt

__all__ = ["Grade", "Problem", "Prompt"]

"""The rule-based pairwise judge, and judges from a user's file."""

from functools import partial
from inspect import signature

from pair.core import usercode
from pair.core.problems import Problem
from pair.core.retries import Retries
from pair.core.rollouts import Rollout
from pair.core.sampler import Judge
from pair.errors import UserError, require


def rules(problem: Problem, first: Rollout, second: Rollout) -> float:
    """Prefers the correct answer, then more partial credit, then the shorter correct answer.

    Length never decides between wrong answers, since that would reward giving up.
    """
    assert first.grade and second.grade
    right = first.grade.status == "correct"
    if right != (second.grade.status == "correct"):
        return 0.95 if right else 0.05
    # Rounded, or 0.4 − 0.3 would count as more than 0.1.
    lead = round(first.grade.credit - second.grade.credit, 9)
    if abs(lead) > 0.1:
        return 0.75 if lead > 0 else 0.25
    saved = len(second.tokens) - len(first.tokens)
    if right and 10 * abs(saved) > max(len(first.tokens), len(second.tokens)):
        return 0.6 if saved > 0 else 0.4
    return 0.5


def load_judge(name: str) -> Judge:
    if name == "rules":
        return rules
    require(usercode.is_reference(name), f"judge must be rules or file.py:function, not {name!r}")
    try:
        judge = usercode.load(name)
    except UserError as error:
        raise UserError(f"judge cannot be loaded: {error}") from error
    try:
        signature(judge).bind("problem", "first", "second")
    except (TypeError, ValueError) as error:
        raise UserError(f"judge {name} must be a function of (problem, first, second)") from error
    retries = Retries()

    def retried(problem: Problem, first: Rollout, second: Rollout) -> float:
        call = partial(judge, problem, first, second)
        return retries.call(name, [(call, problem, first.text or "")])[0]

    return retried

"""Grades the final answer of a response against a gold answer."""

from collections.abc import Callable, Sequence
from traceback import walk_tb

from pair.core.problems import Grade, Problem, Status
from pair.tasks.maths.answers import final_answer, gold_answer, has_final_answer
from pair.tasks.maths.notation import as_brackets, currencies, tidy
from pair.tasks.maths.numerals import same_numeral
from pair.tasks.maths.problems import asked_prefix
from pair.tasks.workers import CallResult, WorkerPool, usable_cores

TIMEOUT_SECONDS = 5.0
MAX_PARSERS = 4
FORMAT_CREDIT = 0.1
MAX_ANSWER_CHARACTERS = 2000
"""The patterns that run outside the workers have no timeout, so their input is bounded."""
MAX_REMEMBERED = 200_000

GoldAndAnswer = tuple[str, str]


class MathGrader:
    """Reward 1 for an answer equivalent to the gold, else 0.

    A final answer says nothing of how near the reasoning came, so partial credit is for format
    alone: any marked answer that is not correct earns `FORMAT_CREDIT`.
    """

    def __init__(self, timeout: float = TIMEOUT_SECONDS, answer_prefix: str = "Answer:") -> None:
        self._prefix = answer_prefix
        self._checked: dict[GoldAndAnswer, Grade] = {}
        self._pool = WorkerPool(
            __name__,
            "load_checker",
            timeout=timeout,
            size=min(MAX_PARSERS, usable_cores()),
            setup=[],
        )

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        if len(self._checked) > MAX_REMEMBERED:
            self._checked = {}
        verdicts = [
            settle(problem.gold, self._answer(problem, response))
            for problem, response in zip(problems, responses, strict=True)
        ]
        pairs = [each for each in dict.fromkeys(verdicts) if isinstance(each, tuple)]
        new = [pair for pair in pairs if pair not in self._checked]
        found = dict(zip(new, map(grade_of, self._pool.map(new)), strict=True))
        # A timeout is of processor time, so it too would come again. A fault may not.
        self._checked |= {pair: grade for pair, grade in found.items() if not grade.fault}
        return [
            found.get(each) or self._checked[each] if isinstance(each, tuple) else grade_for(each)
            for each in verdicts
        ]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return any(has_final_answer(text, prefix) for prefix in self._prefixes(problem))

    def close(self) -> None:
        self._pool.close()

    def _prefixes(self, problem: Problem) -> list[str]:
        asked = asked_prefix(problem.system, problem.prompt)
        return [asked, self._prefix] if asked else [self._prefix]

    def _answer(self, problem: Problem, response: str) -> str | None:
        answers = (final_answer(response, prefix) for prefix in self._prefixes(problem))
        return next(filter(None, answers), None)


def load_checker() -> Callable[[str, str], bool]:
    """Runs in a worker."""
    from pair.tasks.maths.equivalence import is_equivalent

    def check(gold: str, answer: str) -> bool:
        try:
            return is_equivalent(gold, answer)
        except Exception as error:
            if is_beyond_algebra(error):
                return False
            raise

    return check


def is_beyond_algebra(error: Exception) -> bool:
    """Whether the answer is too large or too deep, or is one that SymPy refuses to evaluate.

    Such an answer equals no gold. Any other exception is the grader's own fault.
    """
    if isinstance(error, OverflowError | RecursionError | MemoryError):
        return True
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    is_in_sympy = any(name.startswith("sympy.") for name in modules)
    return is_in_sympy and not isinstance(error, OSError | ImportError)


def settle(gold: str, answer: str | None) -> Status | GoldAndAnswer:
    """The status, if it needs no algebra, or else the tidied pair for a worker."""
    if answer is None:
        return "no_answer"
    gold = gold_answer(gold)
    if max(len(gold), len(answer)) > MAX_ANSWER_CHARACTERS:
        return "correct" if gold.strip() == answer else "wrong"
    if gold and (gold == answer or as_brackets(gold) == as_brackets(answer) != ""):
        return "correct"
    # Empty braces are also the empty set.
    if as_brackets(gold) not in ("", "{}") or not tidy(gold):
        return "wrong"
    if (ours := currencies(gold)) and (theirs := currencies(answer)) and ours != theirs:
        return "wrong"
    gold, answer = tidy(gold), tidy(answer)
    verdict = gold == answer or same_numeral(gold, answer)
    if verdict is None:
        return gold, answer
    return "correct" if verdict else "wrong"


def grade_of(outcome: CallResult) -> Grade:
    if outcome.fault:
        return Grade.failed(outcome.fault)
    if outcome.status == "timeout":
        return grade_for("timeout")
    return grade_for("correct" if outcome.value else "wrong")


def grade_for(status: Status) -> Grade:
    if status == "correct":
        return Grade(reward=1.0, status=status, credit=1.0)
    return Grade(reward=0.0, status=status, credit=0.0 if status == "no_answer" else FORMAT_CREDIT)

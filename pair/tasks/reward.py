"""A weighted sum of rewards. A user's own run in workers, so that a call that hangs is killed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, fsum, isfinite
from operator import attrgetter
from typing import Any

from pair.core import usercode
from pair.core.overlap import Overlap
from pair.core.problems import Grade, Grader, Problem, Status
from pair.core.retries import SET_ON_ERROR, GradingError, Retries
from pair.core.settings import BUILTIN_REWARD, ENVIRONMENT_REWARD, Grading, Reward
from pair.errors import require
from pair.tasks.reward_functions import as_row, episodes_of, prepare, signature_of, trainer_state
from pair.tasks.workers import CallResult, WorkerPool, usable_cores

Progress = Callable[[], tuple[int, float]]
"""The steps that a run has finished, and the share of its budget that it has spent."""
Answered = tuple[Problem, str]

# Covers the rounding of a short sum in single precision.
TOLERANCE = 1e-6
# A batch gets `reward_seconds` for every so many responses, since it may judge them one by one.
RESPONSES_PER_TIME_LIMIT = 32
TIME_KEY = "grading.reward_seconds"


@dataclass(frozen=True)
class Term:
    """What one reward says of one response. The value is None if it does not apply."""

    value: float | None
    status: Status | None


class RewardGrader:
    def __init__(self, grading: Grading, builtin: Grader, progress: Progress | None = None) -> None:
        self._rewards = grading.all_rewards()
        self._seconds = grading.reward_seconds
        self._on_error = grading.on_error
        self._builtin = builtin
        self._progress = progress or (lambda: (0, 0.0))
        references = grading.own_rewards()
        # Loaded here too, so that a mistake in the file is one line and not a dead worker.
        self._signatures = {each: signature_of(each) for each in references}
        self._retries = Retries()
        cores = usable_cores()
        # One reward may wait while another computes.
        self._overlaps = {each: Overlap(cores, grading.concurrency) for each in references}
        self._pool = WorkerPool(
            prepare.__module__,
            prepare.__name__,
            timeout=self._seconds,
            size=min(cores, grading.concurrency),
            most=grading.concurrency,
            setup=[references, usercode.sources(references)],
            wall_key=TIME_KEY,
        )

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        if not responses:
            return []
        terms = [self._terms(reward, problems, responses) for reward in self._rewards]
        return [combine(self._rewards, each) for each in zip(*terms, strict=True)]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return problem.kind != "text" and self._builtin.has_answer(problem, text)

    def close(self) -> None:
        self._pool.close()
        self._builtin.close()

    def _terms(
        self, reward: Reward, problems: Sequence[Problem], responses: Sequence[str]
    ) -> list[Term]:
        name = reward.function
        if name == BUILTIN_REWARD:
            grades = self._builtin.grade(problems, responses)
            return [Term(grade.reward, grade.status) for grade in grades]
        if name == ENVIRONMENT_REWARD:
            episodes = episodes_of(responses, f"the reward `{name}`")
            return [_judged(reward, episode.reward) for episode in episodes]
        self._signatures[name].check(responses, name)
        pairs = list(zip(problems, responses, strict=True))
        if self._signatures[name].style == "trl":
            outcomes = self._as_batch(reward, pairs)
        else:
            outcomes = self._one_by_one(reward, pairs)
        return [self._term(reward, *each) for each in zip(pairs, outcomes, strict=True)]

    def _one_by_one(self, reward: Reward, pairs: list[Answered]) -> list[CallResult]:
        attempt = partial(self._attempt, reward)
        return self._retries.run(attempt, [[pair] for pair in pairs], attrgetter("fault"))

    def _as_batch(self, reward: Reward, pairs: list[Answered]) -> list[CallResult]:
        """A batch is retried whole, since its rewards may depend on one another."""
        # A TRL-style reward never sees the golds, and sending them would put a whole batch's
        # tests in one call.
        pairs = [(problem.replace(gold=""), response) for problem, response in pairs]
        (whole,) = self._retries.run(partial(self._attempt, reward), [pairs], attrgetter("fault"))
        if not whole.fault:
            return [CallResult("done", [verdict]) for verdict in whole.value]
        if self._on_error is not None:
            return self._one_by_one(reward, pairs)
        if TIME_KEY not in whole.fault:
            # Only to find the response that the error should show.
            for pair in pairs:
                if fault := self._attempt(reward, [[pair]])[0].fault:
                    raise self._stop(reward, fault, pair)
        raise self._stop(reward, f"{whole.fault}, in a batch of {len(pairs)}", pairs[0])

    def _attempt(self, reward: Reward, batches: list[list[Answered]]) -> list[CallResult]:
        """One call for each batch. Its value is a verdict for each response."""
        state = trainer_state(*self._progress())

        def arguments(batch: list[Answered]) -> list[Any]:
            return [reward.function, [as_row(*pair) for pair in batch], reward.chat, state]

        # Tests are read only as a call is sent, so no more are held than there are workers.
        calls = [partial(arguments, batch) for batch in batches]
        seconds = self._seconds * ceil(len(batches[0]) / RESPONSES_PER_TIME_LIMIT)
        # With `on_error`, a call that was never made must not pass for one that failed.
        halts, overlap = self._on_error is None, self._overlaps[reward.function]
        outcomes = self._pool.map(calls, seconds, halts=halts, overlap=overlap)
        for batch, outcome in zip(batches, outcomes, strict=True):
            if not outcome.fault:
                require(
                    len(outcome.value) == len(batch),
                    f"{reward.function} returned {len(outcome.value)} rewards for "
                    f"{len(batch)} completions",
                )
        return outcomes

    def _term(self, reward: Reward, pair: Answered, outcome: CallResult) -> Term:
        if outcome.fault:
            if self._on_error is None:
                raise self._stop(reward, outcome.fault, pair)
            return Term(self._on_error, "error")
        (verdict,) = outcome.value
        return _judged(reward, *verdict)

    def _stop(self, reward: Reward, fault: str, pair: Answered) -> GradingError:
        return self._retries.stop(reward.function, fault, *pair, SET_ON_ERROR)


def _judged(reward: Reward, value: float | None, correct: bool | None = None) -> Term:
    if value is None:
        return Term(None, None)
    if correct is None:
        correct = reward.correct_at is not None and value >= reward.correct_at - TOLERANCE
    return Term(value, "correct" if correct else "wrong")


def combine(rewards: Sequence[Reward], terms: Sequence[Term]) -> Grade:
    """A response is correct if some deciding reward applies, all that apply call it so, and no
    reward failed."""
    pairs = list(zip(rewards, terms, strict=True))
    total = fsum(reward.weight * term.value for reward, term in pairs if term.value is not None)
    require(isfinite(total), f"the weighted rewards add up to {total}; they must be finite")
    if abs(total - 1) <= TOLERANCE:
        total = 1.0
    verdicts = [t.status for reward, t in pairs if reward.correct_at is not None and t.status]
    status: Status = "correct"
    if any(term.status == "error" for term in terms):
        status = "error"
    elif set(verdicts) != {"correct"}:
        status = next((each for each in verdicts if each != "correct"), "wrong")
    return Grade.of(total, status)

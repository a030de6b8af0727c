"""Tries failed grading again, and words the error that stops a job when it keeps failing."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from pair.core.problems import Problem
from pair.errors import UserError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE_SECONDS = 30.0
FIRST_WAIT_SECONDS = 0.05
LONGEST_WAIT_SECONDS = 3.0
GROWTH = 1.5
HALT_SECONDS = 5.0
"""Once failed calls have taken this long, the rest of the batch waits for the next attempt."""
SHOWN_CHARACTERS = 300
SET_ON_ERROR = "set grading.on_error to the reward that a failed call should get"


class GradingError(UserError):
    """A response has no grade. No weights have changed since the last whole step."""

    is_on_every_rank = False


class Retries:
    """All the failed calls of a batch wait together, so many failures cost no more than one."""

    def __init__(self) -> None:
        self._lasting: set[str] = set()
        """The kinds of fault that waiting did not cure. Later batches do not wait for them."""

    def run(
        self,
        attempt: Callable[[list[Item]], Sequence[Result]],
        items: Sequence[Item],
        fault_of: Callable[[Result], str],
    ) -> list[Result]:
        """The last result for each item. `fault_of` is empty for a result that is good."""
        results = list(attempt(list(items)))
        faults = {row: fault for row, each in enumerate(results) if (fault := fault_of(each))}
        if faults:
            log.info("%d calls failed, and are retried: %.200s", len(faults), min(faults.values()))
        wait, waited, last_progress = FIRST_WAIT_SECONDS, 0.0, time.monotonic()
        while faults:
            time.sleep(wait)
            waited += wait
            for row, result in zip(faults, attempt([items[row] for row in faults]), strict=True):
                results[row] = result
            recovered = {
                _kind(fault) for row, fault in faults.items() if not fault_of(results[row])
            }
            faults = {row: fault for row in faults if (fault := fault_of(results[row]))}
            if recovered:
                self._lasting -= recovered
                wait, waited, last_progress = FIRST_WAIT_SECONDS, 0.0, time.monotonic()
                continue
            kinds = set(map(_kind, faults.values()))
            left = PATIENCE_SECONDS - max(waited, time.monotonic() - last_progress)
            if left <= 0 or kinds <= self._lasting:
                self._lasting |= kinds
                break
            wait = min(wait * GROWTH, LONGEST_WAIT_SECONDS, left)
        return results

    def stop(
        self, who: str, fault: str, problem: Problem, response: str, remedy: str | None
    ) -> GradingError:
        """The error to raise. A caller that catches it and carries on is waited for anew."""
        self._lasting.clear()
        return GradingError(
            f"{who} kept failing on problem {problem.id}: {_shortened(fault)}. The response was "
            f"{_shortened(response)!r}. Run the same command again to carry on"
            + (f", or {remedy}" if remedy else "")
        )


def described(error: BaseException) -> str:
    """Some exceptions, such as HTTP errors, leave their message out of their `repr`."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _kind(fault: str) -> str:
    return fault.partition(":")[0]


def _shortened(text: str) -> str:
    text, half = " ".join(text.split()), SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} … {text[-half:]}"

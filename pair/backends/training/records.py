"""What a run records: its steps, its rollouts, its time, and files to read while it trains."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil

from pair.backends.training.learner import Update
from pair.core.engine import Ending
from pair.core.keys import stream
from pair.core.metered import Ledger, MeteredSampler
from pair.core.rollouts import Rollout
from pair.core.storage.documents import replacing
from pair.core.storage.lines import encode_lines, read_lines
from pair.core.transcripts import written
from pair.errors import DamagedFile
from pair.methods.base import Minibatch

StepRow = dict[str, Any]

STEPS, RESPONSES = "steps.jsonl", "responses.jsonl"
MOST_PAIRS_PER_STEP = 4


def step_row(
    sampler: MeteredSampler, minibatches: Sequence[Minibatch], updates: Sequence[Update]
) -> StepRow:
    """The ledger's columns are cumulative. A graded rollout that had a chance π of being finished
    counts 1/π times in `reward`, `accuracy`, `entropy` and `response_length`, which undoes that
    choice. A choice with no logged chance, such as GRESO's of prompts, is not undone.
    """
    groups = [group.rollouts for group in sampler.groups if group.rollouts]
    rollouts = [rollout for group in groups for rollout in group]
    graded = [rollout for rollout in rollouts if rollout.grade]
    grades = [[each.grade for each in group if each.grade] for group in groups]
    right = [[grade.status == "correct" for grade in group] for group in grades if group]
    statuses = [grade.status for group in grades for grade in group]
    weights = [1 / rollout.inclusion_probability for rollout in graded]
    tokens = np.dot(weights, [len(rollout.tokens) for rollout in graded]).item()
    surprisal = -np.dot(weights, [sum(rollout.logprobs) for rollout in graded]).item()
    trained_tokens = sum(len(written(each.response)) for part in updates for each in part.trained)
    row = {
        "step": sampler.step,
        **asdict(sampler.ledger),
        "reward": fmean([rollout.reward for rollout in graded], weights) if graded else None,
        "accuracy": fmean([rollout.correct for rollout in graded], weights) if graded else None,
        "entropy": surprisal / tokens if tokens else None,
        "response_length": tokens / sum(weights) if graded else None,
        "prompts": len(groups),
        "rollouts": len(rollouts),
        "finished": len(graded),
        "trained": sum(len(update.trained) for update in updates),
        "signal": sum(
            each.advantage_T.any().item() for part in minibatches for each in part.samples
        ),
        "response_tokens": _mean([len(rollout.tokens) for rollout in graded]),
        "truncated": _mean([rollout.ending == Ending.LENGTH for rollout in graded]),
        "all_right": _mean([all(group) for group in right]),
        "all_wrong": _mean([not any(group) for group in right]),
        "no_answer": statuses.count("no_answer"),
        "grader_timeouts": statuses.count("timeout"),
        "grader_errors": statuses.count("error"),
        "gradient_norm": _mean([update.gradient_norm for update in updates]),
        "gradient_clipped": _mean([update.gradient_clipped for update in updates]),
        "ratio_clipped": sum(update.clipped_tokens for update in updates) / max(1, trained_tokens),
        "skipped_updates": sum(update.gradient_norm is None for update in updates),
        "logprob_gap": _mean([update.logprob_gap for update in updates]),
        "decoding_passes": sampler.decoding_passes,
        **{f"{phase}_seconds": seconds for phase, seconds in sampler.phase_seconds.items()},
    }
    return row | {name: value for name, value in sampler.metrics.items() if name not in row}


def rollout_rows(sampler: MeteredSampler) -> list[dict[str, Any]]:
    """An unfinished rollout has no ending, status or reward."""
    return [
        rollout.notes
        | {
            "step": sampler.step,
            "group": index,
            "id": group.prompt.id,
            "tokens": len(rollout.tokens),
            "finished": rollout.finished,
            "ending": rollout.ending and rollout.ending.value,
            "status": rollout.grade and rollout.grade.status,
            "reward": rollout.grade and float(rollout.grade.reward),
        }
        | (_tool_columns(rollout) if sampler.has_tools else {})
        for index, group in enumerate(sampler.groups)
        for rollout in group.rollouts
    ]


@contextmanager
def timed(ledger: Ledger) -> Iterator[None]:
    """Time the block, and note how busy the rest of the machine was meanwhile."""
    began, others = time.perf_counter(), _others_seconds()
    yield
    ledger.seconds += time.perf_counter() - began
    ledger.contended_seconds += _others_seconds() - others


class LiveFiles:
    """Appends each step's metrics, and a sample of its responses, to the run's files.

    Responses are stored in proportion to the budget spent. That leaves room for late steps, so no
    line ever has to be removed.
    """

    def __init__(
        self, folder: Path, response_megabytes: float, earlier_steps: Sequence[StepRow] = ()
    ) -> None:
        """Whatever an interrupted attempt wrote after `earlier_steps` is dropped."""
        self._steps, self._responses = folder / STEPS, folder / RESPONSES
        self._limit_bytes = response_megabytes * 1e6
        kept = []
        # A machine's crash may garble the end of the sample, which must not stop the run.
        with suppress(DamagedFile):
            for row in read_lines(self._responses):
                if row["step"] <= len(earlier_steps):
                    kept.append(row)
        responses = encode_lines(kept)
        self._stored_bytes = len(responses)
        _start(self._steps, encode_lines(earlier_steps))
        _start(self._responses, responses)

    def add(self, row: StepRow, sampler: MeteredSampler) -> None:
        _append(self._steps, encode_lines([row]))
        lines = b""
        for pair in _random_and_best(sampler):
            # Check the allowance before a pair's size is known, so that short responses are not
            # favoured.
            if self._stored_bytes >= self._limit_bytes * sampler.progress:
                break
            added = encode_lines(pair)
            if self._stored_bytes + len(added) <= self._limit_bytes:
                self._stored_bytes += len(added)
                lines += added
        _append(self._responses, lines)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _others_seconds() -> float:
    """The time that other processes have taken on each of this job's processors, on average."""
    process, every = psutil.Process(), psutil.cpu_times(percpu=True)
    # macOS cannot confine a process to some processors.
    usable = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(every))
    spent = [every[number] for number in usable if number < len(every)] or every
    busy = sum(each.user + each.nice + each.system + getattr(each, "steal", 0) for each in spent)
    own = process.cpu_times()
    return (busy - own.user - own.system - own.children_user - own.children_system) / len(spent)


def _random_and_best(sampler: MeteredSampler) -> Iterator[list[dict[str, Any]]]:
    """Each pair is a random response of the step, and the best-rewarded of those that are left."""
    graded = [each for group in sampler.groups for each in group.rollouts if each.grade]
    # This order also breaks ties. It has its own random stream, so training is unaffected.
    order = stream("stored responses", sampler.step).permutation(len(graded))
    left = [graded[index] for index in order]
    for _ in range(MOST_PAIRS_PER_STEP):
        if not left:
            return
        pair = [_response_row(left.pop(), sampler.step, "random")]
        if left:
            best = max(left, key=lambda rollout: rollout.reward)
            left.remove(best)
            pair.append(_response_row(best, sampler.step, "best"))
        yield pair


def _response_row(rollout: Rollout, step: int, pick: str) -> dict[str, Any]:
    assert rollout.grade
    episode = rollout.episode
    return {
        "step": step,
        "id": rollout.prompt.id,
        "pick": pick,
        "reward": float(rollout.reward),
        "status": rollout.grade.status,
        "tokens": len(rollout.tokens),
        "prompt": rollout.prompt.problem.prompt + (episode.opening if episode else ""),
        "response": rollout.text,
    } | ({"messages": episode.messages} if episode else {})


def _tool_columns(rollout: Rollout) -> dict[str, int]:
    return {"tool_calls": rollout.tool_calls, "observation_tokens": rollout.observation_tokens}


def _start(path: Path, lines: bytes) -> None:
    if lines:
        with replacing(path) as scratch:
            scratch.write_bytes(lines)
    else:
        path.unlink(missing_ok=True)


def _append(path: Path, lines: bytes) -> None:
    # Closing the file after each step is what shows it to other nodes of a cluster.
    if lines:
        with path.open("ab") as file:
            file.write(lines)

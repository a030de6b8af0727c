"""Reads a finished run's record of its checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pair.core.storage.documents import read_document


@dataclass(frozen=True)
class EvaluatedCheckpoint:
    step: int
    model: Path
    fractions: tuple[float, ...]
    """The shares of the budget that it stands for."""
    matched: bool
    """Whether it is at the study's `matched_steps`."""
    generated_tokens: int
    """This, `flops` and `seconds` all include head pretraining."""
    flops: float
    seconds: float


@dataclass(frozen=True)
class RunRecord:
    checkpoints: list[EvaluatedCheckpoint]
    pretraining_tokens: int
    pretraining_seconds: float
    warnings: list[str]
    flops_from: Literal["requests", "engine", "both"]
    """Whether FLOPs were counted from what the method asked for, or from the engine's work."""
    other_load: float | None
    """The share of the machine that other processes used. None if it was not measured."""


def read_run_record(folder: Path) -> RunRecord:
    stored = read_document(folder / "checkpoints.json")
    checkpoints = [
        EvaluatedCheckpoint(
            step=entry["step"],
            model=folder / entry["path"],
            fractions=tuple(entry["fractions"]),
            matched=entry["matched"],
            generated_tokens=entry["ledger"]["generated_tokens"],
            flops=entry["ledger"]["flops"],
            seconds=entry["ledger"]["seconds"],
        )
        for entry in stored["checkpoints"]
    ]
    flops_from, ledger = stored["flops_from"], stored["checkpoints"][-1]["ledger"]
    is_measured = flops_from == "requests" and ledger["seconds"]
    return RunRecord(
        checkpoints,
        stored["pretraining"]["generated_tokens"],
        stored["pretraining"]["seconds"],
        stored["warnings"],
        flops_from,
        max(0, ledger["contended_seconds"] / ledger["seconds"]) if is_measured else None,
    )

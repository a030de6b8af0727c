"""How a W&B run is named and described, alike by a training job and by `publish`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pair.core.digests import digest
from pair.study.tracking.paths import without_folders

TOKENS = "generated_tokens"
ACCURACIES = ("accuracy", "accuracy_low", "accuracy_high", "mean_reward")
LONGEST_NAME = 128
_CONFIG = ("method", "method_settings", "training", "generation")


@dataclass(frozen=True)
class RunSpec:
    """Arguments of `wandb.init`."""

    id: str
    name: str
    group: str
    job_type: str
    config: dict[str, Any]


def run_id(study: str, folder: Path) -> str:
    """An id from the log's dated first line: a resumed job keeps it, and a remade job does not."""
    log = folder / "log.txt"
    began = log.read_bytes().partition(b"\n")[0] if log.exists() else b""
    return digest([study, folder.name, began.hex()])


def described_run(
    identifier: str, study: str, arm: str, job_type: str, settings: dict[str, Any]
) -> RunSpec:
    """A run that can be filtered by its arm's method and settings."""
    config = {"study": study, "arm": arm}
    config |= without_folders({key: settings[key] for key in _CONFIG if key in settings})
    return RunSpec(identifier, arm, f"{study}/{arm}"[:LONGEST_NAME], job_type, config)


def arm_run(study: str, arm: str, job_type: str, folder: Path, settings: dict[str, Any]) -> RunSpec:
    run = described_run(run_id(study, folder), study, arm, job_type, settings)
    seed = settings["seed"]
    config = run.config | {"seed": seed, "identity": folder.name}
    return replace(run, name=f"{arm} seed {seed} {job_type}", config=config)


def shared_run(study: str, job_type: str, name: str, origin: str | None) -> RunSpec:
    """A run that carries the artifacts of several jobs."""
    identifier = digest([study, name, *filter(None, [origin])])
    return RunSpec(identifier, name, study, job_type, {"study": study})


def step_metrics(row: dict[str, Any]) -> dict[str, Any]:
    known = {name: value for name, value in row.items() if value is not None}
    return {TOKENS: known.pop(TOKENS)} | {f"train/{name}": value for name, value in known.items()}

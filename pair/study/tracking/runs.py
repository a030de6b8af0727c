"""How a W&B run is named and described, alike by a training job and by `publish`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pair.core.digests import digest

TOKENS = "generated_tokens"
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


def arm_run(study: str, arm: str, job_type: str, folder: Path, settings: dict[str, Any]) -> RunSpec:
    seed = settings["seed"]
    config = {"study": study, "arm": arm, "seed": seed, "identity": folder.name}
    config |= {key: settings[key] for key in _CONFIG if key in settings}
    name, group = f"{arm} seed {seed} {job_type}", f"{study}/{arm}"
    return RunSpec(run_id(study, folder), name, group[:LONGEST_NAME], job_type, config)


def shared_run(study: str, job_type: str, name: str, identifier: str | None = None) -> RunSpec:
    """A run that carries the artifacts of several jobs."""
    return RunSpec(identifier or digest([study, name]), name, study, job_type, {"study": study})


def step_metrics(row: dict[str, Any]) -> dict[str, Any]:
    known = {name: value for name, value in row.items() if value is not None}
    return {TOKENS: known.pop(TOKENS)} | {f"train/{name}": value for name, value in known.items()}

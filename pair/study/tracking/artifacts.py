"""A finished job as a W&B artifact."""

import json
import re

import wandb

from pair.analysis.report.loading import shows_source
from pair.core.digests import digest
from pair.core.storage.documents import FORMAT_VERSION, MANIFEST
from pair.study.tracking.finished import Finished
from pair.study.tracking.runs import LONGEST_NAME

_WEIGHT_FOLDERS = ("model/", "snapshots/")
# Their outputs are bulky, and only the next job reads them.
_WORKING_KINDS = ("embed", "freeze", "replay")


def receipt_key(each: Finished) -> str:
    """Keyed by the manifest, since a remade job has the same identity but a new manifest."""
    return f"artifact-{digest(each.manifest)}"


def files_to_send(each: Finished, weights: bool) -> list[str]:
    """The manifest is one of them, so that W&B, which compares files, tells any two jobs apart."""
    outputs = [] if each.job.kind in _WORKING_KINDS else each.manifest["outputs"]
    kept = [name for name in outputs if weights or not name.startswith(_WEIGHT_FOLDERS)]
    return [MANIFEST, *(name for name in kept if not shows_source(each.job.folder / name))]


def build_artifact(each: Finished, files: list[str]) -> wandb.Artifact:
    kind = each.job.kind
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"{kind}-{each.title}")[:LONGEST_NAME]
    artifact = wandb.Artifact(name, type=kind, metadata=each.manifest)
    # The stored manifest may hold the user's source, which the one that was read does not.
    with artifact.new_file(MANIFEST, encoding="utf-8") as manifest:
        json.dump({"format_version": FORMAT_VERSION} | each.manifest, manifest, indent=2)
    for file in files:
        if file != MANIFEST:
            artifact.add_file(str(each.job.folder / file), name=file, skip_cache=True)
    return artifact

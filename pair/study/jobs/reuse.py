"""Copies a finished job from another study, so that this one does not depend on that folder."""

import logging
import shutil
from pathlib import Path

from pair.core.digests import file_digest
from pair.errors import UserError, require
from pair.study.jobs.job import Job
from pair.study.jobs.manifest import read_manifest, seal

log = logging.getLogger(__name__)


def copy_result(job: Job) -> None:
    origin = Path(str(job.reused_from))
    manifest = read_manifest(origin)
    if manifest is None:
        raise UserError(f"reuse: {origin} is no longer there; give the same command again")
    for name, expected in manifest["outputs"].items():
        copy = job.folder / name
        require(
            copy.resolve().is_relative_to(job.folder.resolve()),
            f"reuse: the manifest of {origin} names a file outside its folder, {name!r}",
        )
        if job.kind == "train" and "/" in name and not (origin / name).exists():
            # Its weights were deleted to save disk, and its evaluation may be reused without them.
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(origin / name, copy)
        except OSError as error:
            raise UserError(f"reuse: {origin / name} cannot be copied: {error.strerror}") from None
        require(
            file_digest(copy) == expected,
            f"reuse: {origin / name} is damaged; mend that study, or take it out of reuse",
        )
    # The record of how it was made stays, with its code, hardware and time.
    settings = job.settings | {"compute": manifest["settings"]["compute"]}
    seal(job, manifest | {"settings": settings, "reused_from": job.reused_from})
    log.info("copied from %s", origin)

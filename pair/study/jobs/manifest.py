"""The manifest, which finishes a job: its files, and how they were made or whence copied."""

import hashlib
import logging
import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pair import __version__
from pair.core.digests import digest, file_digest
from pair.core.storage.documents import MANIFEST, read_document, replacing, write_document
from pair.core.storage.integrity import is_complete
from pair.core.usercode import files_read
from pair.errors import DamagedFile, UserError, require
from pair.study.jobs.job import (
    BEGUN_WITH,
    CRASH_FILE,
    JOB_FILE,
    KEPT_STATE,
    LOG_FILE,
    STATE_FILE,
    Job,
)

log = logging.getLogger(__name__)

_LIBRARIES = (
    "cvxpy",
    "math-verify",
    "numpy",
    "peft",
    "polars",
    "safetensors",
    "scipy",
    "tokenizers",
    "torch",
    "transformers",
    "vllm",
)
_SPARE = ".manifest.json"
_BOOKKEEPING = (
    *(JOB_FILE, STATE_FILE, CRASH_FILE, LOG_FILE, MANIFEST),
    *("code", "lease", "resume", KEPT_STATE),
)
# A larger file is checked by the length that its own header gives, since weights take long to hash.
_HASHED_BYTES = 2**20

Manifest = dict[str, Any]


def write_manifest(
    job: Job, code_version: str, seconds: float, code: Mapping[str, str | None] = {}
) -> None:
    """`code` has the files that decided the result, as `used_code` gives them."""
    outputs = _hash_outputs(job.folder)
    made = {
        "outputs": outputs,
        "hash": digest(outputs),
        "settings": job.stored_settings,
        "release": __version__,
        "code_version": code_version,
        "code": dict(code),
        "user_files": files_read(job.reads),
        "libraries": _libraries(),
        "hardware": _hardware(),
        "seconds": round(seconds, 3),
    }
    if (earlier := job.folder / BEGUN_WITH).exists():
        made["begun_with"] = earlier.resolve().name
    _store(job, made)


def _store(job: Job, made: Manifest) -> None:
    """Finish a job's folder. `made` lists its files and says how they were made."""
    inputs = {
        name: {"identity": folder.name, "hash": read_document(folder / MANIFEST)["hash"]}
        for name, folder in job.inputs.items()
    }
    placed = {"kind": job.kind, "identity": job.folder.name, "inputs": inputs}
    # People share manifests, so the user's source stays out.
    settings = {key: value for key, value in made["settings"].items() if key != "user_code"}
    content = made | placed | {"settings": settings}
    write_document(job.folder / _SPARE, content)
    write_document(job.manifest, content)


def read_manifest(folder: Path) -> Manifest | None:
    """None if the job has not finished. Snakemake deletes the manifest before a retry, so a job
    keeps a spare copy."""
    for name in (MANIFEST, _SPARE):
        with suppress(DamagedFile):
            return read_document(folder / name)
    return None


def restore_manifest(job: Job) -> bool:
    """Say whether the job has finished after all."""
    content = read_manifest(job.folder)
    if content is None or first_damage(job.folder, content):
        return False
    if (job.folder / _SPARE).exists():
        with replacing(job.manifest) as scratch:
            shutil.copyfile(job.folder / _SPARE, scratch)
    return True


def first_damage(folder: Path, manifest: Manifest) -> Path | None:
    """A file that is missing, or that is not as the job left it. Tables come before weights."""
    for name in sorted(manifest["outputs"], key=lambda name: "/" in name):
        if not _is_intact(f"{folder}/{name}", manifest["outputs"][name]):
            return folder / name
    return None


def _is_intact(path: str, expected: str) -> bool:
    """Without pathlib, which would take most of the time of a plan that checks thousands."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size <= _HASHED_BYTES:
                return hashlib.sha256(file.readall()).hexdigest() == expected
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False
    whole = is_complete(Path(path))
    return file_digest(Path(path)) == expected if whole is None else whole


def _hash_outputs(folder: Path) -> dict[str, str]:
    entries = [entry for entry in folder.iterdir() if entry.name not in _BOOKKEEPING]
    paths = sorted(path for entry in entries for path in (entry, *entry.rglob("*")))
    return {
        path.relative_to(folder).as_posix(): file_digest(path)
        for path in paths
        if path.is_file() and not path.name.startswith(".")
    }


def _libraries() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _hardware() -> dict[str, Any]:
    gpus = []
    # A job that never loaded torch used no GPU, and loading it takes seconds.
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "system": platform.platform(),
        "processor": _processor(),
        "cpus": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpus": gpus,
    }


def _processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.machine()


def copy_result(job: Job) -> None:
    """From another study, so that this one does not depend on that folder."""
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
        if job.has_weights and "/" in name and not (origin / name).exists():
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
    if job.stored_settings.get("keeps_state") and (origin / KEPT_STATE).is_dir():
        shutil.copytree(origin / KEPT_STATE, job.folder / KEPT_STATE, dirs_exist_ok=True)
    # The record of how it was made stays, with its code, hardware and time.
    settings = job.stored_settings | {"compute": manifest["settings"]["compute"]}
    _store(job, manifest | {"settings": settings, "reused_from": job.reused_from})
    log.info("copied from %s", origin)

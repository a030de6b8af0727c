"""The jobs that a study's folder holds under `versions/`, finished or not."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from pair.core import usercode
from pair.core.digests import text_digests
from pair.core.storage.integrity import is_complete
from pair.core.storage.migrations.jobs import is_set_aside, unrecorded_settings
from pair.errors import DamagedFile, UserError, require
from pair.study.jobs.job import Job, job_class, kind_names, parse_job
from pair.study.jobs.manifest import Manifest, first_damage, read_manifest


@dataclass(eq=False)
class StoredJob:
    job: Job
    manifest: Manifest | None
    """None if it has not finished."""

    def serves(self, wanted: Job) -> bool:
        job = self.job
        if job.unrecorded:
            found = unrecorded_settings(job.stored_settings, job.folder, wanted.stored_settings)
            job = replace(job, **found)
        return job.serves(wanted)

    @property
    def code_version(self) -> str | None:
        """The version of the code that made it or will finish it. None means the current code."""
        if self.manifest:
            return self.manifest["code_version"]
        snapshot = resumes_on(self.job)
        return snapshot.name if snapshot else None

    @cached_property
    def damage(self) -> Path | None:
        """A file of its result, or of its saved work, that cannot be used."""
        job = self.job
        if self.manifest:
            return first_damage(job.folder, self.manifest)
        if job.manifest.exists():
            # A running job may have finished since its folder was read.
            return None if read_manifest(job.folder) else job.manifest
        # A running job replaces its checkpoints at any time.
        cut = (path for path in job.saved_work if is_complete(path) is False and path.exists())
        return next(cut, None)

    @property
    def lacks_only_weights(self) -> bool:
        path = self.damage if self.job.has_weights and self.manifest else None
        return bool(path and path.parent != self.job.folder and not path.exists())


class StoredJobs:
    """Each kind is read when it is first asked for, and is indexed so that a lookup scans none."""

    def __init__(self, root: Path, skips_unreadable: bool = False) -> None:
        self.root = root
        self.skipped: list[str] = []
        """Why each job that was left out cannot be read."""
        self._skips_unreadable = skips_unreadable
        self._by_kind: dict[str, dict[str, StoredJob]] = {}
        self._by_key: dict[tuple[object, ...], list[StoredJob]] = defaultdict(list)
        self._repeats: dict[tuple[object, ...], int] = {}
        self._by_title: dict[tuple[str, str], list[StoredJob]] = defaultdict(list)

    def of_kind(self, kind: str) -> list[StoredJob]:
        return list(self._read(kind).values())

    def serving(self, wanted: Job, marks: Iterable[str | None]) -> list[StoredJob]:
        """Those with its cache key. `marks` are the name and the hash of its `telling_input`."""
        self._read(wanted.kind)
        places = (self._by_key.get((*key, mark), ()) for key in _keys(wanted) for mark in marks)
        return [each for each in dict.fromkeys(chain(*places)) if each.serves(wanted)]

    def next_repeat(self, wanted: Job) -> int:
        """One that outranks every stored job with its cache key."""
        self._read(wanted.kind)
        return 1 + max(self._repeats.get(key, -1) for key in _keys(wanted))

    def titled(self, kind: str, title: str) -> list[StoredJob]:
        self._read(kind)
        return self._by_title[kind, title]

    def named(self, kind: str, name: str) -> StoredJob | None:
        return self._read(kind).get(name)

    def at(self, folder: Path) -> StoredJob | None:
        return self.named(folder.parent.name, folder.name)

    def with_inputs(self, folders: Iterable[Path]) -> set[Path]:
        """The folders, and those of all the jobs that they were made from."""
        found, waiting = set(), list(folders)
        while waiting:
            if (folder := waiting.pop()) not in found:
                found.add(folder)
                if stored := self.at(folder):
                    waiting += stored.job.inputs.values()
        return found

    def _read(self, kind: str) -> dict[str, StoredJob]:
        if kind not in self._by_kind:
            self._by_kind[kind] = {}
            parent = self.root / "versions" / kind
            for name in sorted(os.listdir(parent)) if parent.is_dir() else ():  # noqa: PTH208
                try:
                    is_job = not (name.startswith(".") or is_set_aside(name))
                    stored = _read_job(parent / name) if is_job else None
                except UserError as error:
                    if not self._skips_unreadable:
                        raise
                    self.skipped.append(str(error))
                    continue
                if stored:
                    self._add(name, stored)
        return self._by_kind[kind]

    def _add(self, name: str, stored: StoredJob) -> None:
        job = stored.job
        key = _keys(job)[job.unrecorded]
        self._by_kind[job.kind][name] = stored
        self._by_title[job.kind, job.title].append(stored)
        self._repeats[key] = max(job.repeat, self._repeats.get(key, 0))
        for mark in self._marks(stored):
            self._by_key[*key, mark].append(stored)

    def _marks(self, stored: StoredJob) -> list[str | None]:
        if (name := telling_input(stored.job)) is None:
            return [None]
        if stored.manifest:
            return [stored.manifest["inputs"].get(name, {}).get("hash")]
        folder = stored.job.inputs[name]
        return [folder.name, (read_manifest(folder) or {}).get("hash")]


def telling_input(job: Job) -> str | None:
    """The name of an input that tells it from jobs with equal settings, as every `grade` job has.

    One for which a result with another hash may stand in will not do.
    """
    kinds = {name: folder.parent.name for name, folder in job.inputs.items()}
    return min((name for name in kinds if not _has_stand_ins(kinds[name])), default=None)


def other_studies(places: Iterable[str], own: Path) -> list[StoredJobs]:
    """Each place is a study's results, a `results` folder or the folder that holds one."""
    roots: dict[Path, None] = {}
    for place in places:
        path = Path(place).expanduser()
        try:
            patterns = ("versions", "*/versions", "results/*/versions")
            found = [each.parent for pattern in patterns for each in sorted(path.glob(pattern))]
        except OSError as error:
            raise UserError(f"reuse: {place} cannot be read: {error.strerror}") from None
        require(bool(found), f"reuse: {place} holds no results; name a folder like results/<study>")
        roots |= dict.fromkeys(each for each in found if each.resolve() != own.resolve())
    return [StoredJobs(root, skips_unreadable=True) for root in roots]


def resumes_on(job: Job) -> Path | None:
    """The code snapshot on which an interrupted job resumes, so that one version makes its result.

    A job that failed resumes on the current code instead, which may contain the fix.
    """
    snapshot = job.folder / "code"
    if job.saved_work and (snapshot / "pair").is_dir() and not job.failure():
        return snapshot.resolve()
    return None


def _has_stand_ins(kind: str) -> bool:
    return kind in kind_names() and job_class(kind).has_stand_ins()


def _keys(job: Job) -> tuple[tuple[object, ...], tuple[object, ...]]:
    """Where it is indexed, and where it would be if its cache key were known only in part."""
    return (job.kind, job.key_digest), (job.kind, job.cache_key.get("seed"))


def _read_job(folder: Path) -> StoredJob | None:
    manifest = read_manifest(folder)
    with suppress(DamagedFile):
        return StoredJob(Job.read(folder), manifest)
    job = manifest and _job_of(manifest, folder)
    return StoredJob(job, manifest) if job else None


def _job_of(manifest: Manifest, folder: Path) -> Job | None:
    """A manifest says all that is needed to recognise a result, but for the user's source."""
    settings, kind = manifest["settings"], folder.parent.name
    texts: dict[str, str] = {}
    if kind in kind_names() and not job_class(kind).is_shared:
        with suppress(UserError):
            texts = usercode.sources(settings)
        if not text_digests(texts).items() >= settings["user_digests"].items():
            return None
    inputs = {
        name: folder.parents[1] / _input_kind(name) / each["identity"]
        for name, each in manifest["inputs"].items()
    }
    found = {"user_code": texts, "inputs": inputs, "title": folder.name}
    return parse_job(kind, folder, settings | found)


def _input_kind(name: str) -> str:
    kind = name.partition(":")[0]
    return "data" if kind == "benchmark" else kind

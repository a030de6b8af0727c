"""The jobs that a study's folder holds under `versions/`, finished or not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.digests import digest, text_digests
from pair.core.storage.documents import read_document
from pair.core.storage.integrity import is_complete
from pair.core.storage.migrations.jobs import UNRECORDED, completed, is_set_aside
from pair.errors import DamagedFile, UserError, require
from pair.study.jobs.job import JOB_FILE, Job
from pair.study.jobs.manifest import Manifest, first_damage, read_manifest
from pair.study.planning.recipes import FAILURE_KEYS, Recipe, recipe_of, serves, without


@dataclass(eq=False)
class Version:
    job: Job
    manifest: Manifest | None
    """None if it has not finished."""

    @cached_property
    def recipe(self) -> Recipe:
        return recipe_of(self.job.kind, self.job.settings)

    def serves(self, settings: dict[str, Any], recipe: Recipe) -> bool:
        """Whether it was made from these settings, which have this recipe."""
        job = self.job
        if job.settings.get("limits") != settings.get("limits") and self._has_set_problems_aside:
            return False
        whole = completed(job.settings, job.folder, settings)
        return serves(self.recipe if whole is job.settings else recipe_of(job.kind, whole), recipe)

    @cached_property
    def _has_set_problems_aside(self) -> bool:
        """Under other limits, their tests may pass."""
        with suppress(DamagedFile):
            return bool(read_document(self.job.folder / "summary.json").get("faulty"))
        return False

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
        """People delete the weights of evaluated runs to save disk."""
        path = self.damage
        is_weights = self.manifest is not None and path and path.parent != self.job.folder
        return self.job.kind == "train" and bool(is_weights and path and not path.exists())


class Versions:
    def __init__(self, root: Path, skips_unreadable: bool = False) -> None:
        self.root = root
        self.skipped: list[str] = []
        """Why each job that was left out cannot be read."""
        self._skips_unreadable = skips_unreadable
        self._by_kind: dict[str, dict[str, Version]] = {}
        self._by_recipe: dict[tuple[str, str | None], list[Version]] = defaultdict(list)
        self._by_title: dict[tuple[str, str], list[Version]] = defaultdict(list)

    def of_kind(self, kind: str) -> list[Version]:
        return list(self._read(kind).values())

    def serving(self, kind: str, settings: dict[str, Any], recipe: Recipe) -> list[Version]:
        self._read(kind)
        alike = self._by_recipe[kind, _index(recipe)] + self._by_recipe[kind, None]
        return [each for each in alike if each.serves(settings, recipe)]

    def titled(self, kind: str, title: str) -> list[Version]:
        self._read(kind)
        return self._by_title[kind, title]

    def named(self, kind: str, name: str) -> Version | None:
        return self._read(kind).get(name)

    def with_inputs(self, folders: Iterable[Path]) -> set[Path]:
        """The folders, and those of all the jobs that they were made from."""
        found, waiting = set(), list(folders)
        while waiting:
            if (folder := waiting.pop()) not in found:
                found.add(folder)
                if version := self.named(folder.parent.name, folder.name):
                    waiting += version.job.inputs.values()
        return found

    def _read(self, kind: str) -> dict[str, Version]:
        if kind not in self._by_kind:
            self._by_kind[kind] = {}
            for folder in sorted((self.root / "versions" / kind).glob("[!.]*")):
                try:
                    version = None if is_set_aside(folder) else _read_version(folder)
                except UserError as error:
                    if not self._skips_unreadable:
                        raise
                    self.skipped.append(str(error))
                    continue
                if version:
                    index = None if UNRECORDED in version.job.settings else _index(version.recipe)
                    self._by_kind[kind][folder.name] = version
                    self._by_recipe[kind, index].append(version)
                    self._by_title[kind, version.job.title].append(version)
        return self._by_kind[kind]


def resumes_on(job: Job) -> Path | None:
    """The code snapshot on which an interrupted job resumes, so that one version makes its result.

    A job that failed resumes on the current code instead, which may contain the fix.
    """
    snapshot = job.folder / "code"
    if job.saved_work and (snapshot / "pair").is_dir() and not job.failure():
        return snapshot.resolve()
    return None


def _index(recipe: Recipe) -> str:
    return digest(without(recipe, *FAILURE_KEYS))


def _read_version(folder: Path) -> Version | None:
    manifest = read_manifest(folder)
    if (folder / JOB_FILE).exists():
        with suppress(DamagedFile):
            return Version(Job.read(folder), manifest)
    job = manifest and _job_of(manifest, folder)
    return Version(job, manifest) if job else None


def _job_of(manifest: Mapping[str, Any], folder: Path) -> Job | None:
    """A manifest says all that is needed to recognise a result, but for the user's source."""
    settings, kind = manifest["settings"], folder.parent.name
    texts: dict[str, str] = {}
    if kind not in ("audit", "report"):
        with suppress(UserError):
            texts = usercode.sources(settings)
        if not text_digests(texts).items() >= settings["user_digests"].items():
            return None
    inputs = {
        name: folder.parents[1] / _input_kind(name) / each["identity"]
        for name, each in manifest["inputs"].items()
    }
    settings = settings | {"user_code": texts}
    if "tune" in inputs:
        # The manifest has the rate that the search chose.
        settings["training"] = settings["training"] | {"learning_rate": None}
    return Job(kind, folder, settings, inputs, title=folder.name)


def _input_kind(name: str) -> str:
    kind = name.partition(":")[0]
    return "data" if kind == "benchmark" else kind


def other_studies(places: Iterable[str], own: Path) -> list[Versions]:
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
    return [Versions(root, skips_unreadable=True) for root in roots]

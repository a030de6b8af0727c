"""Decides whether each job can use a stored result or must run.

A stored result is valid for a job if it has the job's cache key (its settings and the user's
files), and was made from the results that are now valid for the job's inputs. If there is none, the
job is *due*, and gets a new folder. A result made by another version of PAIR's code, or under a
default that has since changed, is still valid, but it is *outdated*.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pair.core.digests import digest
from pair.core.storage.documents import MANIFEST, read_document
from pair.core.usercode import files_read
from pair.study.input_files import FileDigests
from pair.study.jobs.job import FAILURE_KEYS, ForeignJob, Job
from pair.study.jobs.source import Source, used_code
from pair.study.planning.earlier_defaults import Defaults
from pair.study.planning.stored import StoredJob, StoredJobs, resumes_on, telling_input
from pair.tasks.loading.overlap import overlapping_ids

REUSED = ".reused"
EARLIER_RELEASE = "an earlier release"
DEFAULT_OF = "default "


class Option(NamedTuple):
    """A job whose stored result would do."""

    job: Job
    defaults: dict[str, Any]
    """The earlier defaults that it has, by key. Today's job has none."""


@dataclass
class PlannedJob:
    job: Job
    options: Sequence[Option]
    """Today's comes first."""
    stored: StoredJob | None = None
    """In this study, or in one that it reuses."""
    due: str | None = None
    """The reason, if it has to run."""
    due_through: "PlannedJob | None" = None
    """The upstream job that makes this one due."""
    changed_code: dict[str, str | None] = field(default_factory=dict)
    """The source files that it used itself and that have changed since, each as it was."""
    changed_defaults: dict[str, Any] = field(default_factory=dict)
    """Likewise the defaults that it alone keeps."""
    outdated_by: list[str] = field(default_factory=list)
    """The changed files and defaults of this job and of every job upstream."""
    provisional: bool = False
    """The result is valid only if a model or problem set that is still due turns out unchanged."""
    repeats: bool = False
    """A rerun was requested, for this job and everything downstream."""

    @property
    def result(self) -> StoredJob | None:
        return self.stored if self.stored and self.stored.manifest else None

    @property
    def has_begun(self) -> bool:
        """Whether it has a result, or saved work from which to carry on."""
        return bool(self.result or (self.stored and self.stored.job.saved_work))

    @property
    def damage(self) -> Path | None:
        return self.stored.damage if self.stored else None

    @property
    def lacks_only_weights(self) -> bool:
        return self.stored is not None and self.stored.lacks_only_weights

    def option_for(self, stored: StoredJob) -> Option | None:
        return next((each for each in self.options if stored.serves(each.job)), None)


@dataclass(frozen=True)
class Reruns:
    """Folders whose jobs are to run again."""

    forced: Collection[Path] = ()
    """These run again, and so does everything downstream."""
    repaired: Collection[Path] = ()
    """These run again too, but jobs downstream of an unchanged model or problem set are kept."""
    regraded: Collection[Path] = ()
    """These run again, since other code grades the runs that they are compared with."""


@dataclass(frozen=True)
class Disk:
    """What a study's folder, and those that it reuses, hold at one moment."""

    own: StoredJobs
    others: Sequence[StoredJobs]
    linked: Collection[Path]
    """The jobs that the documented paths lead to, and all their inputs."""
    history: Sequence[Defaults]
    source: Source
    digests: FileDigests


class ResultCache:
    def __init__(
        self,
        disk: Disk,
        reruns: Reruns,
        kept: Mapping[str, Any] = {},
        unaffected: Collection[Path] = (),
    ) -> None:
        """The whole study keeps the earlier defaults in `kept`, which `unaffected` jobs ignore."""
        self.planned: dict[Path, PlannedJob] = {}
        """By folder, each after its inputs."""
        self.disk = disk
        self._reruns = reruns
        self._kept, self._unaffected = kept, unaffected
        self._placed: dict[str, Path] = {}
        self._same_sets: dict[tuple[Path, Path], bool] = {}
        self._snapshots: dict[Path, Source] = {}
        self._user_files: dict[str, str | None] = {}

    def emptied(self) -> "ResultCache":
        return ResultCache(self.disk, self._reruns, self._kept, self._unaffected)

    def place(self, options: Sequence[Option]) -> Path:
        """Give a job its folder. Its inputs must have been placed, and equal jobs share one."""
        job = options[0].job
        inputs = {name: folder.name for name, folder in job.inputs.items()}
        key = digest([job.kind, job.key_digest, [*map(job.cache_key.get, FAILURE_KEYS)], inputs])
        asked = key + repr([each.defaults for each in options])
        if asked not in self._placed:
            planned = self._decide(PlannedJob(job, options), key)
            defaults = dict(planned.changed_defaults)
            if planned.job.folder not in self._unaffected:
                defaults |= self._kept
            own = {*planned.changed_code, *_spelt(defaults)}
            inherited = (self.planned[each].outdated_by for each in job.inputs.values())
            planned.outdated_by = sorted(own.union(*inherited))
            self._placed[asked] = planned.job.folder
            self.planned.setdefault(planned.job.folder, planned)
        return self._placed[asked]

    def _decide(self, planned: PlannedJob, key: str) -> PlannedJob:
        job, reruns = planned.job, self._reruns
        best = self._best(planned) or self._best_of_others(planned)
        folder = best.job.folder if best else None
        forced, regraded = folder in reruns.forced, folder in reruns.regraded
        repaired = regraded or folder in reruns.repaired
        planned.repeats = (
            forced
            or (repaired and not job.prepares)
            or any(self.planned[each].repeats for each in job.inputs.values())
        )
        # A job that has not begun needs no further repeat.
        if best and not (
            (planned.repeats or repaired) and (best.manifest or best.job.log.exists())
        ):
            return self._take(best, planned, key)

        repeats = (self.disk.own.next_repeat(each.job) for each in planned.options)
        repeat = max(int(bool(best)), *repeats) if best or planned.repeats else 0
        folders = (self._folder(job, digest([key, number])) for number in count())
        unused = next(each for each in folders if not each.exists())
        planned.job = replace(job, folder=unused, repeat=repeat)
        planned.due = "it was asked for again" if forced or repaired else self._why_due(planned)
        if regraded:
            planned.due = "every arm must be graded by the same code, and that code has changed"
        return planned

    def _take(self, stored: StoredJob, planned: PlannedJob, key: str) -> PlannedJob:
        option, found = planned.option_for(stored), stored.job
        assert option
        inputs = [self.planned[each] for each in option.job.inputs.values()]
        planned.stored, planned.changed_code = stored, self._changed_code(stored)
        planned.changed_defaults = option.defaults
        planned.provisional = stored.manifest is not None and any(
            each.provisional or not each.result for each in inputs
        )
        if self.disk.own.named(found.kind, found.folder.name) is not stored:
            folder = self._folder(option.job, digest([key, str(found.folder)]) + REUSED)
            planned.job = replace(option.job, folder=folder, reused_from=str(found.folder))
            planned.due = f"it is copied from {found.folder.parents[2]}"
            return planned
        planned.job = replace(option.job, folder=found.folder, repeat=found.repeat)
        if not found.manifest.exists():
            if stored.manifest:
                planned.due = "its manifest is missing, and is restored from the spare copy"
            elif cause := found.failure():
                planned.due = f"its last attempt failed: {cause}"
            elif found.log.exists():
                planned.due = "it has begun and not finished"
            else:
                planned.due = "it was asked for again" if found.repeat else self._why_due(planned)
        return planned

    def _serving(self, study: StoredJobs, planned: PlannedJob) -> list[StoredJob]:
        marks: list[str | None] = [None]
        if name := telling_input(planned.job):
            folder = planned.job.inputs[name]
            stored = self.planned[folder].stored
            marks = [folder.name]
            marks += [stored.manifest["hash"]] if stored and stored.manifest else []
        return [found for each in planned.options for found in study.serving(each.job, marks)]

    def _best(self, planned: PlannedJob) -> StoredJob | None:
        job, alike = planned.job, self._serving(self.disk.own, planned)
        finished = [each for each in alike if each.manifest and self._inputs_match(each, job)]
        if job.is_disposable:
            finished = [each for each in finished if not (self._changed_code(each) or each.damage)]
        latest = max((each.job.repeat for each in finished), default=-1)
        begun = [
            each
            for each in alike
            if not each.manifest and each.job.repeat > latest and self._can_resume(each, planned)
        ]
        if not finished and not any(each.job.repeat for each in begun):
            begun = [] if self._best_of_others(planned) else begun

        def rank(stored: StoredJob) -> tuple[object, ...]:
            is_todays = stored.serves(job)
            return (
                is_todays and not self._changed_code(stored),
                stored.job.repeat,
                # Two arms may differ only in that one set what has since become the default.
                len(planned.options) > 1 and stored.job.title == job.title,
                is_todays,
                stored.job.inputs == job.inputs,
                stored.job.folder in self.disk.linked,
            )

        found = finished + begun
        return found[0] if len(found) == 1 else max(found, key=rank, default=None)

    def _best_of_others(self, planned: PlannedJob) -> StoredJob | None:
        usable = [
            each
            for study in (() if planned.job.is_disposable else self.disk.others)
            for each in self._serving(study, planned)
            if each.manifest
            and self._inputs_match(each, planned.job)
            and (not each.damage or each.lacks_only_weights)
        ]
        return max(
            usable,
            key=lambda each: (
                each.serves(planned.job),
                not self._changed_code(each),
                not each.damage,
                each.job.repeat,
            ),
            default=None,
        )

    def _inputs_match(self, stored: StoredJob, job: Job) -> bool:
        assert stored.manifest
        recorded = stored.manifest["inputs"]
        return recorded.keys() == job.inputs.keys() and all(
            self._input_matches(recorded[name], stored, self.planned[folder])
            for name, folder in job.inputs.items()
        )

    def _input_matches(
        self, recorded: dict[str, str], reader: StoredJob, present: PlannedJob
    ) -> bool:
        """Whether the input that a stored job recorded is as good as the present one."""
        result, job = present.result, present.job
        if result and result.manifest and result.manifest["hash"] == recorded["hash"]:
            return True
        if present.repeats or not job.has_stand_ins():
            return False
        root = reader.job.folder.parents[2]
        study = next(each for each in (self.disk.own, *self.disk.others) if each.root == root)
        earlier = study.named(job.kind, recorded["identity"])
        if not job.prepares:
            both = [each.job for each in (earlier, result) if each and not each.damage]
            return len(both) == 2 and both[0].outcome() == both[1].outcome() is not None
        # The same problems may be prepared again, as when a new benchmark must be held out.
        if earlier is None:
            return result is None
        if not present.option_for(earlier):
            return False
        if result is None:
            return self._may_come_out_as(earlier, job)
        return job.kind == "data" and self._same_problems(earlier, result)

    def _may_come_out_as(self, earlier: StoredJob, due: Job) -> bool:
        """Whether a due model or problem set may match `earlier`, which has its cache key."""
        if earlier.manifest is None:
            return False
        recorded, inputs = earlier.manifest["inputs"], due.inputs
        names = inputs.keys() - {"overlap"}
        if names != recorded.keys() - {"overlap"} or not all(
            self._input_matches(recorded[name], earlier, self.planned[inputs[name]])
            for name in names
        ):
            return False
        if due.kind != "data" or earlier.damage or due.cache_key["set.limit"]:
            return True
        held_out: set[str] = set()
        if "overlap" in inputs:
            overlap = self.planned[inputs["overlap"]].result
            if overlap is None or overlap.damage:
                return True
            held_out = overlapping_ids(read_document(overlap.job.folder / "overlap.json"))
        summary = read_document(earlier.job.folder / "summary.json")
        return held_out == set(summary["overlapping_ids"])

    def _same_problems(self, earlier: StoredJob, present: StoredJob) -> bool:
        if not (earlier.manifest and present.manifest):
            return False
        digests = {
            each["outputs"]["problems.parquet"] for each in (earlier.manifest, present.manifest)
        }
        if len(digests) == 1 or earlier.damage or present.damage:
            return len(digests) == 1
        folders = earlier.job.folder, present.job.folder
        if folders not in self._same_sets:
            from pair.tasks.store import same_problems

            self._same_sets[folders] = same_problems(*folders)
        return self._same_sets[folders]

    def _can_resume(self, stored: StoredJob, planned: PlannedJob) -> bool:
        job, wanted = stored.job, planned.job
        if job.reused_from or job.inputs.keys() != wanted.inputs.keys():
            return False
        if not (stored.serves(wanted) or resumes_on(job) or (job.has_weights and job.saved_work)):
            # With nothing to lose, it starts afresh under today's defaults.
            return False
        for name, folder in job.inputs.items():
            present = self.planned[wanted.inputs[name]]
            if folder != present.job.folder:
                earlier = self.disk.own.at(folder)
                if not (earlier and earlier.manifest and present.result):
                    return False
                if not self._input_matches(earlier.manifest, stored, present):
                    return False
            elif not (present.result or present.job.prepares) and job.saved_work:
                # The saved work came from an input that is to be made again.
                return False
        return True

    def _changed_code(self, stored: StoredJob) -> dict[str, str | None]:
        job, manifest = stored.job, stored.manifest
        used = manifest["code"] if manifest else {}
        snapshot = None if manifest else resumes_on(job)
        if used is None or (snapshot and job.unrecorded):
            return {EARLIER_RELEASE: stored.code_version}
        if snapshot and all((folder / MANIFEST).exists() for folder in job.inputs.values()):
            if snapshot not in self._snapshots:
                self._snapshots[snapshot] = Source(snapshot / "pair")
            used = used_code(job, self._snapshots[snapshot])
        read = manifest["user_files"] if manifest else files_read(job.reads)
        read = read if manifest or job.saved_work else {}
        edited = {file: was for file, was in read.items() if self._user_file(file) != was}
        source = self.disk.source
        if manifest and manifest["code_version"] == source.version and "begun_with" not in manifest:
            return edited
        return {file: used[file] for file in source.changed(used)} | edited

    def _user_file(self, name: str) -> str | None:
        if name not in self._user_files:
            path = Path(name)
            self._user_files[name] = self.disk.digests.of(path) if path.is_file() else None
        return self._user_files[name]

    def _why_due(self, planned: PlannedJob) -> str:
        job = planned.job
        for each in (self.planned[folder] for folder in job.inputs.values()):
            if each.repeats and each.due:
                return _due_through(each, planned)
        earlier = [each for each in self.disk.own.titled(job.kind, job.title) if each.manifest]
        if not earlier:
            return "it is new"
        last = max(earlier, key=lambda each: each.job.folder in self.disk.linked)
        if job.is_disposable:
            return "what it reports, or the code that writes it, has changed"
        if isinstance(last.job, ForeignJob):
            return f"its stored result has settings of other code ({last.job.cause})"
        if not planned.option_for(last):
            keys = min((_differences(last.job, each.job) for each in planned.options), key=len)
            return f"{listed(list(dict.fromkeys(map(job.user_facing_key, keys))))} changed"
        recorded = last.manifest["inputs"] if last.manifest else {}
        for name, folder in job.inputs.items():
            each = self.planned[folder]
            if name in recorded and self._input_matches(recorded[name], last, each):
                continue
            if each.result or not each.due:
                return f"its input {each.job.name} is new or has changed"
            return _due_through(each, planned)
        return "a result that it was made from has changed"

    def _folder(self, job: Job, identity: str) -> Path:
        words = re.sub(r"[^A-Za-z0-9_.+]+", "-", job.title).strip("-.")[:150]
        return self.disk.own.root / "versions" / job.kind / f"{words}-{identity}".lstrip("-")


def with_inputs(planned: Mapping[Path, PlannedJob], folder: Path) -> list[PlannedJob]:
    """A job, and all that it is made from."""
    found, waiting = {folder: planned[folder]}, [folder]
    while waiting:
        new = [each for each in found[waiting.pop()].job.inputs.values() if each not in found]
        found |= {each: planned[each] for each in new}
        waiting += new
    return list(found.values())


def cause_of(changes: Collection[str]) -> str:
    """Why a result is outdated, from its `outdated_by`."""
    defaults = [each.removeprefix(DEFAULT_OF) for each in changes if each.startswith(DEFAULT_OF)]
    files = [each for each in changes if not each.startswith((DEFAULT_OF, EARLIER_RELEASE))]
    causes = [f"made under earlier defaults ({', '.join(defaults)})"] if defaults else []
    if EARLIER_RELEASE in changes:
        causes.append(f"made by {EARLIER_RELEASE}")
    if files:
        more = " and other files" if len(files) > 3 else ""
        causes.append(f"made before a change to {', '.join(files[:3])}{more}")
    return " or ".join(causes)


def listed(names: Sequence[str], separator: str = ", ") -> str:
    return separator.join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _differences(before: Job, after: Job) -> list[str]:
    one, other = before.cache_key, after.cache_key
    return [key for key in one | other if one.get(key, MISSING) != other.get(key, MISSING)]


def _spelt(defaults: Mapping[str, Any]) -> Iterator[str]:
    for key, value in defaults.items():
        yield f"{DEFAULT_OF}{key}: {json.dumps(value).strip(chr(34))}"


def _due_through(earlier: PlannedJob, planned: PlannedJob) -> str:
    first = planned.due_through = earlier.due_through or earlier
    return f"{first.job.name} is due: {first.due}"

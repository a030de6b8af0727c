"""Decides whether each job can use a stored result or must run.

A stored result is valid for a job if it has the job's recipe (its settings and the user's files),
and was made from the results that are now valid for the job's inputs. If there is none, the job is
*due*, and gets a new folder. A result made by another version of PAIR's code, or under a default
that has since changed, is still valid, but it is *outdated*.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from pair.core.digests import digest
from pair.core.storage.documents import MANIFEST, read_document
from pair.core.storage.migrations.jobs import UNRECORDED
from pair.core.usercode import files_read
from pair.study.jobs.digests import FileDigests
from pair.study.jobs.job import PREPARING, Job
from pair.study.jobs.source import Source
from pair.study.jobs.used_code import used_code
from pair.study.links import links_on_disk
from pair.study.planning.recipes import Recipe, differences, recipe_of
from pair.study.planning.versions import Version, Versions, resumes_on
from pair.tasks.loading.overlap import overlapping_ids

REUSED = ".reused"
EARLIER_RELEASE = "an earlier release"
DEFAULT_OF = "default "

Earlier = tuple[dict[str, Any], dict[str, Any]]
"""A job's settings under earlier defaults, and those defaults by their keys."""


@dataclass(frozen=True)
class Option:
    """Settings with which a stored result serves a job."""

    settings: dict[str, Any]
    recipe: Recipe
    defaults: dict[str, Any]
    """Those that have since changed. Today's settings have none."""


@dataclass
class State:
    job: Job
    options: list[Option]
    """Today's come first."""
    version: Version | None = None
    """The job's stored version, in this study or in one that it reuses."""
    due: str | None = None
    """The reason, if it has to run."""
    due_through: "State | None" = None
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
    def result(self) -> Version | None:
        return self.version if self.version and self.version.manifest else None

    @property
    def has_begun(self) -> bool:
        """Whether it has a result, or saved work from which to carry on."""
        return bool(self.result or (self.version and self.version.job.saved_work))

    @property
    def damage(self) -> Path | None:
        return self.version.damage if self.version else None

    @property
    def lacks_only_weights(self) -> bool:
        return self.version is not None and self.version.lacks_only_weights


@dataclass(frozen=True)
class Repeats:
    """Folders whose jobs are to run again."""

    forced: Collection[Path] = ()
    """These run again, and so does everything downstream."""
    mended: Collection[Path] = ()
    """These run again too, but jobs downstream of an unchanged model or problem set are kept."""
    regraded: Collection[Path] = ()
    """These run again, since other code grades the runs that they are compared with."""


@dataclass(frozen=True)
class Kept:
    """The earlier defaults that a whole study keeps."""

    values: Mapping[str, Any] = field(default_factory=dict)
    unaffected: Collection[Path] = ()
    """The jobs that the study has under today's defaults too."""


class Freshness:
    def __init__(
        self,
        own: Versions,
        others: Sequence[Versions],
        source: Source,
        digests: FileDigests,
        repeats: Repeats,
        kept: Kept,
    ) -> None:
        self.states: dict[Path, State] = {}
        self.root = own.root
        self.source = source
        self.digests = digests
        self._own = own
        self._others = others
        self._repeats = repeats
        self._kept = kept
        self._linked = own.with_inputs(links_on_disk(own.root).values())
        self._placed: dict[str, Path] = {}
        self._same_sets: dict[tuple[Path, Path], bool] = {}
        self._snapshots: dict[Path, Source] = {}
        self._user_files: dict[str, str | None] = {}

    def place(self, job: Job, earlier: Sequence[Earlier] = ()) -> Path:
        """Give a job its folder. Its inputs must have been placed, and equal jobs share one."""
        options = [
            Option(settings, recipe_of(job.kind, settings), defaults)
            for settings, defaults in ((job.settings, {}), *earlier)
        ]
        inputs = {name: each.name for name, each in job.inputs.items()}
        key = digest([job.kind, options[0].recipe, inputs])
        asked = digest([key, [each.defaults for each in options]])
        if asked not in self._placed:
            state = self._decide(State(job, options), key)
            defaults = dict(state.changed_defaults)
            if state.job.folder not in self._kept.unaffected:
                defaults |= self._kept.values
            own = {*state.changed_code, *(f"{DEFAULT_OF}{each}" for each in _spelt(defaults))}
            inherited = (self.states[each].outdated_by for each in job.inputs.values())
            state.outdated_by = sorted(own.union(*inherited))
            self._placed[asked] = state.job.folder
            self.states.setdefault(state.job.folder, state)
        return self._placed[asked]

    def _decide(self, state: State, key: str) -> State:
        job = state.job
        inputs = [self.states[each] for each in job.inputs.values()]
        alike = _serving(self._own, state)
        best = self._best(alike, state) or self._best_of_others(state)
        asked = best is not None and best.job.folder in self._repeats.forced
        regraded = best is not None and best.job.folder in self._repeats.regraded
        mended = regraded or (best is not None and best.job.folder in self._repeats.mended)
        state.repeats = (
            asked or (mended and job.kind not in PREPARING) or any(each.repeats for each in inputs)
        )
        if best and not (state.repeats or mended):
            return self._take(best, state, key)

        latest = max((each.job.repeat for each in alike), default=0)
        # A job that has not begun needs no further repeat.
        if best and not best.manifest and not best.job.log.exists():
            return self._take(best, state, key)
        repeat = latest + 1 if best or (state.repeats and alike) else 0
        state.job = replace(job, folder=self._new_folder(job, key), repeat=repeat)
        state.due = "it was asked for again" if asked or mended else self._why_due(state)
        if regraded:
            state.due = "every arm must be graded by the same code, and that code has changed"
        return state

    def _take(self, version: Version, state: State, key: str) -> State:
        option = _option(version, state)
        assert option
        job, stored = replace(state.job, settings=option.settings), version.job
        state.version, state.changed_code = version, self._changed_code(version)
        state.changed_defaults = option.defaults
        state.provisional = version.manifest is not None and any(
            self.states[each].provisional or not self.states[each].result
            for each in job.inputs.values()
        )
        if not stored.folder.is_relative_to(self._own.root / "versions"):
            folder = self._folder(job, digest([key, str(stored.folder)]), REUSED)
            state.job = replace(job, folder=folder, reused_from=str(stored.folder))
            state.due = f"it is copied from {stored.folder.parents[2]}"
            return state
        state.job = replace(job, folder=stored.folder, repeat=stored.repeat)
        if not stored.manifest.exists():
            if version.manifest:
                state.due = "its manifest is missing, and is restored from the spare copy"
            elif cause := stored.failure():
                state.due = f"its last attempt failed: {cause}"
            elif stored.log.exists():
                state.due = "it has begun and not finished"
            else:
                state.due = "it was asked for again" if stored.repeat else self._why_due(state)
        return state

    def _best(self, alike: Sequence[Version], state: State) -> Version | None:
        finished = [each for each in alike if each.manifest and self._has_inputs(each, state)]
        if state.job.kind == "report":
            # Remake an outdated report: it takes only seconds, and it tells the reader what is
            # outdated.
            finished = [each for each in finished if not (self._changed_code(each) or each.damage)]
        latest = max((each.job.repeat for each in finished), default=-1)
        begun = [
            each
            for each in alike
            if not each.manifest and each.job.repeat > latest and self._can_carry_on(each, state)
        ]
        if not finished and not any(each.job.repeat for each in begun):
            begun = [] if self._best_of_others(state) else begun

        def rank(version: Version) -> tuple[object, ...]:
            is_todays = _option(version, state) is state.options[0]
            return (
                is_todays and not self._changed_code(version),
                version.job.repeat,
                # Two arms may differ only in that one set what has since become the default.
                len(state.options) > 1 and version.job.title == state.job.title,
                is_todays,
                version.job.inputs == state.job.inputs,
                version.job.folder in self._linked,
            )

        return max(finished + begun, key=rank, default=None)

    def _best_of_others(self, state: State) -> Version | None:
        usable = [
            each
            for study in (self._others if state.job.kind != "report" else ())
            for each in _serving(study, state)
            if each.manifest
            and self._has_inputs(each, state)
            and (not each.damage or each.lacks_only_weights)
        ]
        return max(
            usable,
            key=lambda each: (
                _option(each, state) is state.options[0],
                not self._changed_code(each),
                not each.damage,
                each.job.repeat,
            ),
            default=None,
        )

    def _has_inputs(self, version: Version, state: State) -> bool:
        assert version.manifest
        recorded, inputs = version.manifest["inputs"], state.job.inputs
        return recorded.keys() == inputs.keys() and all(
            self._stands_for(recorded[name], version, self.states[folder])
            for name, folder in inputs.items()
        )

    def _stands_for(self, recorded: dict[str, str], reader: Version, present: State) -> bool:
        """Whether the input that a stored job recorded is as good as the present one."""
        result, kind = present.result, present.job.kind
        if result and result.manifest and result.manifest["hash"] == recorded["hash"]:
            return True
        if kind not in PREPARING or present.repeats:
            return False
        # The same problems may be prepared again, as when a new benchmark must be held out.
        root = reader.job.folder.parents[2]
        study = next(each for each in (self._own, *self._others) if each.root == root)
        earlier = study.named(kind, recorded["identity"])
        if earlier is None:
            return result is None
        if not _option(earlier, present):
            return False
        if result is None:
            return self._may_come_out_as(earlier, present)
        return kind == "data" and self._same_problems(earlier, result)

    def _may_come_out_as(self, earlier: Version, present: State) -> bool:
        """Whether a due model or problem set may match `earlier`, which has the same recipe."""
        if earlier.manifest is None:
            return False
        recorded, inputs = earlier.manifest["inputs"], present.job.inputs
        names = inputs.keys() - {"overlap"}
        if names != recorded.keys() - {"overlap"} or not all(
            self._stands_for(recorded[name], earlier, self.states[inputs[name]]) for name in names
        ):
            return False
        if present.job.kind != "data" or earlier.damage or present.job.settings["set"]["limit"]:
            return True
        held_out: set[str] = set()
        if "overlap" in inputs:
            overlap = self.states[inputs["overlap"]].result
            if overlap is None or overlap.damage:
                return True
            held_out = overlapping_ids(read_document(overlap.job.folder / "overlap.json"))
        summary = read_document(earlier.job.folder / "summary.json")
        return held_out == set(summary["overlapping_ids"])

    def _same_problems(self, earlier: Version, present: Version) -> bool:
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

    def _can_carry_on(self, version: Version, state: State) -> bool:
        stored = version.job
        if stored.reused_from or stored.inputs.keys() != state.job.inputs.keys():
            return False
        if _option(version, state) is not state.options[0] and not (
            resumes_on(stored) or (stored.kind == "train" and stored.saved_work)
        ):
            # With nothing to lose, it starts afresh under today's defaults.
            return False
        for name, folder in stored.inputs.items():
            present, earlier = self.states[state.job.inputs[name]], None
            if folder != present.job.folder:
                earlier = self._own.named(folder.parent.name, folder.name)
                if not (earlier and earlier.manifest and present.result):
                    return False
                if not self._stands_for(earlier.manifest, version, present):
                    return False
            elif stored.saved_work and not (present.result or present.job.kind in PREPARING):
                # The saved work came from an input that is to be made again.
                return False
        return True

    def _changed_code(self, version: Version) -> dict[str, str | None]:
        job, used = version.job, version.manifest["code"] if version.manifest else {}
        snapshot = None if version.manifest else resumes_on(job)
        if used is None or (snapshot and UNRECORDED in job.settings):
            return {EARLIER_RELEASE: version.code_version}
        if snapshot and all((folder / MANIFEST).exists() for folder in job.inputs.values()):
            if snapshot not in self._snapshots:
                self._snapshots[snapshot] = Source(snapshot / "pair")
            used = used_code(job, self._snapshots[snapshot])
        read = version.manifest["user_files"] if version.manifest else files_read(job.reads)
        read = read if version.manifest or job.saved_work else {}
        edited = {file: was for file, was in read.items() if self._user_file(file) != was}
        return {file: used[file] for file in self.source.changed(used)} | edited

    def _user_file(self, name: str) -> str | None:
        if name not in self._user_files:
            self._user_files[name] = self.digests.of(Path(name)) if Path(name).is_file() else None
        return self._user_files[name]

    def _why_due(self, state: State) -> str:
        job = state.job
        for each in (self.states[folder] for folder in job.inputs.values()):
            if each.repeats and each.due:
                return _due_through(each, state)
        earlier = [each for each in self._own.titled(job.kind, job.title) if each.manifest]
        if not earlier:
            return "it is new"
        last = max(earlier, key=lambda each: each.job.folder in self._linked)
        if job.kind == "report":
            return "what it reports, or the code that writes it, has changed"
        if not _option(last, state):
            keys = min((differences(last.recipe, each.recipe) for each in state.options), key=len)
            return f"{listed(list(dict.fromkeys(_spoken(keys, job))))} changed"
        recorded = last.manifest["inputs"] if last.manifest else {}
        for name, folder in job.inputs.items():
            each = self.states[folder]
            if name in recorded and self._stands_for(recorded[name], last, each):
                continue
            if each.result or not each.due:
                return f"its input {each.job.name} is new or has changed"
            return _due_through(each, state)
        return "a result that it was made from has changed"

    def _new_folder(self, job: Job, key: str) -> Path:
        folders = (self._folder(job, digest([key, number])) for number in count())
        return next(folder for folder in folders if not folder.exists())

    def _folder(self, job: Job, identity: str, suffix: str = "") -> Path:
        words = re.sub(r"[^A-Za-z0-9_.+]+", "-", job.title).strip("-.")[:150]
        name = f"{words}-{identity}{suffix}".lstrip("-")
        return self._own.root / "versions" / job.kind / name


def _serving(stored: Versions, state: State) -> list[Version]:
    kind = state.job.kind
    return [
        version
        for each in state.options
        for version in stored.serving(kind, each.settings, each.recipe)
    ]


def _option(version: Version, state: State) -> Option | None:
    return next(
        (each for each in state.options if version.serves(each.settings, each.recipe)), None
    )


def _spelt(defaults: Mapping[str, Any]) -> Iterator[str]:
    return (f"{key}: {json.dumps(value).strip(chr(34))}" for key, value in defaults.items())


def with_inputs(states: Mapping[Path, State], folder: Path) -> list[State]:
    """A job, and all that it is made from."""
    found, waiting = {folder: states[folder]}, [folder]
    while waiting:
        new = [each for each in found[waiting.pop()].job.inputs.values() if each not in found]
        found |= {each: states[each] for each in new}
        waiting += new
    return list(found.values())


def _due_through(earlier: State, state: State) -> str:
    first = state.due_through = earlier.due_through or earlier
    return f"{first.job.name} is due: {first.due}"


def _spoken(keys: Sequence[str], job: Job) -> Iterator[str]:
    """A recipe's keys, under the names that the user knows."""
    for key in keys:
        section, _, name = key.partition(".")
        if section == "files":
            files = job.settings.get("files", {})
            yield f"the file {next(iter(files)) if len(files) == 1 else name}"
        elif section == "method_settings":
            yield f"the arm's {name}"
        elif section == "prompts":
            yield f"data.{name}"
        elif key in ("method", "grading.reward") and job.settings["user_code"]:
            yield f"the code of {key}"
        elif section == "reward_columns":
            yield "the columns that the rewards require"
        else:
            yield key


def listed(names: Sequence[str], separator: str = ", ") -> str:
    return separator.join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

"""What every kind of job has: a folder, settings, inputs, a cache key and a stored state.

Each kind subclasses `Job` in the module of its name under `pair/study/kinds/`.
"""

import os
import pkgutil
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError

from pair.core import usercode
from pair.core.digests import digest
from pair.core.python_source import syntax_digest
from pair.core.redaction import without_keys
from pair.core.settings import Compute
from pair.core.storage.documents import MANIFEST, read_document, write_document
from pair.core.storage.migrations.jobs import state_from_log
from pair.errors import DamagedFile, UserError
from pair.study import kinds
from pair.study.config.schema import Study, Tracking

JOB_FILE, STATE_FILE, CRASH_FILE, LOG_FILE = "job.json", "state.json", "crash.txt", "log.txt"
# A link to the code that saved a job's work, if other code then carried on.
BEGUN_WITH = "resume/.begun-with"
# The folder in which a finished run keeps what a later stage needs. People may delete it.
KEPT_STATE = "optimiser"
# These say what to do about a reward that fails. They decide nothing in a job where none may.
FAILURE_KEYS = ("grading.on_error", "grading.reward_seconds")
# The keys of `environment` that, like those of `compute`, decide no result.
TOOL_LIMITS = ("seconds", "concurrency")
MEMORY_GB, HOURS = 8.0, 1.0

CacheKey = dict[str, Any]
"""What decides a job's result, apart from its inputs: values by dotted key."""

# The fields that are stored beside the settings.
_PLACE = ("title", "inputs", "resources", "repeat", "reused_from")
_CODE_KEYS = ("method", "grading.reward", "environment.tools", "environment.factory")
_MACHINE = ("compute", "wandb")
# The first line of what Python's faulthandler writes.
_CRASH = re.compile(r"Fatal Python error: (.*)")


@dataclass(frozen=True)
class JobState:
    """Of a job's latest attempt."""

    began: float | None = None
    """In seconds since 1970."""
    slurm_job: str | None = None
    failure: str | None = None
    """The cause of a fault, which a retry would meet again. An interruption is no fault."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A subclass's fields are its settings: all that `run` may read of the study."""

    kind: ClassVar[str]
    """The name of its module, of its rule and of its folder under `versions/`."""
    is_local: ClassVar[bool] = False
    """It runs where Snakemake does, and is never queued on a cluster."""
    prepares: ClassVar[bool] = False
    """It only fetches or checks. So it goes first, and comes out the same when it is repeated."""
    uses_gpu: ClassVar[bool] = False
    is_sharded: ClassVar[bool] = False
    """It runs on all the ranks of a training run."""
    saves_work: ClassVar[bool] = False
    """An interrupted attempt leaves work in `resume/`, from which the next carries on."""
    has_weights: ClassVar[bool] = False
    """Its subfolders hold weights, which people delete to save disk."""
    is_shared: ClassVar[bool] = False
    """People pass its folder on, so it holds none of the user's code."""
    is_disposable: ClassVar[bool] = False
    """It takes seconds, so it is made again when it is outdated, and is never reused."""

    title: str = ""
    """What a person calls it among the jobs of its kind, such as "pair, seed 0"."""
    inputs: dict[str, Path] = field(default_factory=dict)
    """The folders of earlier jobs."""

    # The planner fills in the rest.
    folder: Path = Path()
    resources: dict[str, Any] = field(default_factory=dict)
    repeat: int = 0
    """How many times the job has been rerun on request. The study uses the latest repeat."""
    reused_from: str | None = None
    """The folder of another study whose result it copies, in place of running."""
    compute: Compute = field(default_factory=Compute)
    wandb: Tracking = field(default_factory=Tracking)
    user_code: dict[str, str] = field(default_factory=dict)
    """The text of each of the user's files that the settings name, and of what those import."""
    user_digests: dict[str, str] = field(default_factory=dict)
    unrecorded: bool = False
    """Its stored format did not record which files it read."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(kinds.__name__):
            cls.kind = cls.__module__.rpartition(".")[2]

    def run(self) -> None:
        """Write the result into `folder`. Import torch in here, since planning must not."""
        raise NotImplementedError

    def resolved(self) -> Self:
        """The job with the settings that only its finished inputs can tell."""
        return self

    def outcome(self) -> object:
        """All that later jobs read of its result, if that is less than its files.

        Their results then stand for as long as this stays the same.
        """
        return None

    @classmethod
    def has_stand_ins(cls) -> bool:
        """Whether a result with other files may do as well, as an input."""
        return cls.prepares or cls.outcome is not Job.outcome

    def hours(self, study: Study) -> float:
        """Its time limit on a cluster, unless `cluster.hours` gives one."""
        return HOURS

    def memory_gb(self, study: Study) -> float:
        """Its memory on a cluster, unless `cluster.memory_gb` gives it."""
        return MEMORY_GB

    def deciding_settings(self) -> dict[str, Any]:
        """Those that make up the cache key. Where a job runs, and how fast, do not count."""
        return without(self.stored_settings, *_MACHINE, "user_code", "user_digests", "unrecorded")

    def user_facing_key(self, key: str) -> str:
        """A key of the cache key, under the name that the user knows."""
        is_code = key in _CODE_KEYS and self.user_code
        return f"the code of {key}" if is_code else key

    def serves(self, wanted: Self) -> bool:
        """Whether this stored job gives the result of the wanted one, given the same inputs."""
        own, other = self.cache_key, wanted.cache_key
        if own.get("grading.on_error") is None:
            return without(own, *FAILURE_KEYS) == without(other, *FAILURE_KEYS)
        return own == other

    @cached_property
    def cache_key(self) -> CacheKey:
        key = _flattened(self.deciding_settings(), "", self.user_code, {})
        return {name: key[name] for name in key if not name.endswith("grading.concurrency")}

    @cached_property
    def key_digest(self) -> str:
        """Equal for any two jobs of which one may serve the other."""
        return digest(without(self.cache_key, *FAILURE_KEYS))

    @cached_property
    def stored_settings(self) -> dict[str, Any]:
        """As plain data. A setting that defaults to None or False is left out until it is used."""
        idle = (name for name, unused in _optional(self.kind) if getattr(self, name) is unused)
        return _adapter(self.kind).dump_python(self, exclude={"folder", *_PLACE, *idle})

    @property
    def name(self) -> str:
        return f"{self.kind} {self.title}".strip()

    def inputs_of(self, role: str) -> dict[str, Path]:
        """The inputs that are named `role:name`, by name."""
        prefix = f"{role}:"
        named = self.inputs.items()
        return {name.removeprefix(prefix): each for name, each in named if name.startswith(prefix)}

    @property
    def layout(self) -> tuple[int, int]:
        """Its nodes, and its ranks on each."""
        is_spread = self.is_sharded and not self.reused_from
        return (self.compute.nodes, self.compute.ranks_per_node) if is_spread else (1, 1)

    @property
    def manifest(self) -> Path:
        """Written last, so it exists only once the job has finished."""
        return self.folder / MANIFEST

    @property
    def log(self) -> Path:
        return self.folder / LOG_FILE

    @property
    def reads(self) -> Path:
        """The list of the files that the user's code has read."""
        return self.folder / ".reads"

    @property
    def saved_work(self) -> list[Path]:
        """The files from which an interrupted attempt carries on."""
        resume = self.folder / "resume"
        paths = (*resume.glob("*"), *resume.glob("step-*/*"))
        return [path for path in paths if path.is_file() and not path.name.startswith(".")]

    def progress(self) -> str:
        """How far an unfinished job has come, for `pair status`."""
        return f"{len(self.saved_work)} parts saved" if self.saved_work else ""

    def state(self) -> JobState:
        return read_state(self.folder)

    def record(self, state: JobState) -> None:
        # A full disk must not hide the cause that is being recorded.
        with suppress(OSError):
            write_document(self.folder / STATE_FILE, asdict(state))

    def record_failure(self, cause: str) -> None:
        self.record(replace(self.state(), failure=cause))

    def failure(self) -> str | None:
        """The cause, if the last attempt ended in a fault."""
        if self.manifest.exists():
            return None
        path = self.folder / CRASH_FILE
        for crash in _CRASH.findall(path.read_text("utf-8", "replace")) if path.exists() else ():
            # NCCL also aborts when another rank is lost.
            if crash != "Aborted" or self.layout == (1, 1):
                return f"the process crashed: {crash}"
        return self.state().failure

    def shareable_failure(self) -> str | None:
        """For a page. A user's exception may quote a key, alone or in the query of a URL."""
        cause = self.failure()
        return cause and without_keys(cause)

    def write(self) -> None:
        # Inputs are stored relative to the study, so that its folder can move.
        inputs = {name: f"{path.parent.name}/{path.name}" for name, path in self.inputs.items()}
        place = {name: getattr(self, name) for name in _PLACE} | {"inputs": inputs}
        content = {"kind": self.kind, **place, "settings": self.stored_settings}
        write_document(self.folder / JOB_FILE, content)

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_document(path := folder / JOB_FILE)
        for key in sorted(stored.keys() - {"kind", "settings", *_PLACE}):
            raise UserError(f"{path} has the unknown key {key!r}; remove it")
        for key in ("kind", "settings", "inputs"):
            if key not in stored:
                raise DamagedFile(path, f"is damaged: it has no {key!r}")
        versions = folder.parent.parent
        inputs = {name: versions / each for name, each in stored["inputs"].items()}
        values = stored["settings"] | without(stored, "kind", "settings") | {"inputs": inputs}
        job = parse_job(stored["kind"], folder, values)
        if not isinstance(job, cls):
            raise UserError(f"{folder} holds no {cls.kind} job that this version can read")
        return job


@dataclass(frozen=True, kw_only=True)
class ForeignJob(Job):
    """A stored job with settings that this code refuses or lacks, as from another branch.

    It serves no job of ours, but its place and inputs are known, so nothing deletes it unasked.
    """

    kind: str  # type: ignore[misc]
    settings: dict[str, Any]
    cause: str

    def run(self) -> None:
        raise UserError(f"{self.folder / JOB_FILE}: {self.cause}")

    def serves(self, wanted: Job) -> bool:
        return False

    @cached_property
    def stored_settings(self) -> dict[str, Any]:
        return self.settings


def parse_job(kind: str, folder: Path, values: Mapping[str, Any]) -> Job:
    """A stored job. A setting that it lacks, since it was added later, takes its default."""
    try:
        return _adapter(kind).validate_python({**values, "folder": folder}, extra="forbid")
    except ValidationError as failure:
        error = failure.errors()[0]
        cause = f"{'.'.join(map(str, error['loc']))}: {error['msg'].lower()}"
    except UserError as error:
        cause = str(error)
    place = {name: values[name] for name in _PLACE if name in values}
    settings = without(values, *_PLACE)
    return ForeignJob(kind=kind, folder=folder, settings=settings, cause=cause, **place)


def read_state(folder: Path) -> JobState:
    with suppress(DamagedFile):
        return JobState(**read_document(folder / STATE_FILE))
    return JobState(**state_from_log(folder / LOG_FILE))


@cache
def kind_names() -> list[str]:
    return [each.name for each in pkgutil.iter_modules(kinds.__path__) if each.name[0] != "_"]


@cache
def job_class(kind: str) -> type[Job]:
    if kind not in kind_names():
        raise UserError(f"there is no kind of job named {kind!r}")
    module = import_module(f"{kinds.__name__}.{kind}")
    return getattr(module, f"{kind.title().replace('_', '')}Job")


def has_local_gpu(compute: Compute) -> bool:
    """`auto` is judged by the driver's device file, since asking torch takes seconds."""
    present = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    return {"cuda": True, "cpu": False, "auto": present}[compute.device]


def without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    kept = dict(section)
    for key in keys:
        kept.pop(key, None)
    return kept


@cache
def _optional(kind: str) -> list[tuple[str, object]]:
    declared = fields(job_class(kind))
    return [
        (each.name, each.default)
        for each in declared
        if any(each.default is it for it in (None, False))
    ]


@cache
def _adapter(kind: str) -> TypeAdapter[Job]:
    return TypeAdapter(job_class(kind))


def _flattened(value: Any, key: str, texts: Mapping[str, str], found: CacheKey) -> CacheKey:
    # Within a section, an empty mapping is a value, such as an arm's `weights: {}`.
    if isinstance(value, dict) and (value or "." not in key):
        for name, item in value.items():
            _flattened(item, f"{key}.{name}" if key else str(name), texts, found)
    elif isinstance(value, (list, tuple)):
        found[key] = [_flattened(item, "", texts, {}) for item in value]
    elif texts and usercode.is_reference(value) and value.rpartition(":")[0] in texts:
        # Identify user code by its syntax and not its path, so that the file may move and
        # colleagues may share results.
        found[key], helpers = _ast_hashes(value, tuple(texts.items()))
        if helpers:
            found[f"modules imported by {key}"] = helpers
    else:
        # A setting may be planned as 1 and read back as 1.0.
        found[key] = int(value) if type(value) is float and value.is_integer() else value
    return found


@cache
def _ast_hashes(reference: str, texts: tuple[tuple[str, str], ...]) -> tuple[str, dict[str, str]]:
    file, _, name = reference.rpartition(":")
    by_file = dict(texts)
    return f"{name}@{syntax_digest(by_file[file])}", usercode.helper_digests(reference, by_file)

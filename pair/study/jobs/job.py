"""One step of the workflow, as the planner hands it to the process that runs it."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from pair.core.sections import build_section
from pair.core.storage.documents import MANIFEST, read_document, write_document
from pair.core.storage.migrations.jobs import runnable
from pair.errors import DamagedFile, UserError

Section = TypeVar("Section")

JOB_FILE = "job.json"
# A link to the code that saved a job's work, if other code then carried on.
BEGUN_WITH = "resume/.begun-with"
# These kinds fetch and prepare. They are cheap, and come out the same when they are repeated.
PREPARING = ("model", "data", "overlap", "embed")
# These kinds run on all the ranks of a training run.
SHARDED = ("preflight", "train")
ON_GPU = (*SHARDED, "probe", "heads", "generate", "freeze", "replay")
# In a log, this comes before the id of each attempt on a cluster.
SLURM_ATTEMPT = "runs as Slurm job"
# As Python's faulthandler logs it.
_CRASH = re.compile(r"Fatal Python error: ((?:Segmentation|Bus|Illegal|Floating|Aborted).*)")
# Where one entry of a log ends, and another of any rank begins.
_NEXT_ENTRY = re.compile(r"\n(?:\d{4}-\d\d-\d\d \d\d:\d\d:\S+ [A-Z]+ |Fatal Python error: )")
_SECRET = re.compile(
    r"(?<=\?)\w+=[^\s'\"]+|(?<=://)[^\s/@]+(?=@)|\b(?:sk|hf|gh[op])[-_][\w-]{8,}|\b[A-Za-z0-9]{32,}"
)


@dataclass(frozen=True)
class Job:
    kind: str
    """The module of `pair.study.steps` that runs it."""
    folder: Path
    settings: dict[str, Any]
    """All that the step may read of the study, by section."""
    inputs: dict[str, Path]
    """The folders of earlier jobs."""
    resources: dict[str, Any] = field(default_factory=dict)
    """What it asks of a cluster. Only the workflow reads this."""
    title: str = ""
    """What a person calls it among the jobs of its kind, such as "pair, seed 0"."""
    repeat: int = 0
    """How many times the job has been rerun on request. The study uses the latest repeat."""
    reused_from: str | None = None
    """The folder of another study whose result it copies, in place of running its step."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.title}".strip()

    @property
    def manifest(self) -> Path:
        """Written last, so it exists only once the job has finished."""
        return self.folder / MANIFEST

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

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

    def last_attempt(self) -> str:
        """The part of the log that the latest attempt wrote."""
        text = self.log.read_text("utf-8", "replace") if self.log.exists() else ""
        return text.rpartition(" starts, with code version ")[2].rpartition(SLURM_ATTEMPT)[2]

    def failure(self) -> str | None:
        """The cause, if the last attempt ended in an error."""
        if self.manifest.exists():
            return None
        attempt = self.last_attempt()
        for crash in _CRASH.findall(attempt):
            # NCCL also aborts when another rank is lost.
            if crash != "Aborted" or not self._has_ranks():
                return f"the process crashed: {crash}"
        _, failed, rest = attempt.rpartition(" ERROR pair.steps: ")
        return _NEXT_ENTRY.split(rest)[0].rstrip().rpartition("\n")[2] if failed else None

    def shareable_failure(self) -> str | None:
        """For a page. A user's exception may quote a key, alone or in the query of a URL."""
        cause = self.failure()
        return cause and _SECRET.sub("[hidden]", cause)

    def _has_ranks(self) -> bool:
        return self.kind in SHARDED and self.settings["compute"]["ranks"] > 1

    def section(self, name: str, schema: type[Section]) -> Section:
        values = self.settings[name]
        if name == "method_settings":
            values = runnable(self.settings["method"], values)
        return build_section(schema, values, name)

    def write(self) -> None:
        # Inputs are stored relative to the study, so that its folder can move.
        inputs = {name: f"{path.parent.name}/{path.name}" for name, path in self.inputs.items()}
        content = {key: value for key, value in vars(self).items() if key != "folder"}
        write_document(self.folder / JOB_FILE, content | {"inputs": inputs})

    @classmethod
    def read(cls, folder: Path) -> "Job":
        stored = read_document(path := folder / JOB_FILE)
        known = {each.name for each in fields(cls)} - {"folder"}
        for key in sorted(stored.keys() - known):
            raise UserError(f"{path} has the unknown key {key!r}; remove it")
        for key in ("kind", "settings", "inputs"):
            if key not in stored:
                raise DamagedFile(path, f"is damaged: it has no {key!r}")
        inputs = {name: folder.parent.parent / each for name, each in stored["inputs"].items()}
        return cls(**{**stored, "folder": folder, "inputs": inputs})

"""One step of the workflow, as the planner hands it to the process that runs it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import OmegaConf

from pair.storage.documents import read_document, write_document

Section = TypeVar("Section")


@dataclass(frozen=True)
class Job:
    kind: str
    """The module of `pair.steps` that runs it."""
    folder: Path
    settings: dict[str, Any]
    """All that the step may read of the study, by section."""
    inputs: dict[str, Path]
    """The folders of earlier jobs."""

    def section(self, name: str, schema: type[Section]) -> Section:
        merged = OmegaConf.merge(OmegaConf.structured(schema), self.settings[name])
        section = OmegaConf.to_object(merged)
        assert isinstance(section, schema)
        return section

    def write(self) -> None:
        # Inputs are stored relative to the study, so that its folder can move.
        inputs = {name: f"{path.parent.name}/{path.name}" for name, path in self.inputs.items()}
        content = {"kind": self.kind, "settings": self.settings, "inputs": inputs}
        write_document(self.folder / "job.json", content)

    @classmethod
    def read(cls, folder: Path) -> "Job":
        stored = read_document(folder / "job.json")
        inputs = {name: folder.parent.parent / path for name, path in stored["inputs"].items()}
        return cls(stored["kind"], folder, stored["settings"], inputs)

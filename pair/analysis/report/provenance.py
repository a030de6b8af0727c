"""What made a study's runs: the code, the machines, the model and the data."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pair.analysis.evaluation.benchmarks import benchmark_folders
from pair.core.storage.documents import MANIFEST, read_document

SHOWN_LIBRARIES = ("python", "torch", "transformers", "vllm")


@dataclass(frozen=True)
class Provenance:
    """Each list has more than one entry only if the runs differ."""

    code_versions: list[str] = field(default_factory=list)
    machines: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    parameters: int | None = None
    """None if the starting weights have been deleted."""
    code: dict[str, set[str | None]] = field(default_factory=dict)
    """The digests of each file of ours that trained or graded. None if that is unknown."""
    model_hash: str | None = None
    problems: dict[str, Path] = field(default_factory=dict)
    """The folders of the training problems and of each benchmark."""
    user_files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each Python file of the user's that trained or graded."""


def load_provenance(inputs: Mapping[str, Path]) -> Provenance:
    def manifests(kind: str) -> dict[Path, dict[str, Any]]:
        folders = [folder for name, folder in inputs.items() if name.startswith(f"{kind}:")]
        return {folder: read_document(folder / MANIFEST) for folder in folders}

    runs = manifests("train")
    if not runs:
        return Provenance()
    code: dict[str, set[str | None]] = {}
    user_files: dict[str, str] = {}
    for manifest in (runs | manifests("generate") | manifests("grade")).values():
        user_files |= manifest.get("settings", {}).get("user_digests", {})
        for file, digest in (manifest.get("code") or {}).items():
            code.setdefault(file, set()).add(digest)
    folder, first = next(iter(runs.items()))
    model, data = (
        folder.parent.parent / kind / first["inputs"][kind]["identity"]
        for kind in ("model", "data")
    )
    problems = {"the training problems": data} | {
        f"the benchmark {name}": each for name, each in benchmark_folders(inputs).items()
    }
    return Provenance(
        sorted({each["code_version"] for each in runs.values()}),
        sorted(set(map(machine, runs.values()))),
        sorted(set(map(_libraries, runs.values()))),
        _count_parameters(model / "model"),
        code,
        first["inputs"]["model"]["hash"],
        problems,
        user_files,
    )


def shows_source(file: Path) -> bool:
    """Whether this is a stored page that quotes the user's Python files, and must not be shared."""
    return file.suffix == ".html" and b'.py</summary><pre class="code">' in file.read_bytes()


def machine(manifest: Mapping[str, Any]) -> str:
    hardware, compute = manifest["hardware"], manifest["settings"]["compute"]
    gpus = "".join(f", {name} GPU" for name in sorted(set(hardware["gpus"])))
    return (
        f"{hardware['processor']}, {hardware['cpus']} processors{gpus}, with compute.ranks "
        f"{compute['ranks']} and compute.threads {compute['threads']}"
    )


def _libraries(manifest: Mapping[str, Any]) -> str:
    versions = manifest["libraries"]
    shown = [f"{name} {versions[name]}" for name in SHOWN_LIBRARIES if name in versions]
    return ", ".join([f"PAIR {manifest['release']}", *shown])


def _count_parameters(model: Path) -> int | None:
    count = 0
    # The results stand without the weights, so the report does too.
    with suppress(OSError, SafetensorError):
        for path in model.glob("model*.safetensors"):
            with safe_open(path, framework="numpy") as file:
                names = file.keys()
                count += sum(prod(file.get_slice(name).get_shape()) for name in names)
        return count or None
    return None

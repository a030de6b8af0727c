"""The machine that will run a study, and how fast it works: measured if possible."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from math import log
from pathlib import Path

import numpy as np
import psutil
import yaml

from pair.core.storage.documents import MANIFEST, read_document
from pair.core.storage.integrity import read_json
from pair.core.storage.tables import read_table
from pair.errors import UserError
from pair.study.config.schema import Study
from pair.study.forecast.sizes import Shape, shape_of
from pair.study.jobs.job import Job, has_local_gpu
from pair.study.planning.plan import Plan

PROFILE = Path("slurm/config.yaml")
ASSUMED_CARD_BYTES = 80 * 2**30
# Guesses for a GPU, by engine: tokens a second for a billion parameters, and the most for any size.
_ASSUMED_SPEED = {"vllm": (5000, 20_000), "transformers": (500, 2000)}
# Speed is scaled by the number of parameters, which holds only between models of similar sizes.
_MOST_SIZE_RATIO = 10
_SHORT_SOLUTION = 250
# The speed of a model's products, over that of those that `measure_core` times in the cache.
_EFFICIENCY = 0.75
_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Machine:
    has_gpu: bool
    cores: int
    memory_bytes: int
    card: str | None = None
    """The GPU's name. None if its memory is assumed."""
    card_bytes: int = ASSUMED_CARD_BYTES
    is_cluster: bool = False
    """Whether Slurm's limits may apply."""
    retries: int = 0
    most_jobs: int | None = None

    @property
    def unit(self) -> str:
        return "GPU-hours" if self.has_gpu else "processor-hours"

    def hours_allowed(self, job: Job) -> float:
        return (1 + self.retries) * job.resources["runtime"] / 60


def find_machine(study: Study) -> Machine:
    has_gpu = has_local_gpu(study.compute)
    # Slurm gives GPUs only to `device: cuda`, and a login node's card says nothing of those.
    has_slurm, is_cuda = shutil.which("sbatch") is not None, study.compute.device == "cuda"
    card = _smallest_card() if has_gpu and not (has_slurm and is_cuda) else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory = min(memory, int(_CONTAINER_MEMORY.read_text()))
    is_cluster = (has_slurm and PROFILE.is_file()) or (is_cuda and card is None)
    card_bytes, name = card or (ASSUMED_CARD_BYTES, None)
    limits = _profile_limits() if is_cluster else (0, None)
    return Machine(has_gpu, cores or 1, memory, name, card_bytes, is_cluster, *limits)


def _smallest_card() -> tuple[int, str] | None:
    command = ["nvidia-smi", "--query-gpu=memory.total,name", "--format=csv,noheader,nounits"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={visible}")
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
        cards = (line.split(",", 1) for line in output.stdout.splitlines())
        return min((int(mebibytes) * 2**20, name.strip()) for mebibytes, name in cards)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _profile_limits() -> tuple[int, int | None]:
    if not PROFILE.is_file():
        return 0, None
    try:
        profile = yaml.safe_load(PROFILE.read_bytes())
        jobs = profile.get("jobs", "unlimited")
        return int(profile.get("retries", 0)), None if jobs == "unlimited" else int(jobs)
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise UserError(f"{PROFILE} must be YAML, with whole numbers of retries and jobs") from None


@dataclass(frozen=True)
class Core:
    """One core of this machine, and the seconds that a float32 model takes on it.

    A pass costs its matrix products and the bytes that it reads. Other operations are counted as
    the products that would take as long; those weights were fitted to runs of two models.
    """

    flops: float
    bytes_per_second: float

    def decoding_pass(self, shape: Shape) -> float:
        """The part that does not grow with the rows: dispatching, and reading the weights."""
        return 1.5e7 * shape.layers / self.flops + 4 * shape.parameters / self.bytes_per_second

    def decoded_token(self, shape: Shape, context: float) -> float:
        # Attention reads the cache at about half of the memory's speed.
        cache_bytes = 2 * 4 * shape.cached_numbers * context
        drawing = 500 * shape.vocabulary / self.flops
        return self.read_token(shape, 0) + drawing + cache_bytes / self.bytes_per_second

    def read_token(self, shape: Shape, context: float) -> float:
        """A forward pass. With the backward pass, a token takes three times as long."""
        attention = 4 * shape.layers * shape.query_width * context
        elementwise = 500 * shape.layers * shape.hidden
        return (2 * shape.parameters + attention + elementwise) / (_EFFICIENCY * self.flops)


@cache
def measure_core() -> Core:
    """In this thread's processor time, so that other work on the machine hardly matters."""

    def seconds(work: Callable[[], object]) -> float:
        start = time.thread_time()
        work()
        return max(time.thread_time() - start, 1e-9)

    # Products this small stay on the calling thread, and the array is larger than any cache.
    side, small = 64, np.ones((64, 64, 64), np.float32)
    product, large = np.empty_like(small), np.ones(2**25, np.float32)
    multiplying = min(seconds(lambda: np.matmul(small, small, out=product)) for _ in range(40))
    reading = min(seconds(large.max) for _ in range(4))
    return Core(2 * side * small.size / multiplying, large.nbytes / reading)


@dataclass(frozen=True)
class Pace:
    response_tokens: float
    length_origin: str
    speed: float | None
    """Tokens generated in a second of one GPU or core, with grading and updates counted in."""
    origin: str
    by_method: dict[str, float] = field(default_factory=dict)

    @property
    def is_measured(self) -> bool:
        return bool(self.by_method)


@dataclass(frozen=True)
class _Run:
    method: str
    tokens: int
    device_seconds: float
    responses: int
    response_tokens: float


def find_pace(study: Study, plan: Plan, shape: Shape | None, machine: Machine) -> Pace:
    own = [folder for folder, job in plan.jobs.items() if job.kind == "train"]
    if finished := [run for run in own if _is_comparable(run, study, machine)]:
        return _measured(finished, 1, f"measured on {len(finished)} of this study's runs")

    if shape and (pilots := list(_pilots(study, plan, shape, machine))):
        name, finished, scale = min(pilots, key=lambda pilot: abs(log(pilot[2])))
        scaled = "" if scale == 1 else f", times {scale:.2f} for the model's size"
        return _measured(finished, scale, f"measured on {len(finished)} of {name}'s runs{scaled}")

    per_billion, most = _ASSUMED_SPEED[study.generation.engine]
    speed = min(most, per_billion * 1e9 / shape.parameters) if shape and machine.has_gpu else None
    origin = "assumed, since no run of this study or of one like it has finished"
    if plan.probe and plan.probe.manifest.exists():
        found = read_document(plan.probe.folder / "probe.json")
        return Pace(found["tokens"] / found["responses"], "measured by the probe", speed, origin)
    return Pace(_assumed_length(study.generation.max_tokens), origin, speed, origin)


def _assumed_length(max_tokens: int) -> float:
    """A quarter of a generous cap. A tight one shortens few responses, so they fill more of it."""
    return min(0.75 * max_tokens, max(_SHORT_SOLUTION, max_tokens / 4))


def _pilots(
    study: Study, plan: Plan, shape: Shape, machine: Machine
) -> Iterator[tuple[str, list[Path], float]]:
    """The studies beside this one that trained on the same source, with their relative sizes."""
    for root in sorted(plan.root.parent.glob("*")):
        # Another study's files may be damaged, or of a later release.
        with suppress(UserError, OSError):
            runs = sorted(root.glob("runs/*/*"))
            runs = [run for run in runs if _is_comparable(run, study, machine)]
            if not runs:
                continue
            inputs = read_document(runs[0] / MANIFEST)["inputs"]
            model, data = (
                root / "versions" / kind / inputs[kind]["identity"] for kind in ("model", "data")
            )
            other = shape_of(read_json(model / "model/config.json"))
            source = read_document(data / "summary.json")["source"]
            if other and source == study.data.train.source:
                scale = other.parameters / shape.parameters
                if max(scale, 1 / scale) <= _MOST_SIZE_RATIO:
                    yield root.name, runs, scale


def _is_comparable(run: Path, study: Study, machine: Machine) -> bool:
    if not (run / MANIFEST).exists():
        return False
    manifest = read_document(run / MANIFEST)
    is_same_device = bool(manifest["hardware"]["gpus"]) == machine.has_gpu
    settings = manifest["settings"]
    # Tools may take most of a run's time.
    tools = [settings.get("environment", {}).get(key) or None for key in ("tools", "factory")]
    has_same_tools = tools == [study.environment.tools or None, study.environment.factory]
    return is_same_device and has_same_tools and settings["generation"] == asdict(study.generation)


def _measured(folders: Sequence[Path], scale: float, origin: str) -> Pace:
    def speed(runs: Sequence[_Run]) -> float:
        return scale * sum(run.tokens for run in runs) / sum(run.device_seconds for run in runs)

    runs = [_read_run(folder) for folder in folders]
    by_method = {
        method: speed([run for run in runs if run.method == method])
        for method in {run.method for run in runs}
    }
    length = sum(run.response_tokens for run in runs) / max(1, sum(run.responses for run in runs))
    return Pace(max(1.0, length), origin, speed(runs), origin, by_method)


def _read_run(folder: Path) -> _Run:
    manifest = read_document(folder / MANIFEST)
    compute = manifest["settings"]["compute"]
    devices = compute["ranks"] * (1 if manifest["hardware"]["gpus"] else compute["threads"])
    heads = read_document(folder / "checkpoints.json")["pretraining"]
    steps = read_table(folder / "steps.parquet").to_dicts()
    return _Run(
        method=manifest["settings"]["method"],
        tokens=steps[-1]["generated_tokens"] - heads["generated_tokens"],
        device_seconds=(steps[-1]["seconds"] - heads["seconds"]) * devices,
        responses=sum(row["finished"] for row in steps),
        response_tokens=sum(row["finished"] * (row["response_tokens"] or 0) for row in steps),
    )

"""What the preflight asks of each node, and what it notes of each stage."""

import logging
import os
import re
import resource
import shutil
import socket
import subprocess
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pair.core.storage.disk import free_bytes, shown
from pair.errors import DamagedFile, UserError, first_line, require
from pair.study.jobs.job import Job
from pair.tasks.code.sandbox import require_sandbox
from pair.tasks.store import problem_kinds

log = logging.getLogger(__name__)

GIB = 2**30
# Disk per byte of bfloat16 weights: two checkpoints with float32 weights and Adam's moments, and
# four snapshots.
DISK_PER_WEIGHT_BYTE = 16
DRIVER_FILE = Path("/proc/driver/nvidia/version")
# By the major version of the CUDA that torch was built for.
OLDEST_DRIVER = {"12": 525, "13": 580}


def check_node(job: Job, uses_vllm: bool) -> None:
    """Each rank checks its own GPU, and a node's first rank checks what they share."""
    on_gpu = job.compute.device == "cuda"
    place = int(os.environ.get("LOCAL_RANK", 0))
    if on_gpu:
        _check_gpu(place, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if on_gpu and uses_vllm:
        check_compiler()
    weight_bytes = _check_model(job.inputs["model"] / "model")
    if place == 0:
        problem_sets = [folder for folder in job.inputs.values() if folder.parent.name == "data"]
        if any("code" in problem_kinds(folder) for folder in problem_sets):
            require_sandbox()
        _check_disk(job.folder, DISK_PER_WEIGHT_BYTE * weight_bytes)


def check_compiler() -> None:
    """Triton builds its launchers as it runs. This looks for the same compiler and headers."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None or not shutil.which(compiler):
        raise UserError(
            f"there is no C compiler ({compiler or 'gcc or clang'}), which vLLM needs for Triton: "
            "install gcc or load its module, or set CC to a compiler's path"
        )
    headers = Path(sysconfig.get_path("include", "posix_prefix"))
    require(
        (headers / "Python.h").is_file(),
        f"Python's headers are missing from {headers}, and vLLM needs them for Triton: "
        "install python3-dev, or use the conda environment",
    )
    command = [compiler, "-fsyntax-only", f"-I{headers}", "-x", "c", "-"]
    tried = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True)
    causes = [line for line in tried.stderr.splitlines() if "error" in line] or ["it gave no cause"]
    require(
        tried.returncode == 0,
        f"{compiler} cannot compile Python's headers, as Triton must: {causes[0]}",
    )


def _check_gpu(index: int, needed: int) -> None:
    visible = torch.cuda.device_count()
    if visible < needed:
        fault = (
            f"torch {torch.__version__} sees {visible} GPUs, and the study needs {needed}: "
            "check the partition, the driver and the build of torch"
        )
    else:
        try:
            torch.ones(1, device=f"cuda:{index}").sum().item()
            return
        except RuntimeError as error:
            fault = f"GPU {index} does not work: {first_line(error)}"
    # An old driver is blamed only now, since NVIDIA's compatibility package can make it work.
    _check_driver()
    raise UserError(fault)


def _check_driver() -> None:
    cuda = torch.version.cuda or ""
    oldest = OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    found = DRIVER_FILE.exists() and re.search(r"\s(\d{3,})\.[\d.]+\s", DRIVER_FILE.read_text())
    if found:
        require(
            int(found[1]) >= oldest,
            f"the NVIDIA driver is {found[0].strip()}, and these wheels for CUDA {cuda} need "
            f"{oldest} or later: use nodes with a newer driver, or wheels for an older CUDA",
        )


def _check_model(folder: Path) -> int:
    """Returns the bytes of its weights."""
    weights = sorted(folder.glob("*.safetensors"))
    require(bool(weights), f"{folder} has no weights: delete {folder.parent} to fetch them again")
    for path in sorted({folder / "config.json", *folder.iterdir()}):
        try:
            with safe_open(path, framework="numpy") if path in weights else path.open("rb"):
                pass
        except (OSError, SafetensorError) as error:
            raise UserError(f"the model file {path} cannot be read: {error}") from error
    return sum(path.stat().st_size for path in weights)


def _check_disk(folder: Path, needed: int) -> None:
    free = free_bytes(folder)
    require(
        free >= needed,
        f"the disk of {folder} has {shown(free)} free, "
        f"and one training run needs up to {shown(needed)}",
    )


class Stages:
    """Times each stage, notes its memory, and says where a fault lay."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._device_bytes = self._capacity = 0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        log.info("%s", name)
        began, place = time.monotonic(), f"on the node {socket.gethostname()}, while {name}"
        try:
            yield
        except DamagedFile:
            raise
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{place}: the GPU ran out of memory. Add ranks, lower compute.micro_batch_tokens "
                "or compute.engine_memory, or set compute.activation_checkpointing "
                f"({first_line(error)})"
            ) from error
        self.seconds[name] = round(time.monotonic() - began, 2)
        if torch.cuda.is_initialized():
            # Ask the device, since torch's own peak counts a sleeping vLLM's memory. Torch's cache
            # still holds all that the stage allocated.
            free, self._capacity = torch.cuda.mem_get_info()
            self._device_bytes = max(self._device_bytes, self._capacity - free)

    def peaks(self) -> dict[str, Any]:
        return {
            "node": socket.gethostname(),
            "host_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "device_bytes": self._device_bytes,
            "device_capacity_bytes": self._capacity,
        }


def summary(ranks: Sequence[dict[str, Any]], asked_mb: int | None) -> str:
    by_node: Counter[str] = Counter()
    for rank in ranks:
        by_node[rank["node"]] += rank["host_bytes"]
    host = f"{max(by_node.values()) / GIB:.1f} GiB of a node's main memory"
    if asked_mb:
        host += f" ({asked_mb / 1024:.1f} GiB requested)"
    fullest = max(ranks, key=lambda rank: rank["device_bytes"])
    used, capacity = fullest["device_bytes"] / GIB, fullest["device_capacity_bytes"] / GIB
    device = f"{used:.1f} of a GPU's {capacity:.1f} GiB" if capacity else "no GPU"
    count = "1 rank" if len(ranks) == 1 else f"{len(ranks)} ranks"
    return f"The preflight passed on {count}. At its peak it used {device} and {host}."

"""What a run saves: checkpoints to resume from, and its weights at the points that are evaluated.

A checkpoint holds each rank's share of the weights and of Adam's state.
`torch.distributed.checkpoint` pickles its metadata by default, and its safetensors reader cannot
join the shares in the checkpoints that users already hold, so it could not replace `restore`.
"""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from pair.backends.training.learner import Learner
from pair.core.metered import MeteredSampler
from pair.core.storage.documents import FORMAT_VERSION, check_version, replacing
from pair.core.storage.integrity import check_safetensors
from pair.core.storage.states import as_tree, from_tree
from pair.errors import DamagedFile, UserError
from pair.methods.base import Method

FINAL = "model"


@dataclass
class Milestones:
    """The points at which the weights are kept for evaluation. They are fixed in advance."""

    fractions: Sequence[float]
    matched_steps: int | None
    reached: list[dict[str, Any]] = field(default_factory=list)

    def reach(self, sampler: MeteredSampler) -> str | None:
        """Call after each step. Returns the folder for the weights, if they are to be kept."""
        passed = {fraction for entry in self.reached for fraction in entry["fractions"]}
        due = sorted(each for each in {*self.fractions, 1.0} - passed if each <= sampler.progress)
        matched = sampler.step == self.matched_steps
        if not (due or matched):
            return None
        path = FINAL if 1.0 in due else f"snapshots/step-{sampler.step}"
        self.reached.append(
            {
                "step": sampler.step,
                "path": path,
                "fractions": due,
                "matched": matched,
                "ledger": asdict(sampler.ledger),
            }
        )
        return path


def latest(parent: Path) -> Path | None:
    return max(_finished(parent), key=lambda path: int(path.name[5:]), default=None)


@contextmanager
def saving(parent: Path, step: int, learner: Learner) -> Iterator[Path]:
    """Yield a folder for the rest of the run's state. It becomes the latest only when whole."""
    ranks, draft = learner.ranks, parent / "draft"
    if ranks.leads:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
    ranks.wait()
    # By name, since a new version of a library may list the same weights in another order.
    tensors = {
        f"{key}.{name}": _local(tensor).detach().cpu().contiguous()
        for key, weight in learner.named_weights.items()
        for name, tensor in {"weight": weight, **learner.optimizer.state.get(weight, {})}.items()
    }
    if learner.norms:
        tensors["gradient_norms"] = torch.tensor(learner.norms, dtype=torch.float64)
    with replacing(_shard(draft, ranks.rank)) as scratch:
        save_file(tensors, scratch, {"format_version": str(FORMAT_VERSION)})
    yield draft
    ranks.wait()
    if ranks.leads:
        # An attempt that died after its last save has left this very step.
        shutil.rmtree(final := parent / f"step-{step}", ignore_errors=True)
        earlier = _finished(parent)
        draft.rename(final)
        for folder in earlier:
            shutil.rmtree(folder)
    ranks.wait()


@torch.no_grad()
def restore(folder: Path, learner: Learner) -> None:
    """The number of ranks may differ from that which saved it."""
    count = len(list(folder.glob("rank-[0-9][0-9][0-9].safetensors")))
    paths = [_shard(folder, rank) for rank in range(max(1, count))]
    for path in paths:
        check_safetensors(path)
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(path, framework="pt")) for path in paths]
        check_version(int(files[0].metadata()["format_version"]), paths[0])
        stored = set(files[0].keys())
        if "gradient_norms" in stored:
            learner.norms = files[0].get_tensor("gradient_norms").tolist()

        def read(name: str, like: Any) -> Tensor:
            rows = torch.cat([file.get_tensor(name) for file in files]).to(like.device)
            if len(rows) < len(like):
                raise DamagedFile(_shard(folder, count), "is missing")
            if _local(like) is like:
                return rows
            from torch.distributed.tensor import distribute_tensor

            return distribute_tensor(rows, like.device_mesh, like.placements, src_data_rank=None)

        for key, weight in learner.named_weights.items():
            weight.copy_(read(f"{key}.weight", weight))
            if f"{key}.step" in stored:
                learner.optimizer.state[weight] = {
                    "step": files[0].get_tensor(f"{key}.step").to(weight.device, copy=True),
                    "exp_avg": read(f"{key}.exp_avg", weight),
                    "exp_avg_sq": read(f"{key}.exp_avg_sq", weight),
                }


def check_state(method: Method) -> None:
    """Stop, early in a run, if the method's state would not survive saving and loading."""
    name, state = type(method).__name__, method.state_dict()
    try:
        stored = from_tree(as_tree(state))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    if lost := set(_lost_types(state, stored, "state_dict()")):
        # Losing a type is harmless if the method rebuilds those values as it loads them.
        resumed = type(method)(method.settings, method.context)
        resumed.load_state_dict(stored)
        for place, before, after in _lost_types(state, resumed.state_dict(), "state_dict()"):
            if (place, before, after) in lost:
                raise UserError(
                    f"{name}: a checkpoint gives {place} back as a plain {after}, not as a "
                    f"{before}: build it again in load_state_dict"
                )


def _lost_types(before: Any, after: Any, place: str) -> Iterator[tuple[str, str, str]]:
    if type(before) is not type(after):
        yield place, type(before).__name__, type(after).__name__
    elif isinstance(before, dict):
        for key in before:
            if key in after:
                yield from _lost_types(before[key], after[key], f"{place}[{key!r}]")
    elif isinstance(before, list | tuple | deque):
        for index, pair in enumerate(zip(before, after, strict=False)):
            yield from _lost_types(pair[0], pair[1], f"{place}[{index}]")
    elif isinstance(before, set | frozenset):
        twins = {item: item for item in after}
        for item in before:
            yield from _lost_types(item, twins.get(item, item), f"an item of {place}")


def _finished(parent: Path) -> list[Path]:
    return [path for path in parent.glob("step-*") if path.name[5:].isdecimal() and path.is_dir()]


def _shard(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank:03}.safetensors"


def _local(tensor: Any) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor

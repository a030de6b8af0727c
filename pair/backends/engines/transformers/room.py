"""How large a KV cache may be."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from pair.core.settings import CACHE_TOKENS_ON_CPU

# Paused sequences may take as much again, and so may those that are being read in.
SHARE_OF_FREE_MEMORY = 0.25
# Sampling holds about four float32 copies of a row's logits.
BYTES_PER_LOGIT = 16

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By version: the folder, the limit, the use, and the part of that use which can be reclaimed.
_CGROUP_FILES = [
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


@dataclass(frozen=True)
class Room:
    """Memory, counted in the tokens whose keys and values would fill it."""

    tokens: int
    """What a batch may hold, and what paused sequences may."""
    logits: int
    """What a row takes beside its own tokens."""
    weights: int

    @classmethod
    def of(cls, model: Any, dtype: torch.dtype, asked: int | None) -> "Room":
        """Measured now. A cache is gone before an update, so it leaves no room for one."""
        numbers = _cached_numbers(model.config.get_text_config().to_dict())
        size = numbers * (model.dtype if dtype == torch.float32 else dtype).itemsize
        weights = sum(each.numel() for each in model.parameters()) // numbers
        cards = {each.device for each in model.parameters() if each.is_cuda}
        free = min(map(free_on_card, cards)) if cards else free_main_memory()
        tokens = asked or max(1, int(SHARE_OF_FREE_MEMORY * free / size))
        if not cards:
            # With a larger cache, a pass mostly reads that cache, so more rows gain little.
            tokens = min(tokens, asked or CACHE_TOKENS_ON_CPU, max(2**30 // size, 2 * weights))
        vocabulary = model.get_output_embeddings().weight.shape[0]
        return cls(tokens, vocabulary * BYTES_PER_LOGIT // size, weights)

    def rows(self, length: int) -> int:
        """How many rows of this length fit. One always runs."""
        return max(1, self.tokens // (length + self.logits))


def free_on_card(device: torch.device) -> int:
    """With what torch keeps for reuse, except the gaps between live tensors."""
    held = torch.cuda.memory_stats(device)
    reserved, active, gaps = (
        held.get(f"{kind}_bytes.all.current", 0)
        for kind in ("reserved", "active", "inactive_split")
    )
    return torch.cuda.mem_get_info(device)[0] + reserved - active - gaps


def free_main_memory() -> int:
    """The least that the machine, a container or a scheduler's job has left."""
    groups = {Path()}
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {own, *own.parents}
    free = [psutil.virtual_memory().available]
    for group in groups:
        for version, limit, used, reclaimable in _CGROUP_FILES:
            folder = CGROUPS / version / group
            # A group with no limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                parts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(left + int(parts.get(reclaimable, 0)))
    return min(free)


def _cached_numbers(config: dict[str, Any]) -> int:
    """For each token. It is exact for plain attention, and an estimate for other kinds."""

    def first(*names: str, otherwise: int) -> int:
        found = (config.get(name) for name in names)
        return next((each for each in found if isinstance(each, int) and each), otherwise)

    hidden = first("hidden_size", "n_embd", "d_model", otherwise=4096)
    layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers", otherwise=32)
    heads = first("num_attention_heads", otherwise=1)
    width = first("head_dim", otherwise=hidden // heads)
    return 2 * layers * first("num_key_value_heads", otherwise=heads) * width

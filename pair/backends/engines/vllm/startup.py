"""Starts vLLM inside this process, on this rank's device."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from pair.errors import UserError, require

MAX_SEQUENCES = 256
MAX_TOKENS_PER_PASS = 4096
CPU_CACHE_BYTES = 2**27


def import_vllm(device: torch.device) -> Any:
    # Weights are handed over as tensors, which needs vLLM in this process.
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
    # An engine has one process, so nothing need listen on the network unless ranks span nodes.
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    if os.environ.get("WORLD_SIZE") == os.environ.get("LOCAL_WORLD_SIZE"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    try:
        import vllm
        from vllm.platforms import current_platform
    except (ImportError, OSError, RuntimeError) as error:
        raise UserError(
            f"generation.engine is vllm, but vLLM does not import ({one_line(error)}): "
            'install it with pip install ".[vllm]"'
        ) from None
    require(
        current_platform.device_type == device.type,
        f"generation.engine is vllm, but this build of vLLM cannot run on {device.type}",
    )
    return vllm


def start(
    folder: Path,
    device: torch.device,
    dtype: torch.dtype,
    context_tokens: int,
    memory_share: float,
    sleeps: bool,
) -> Any:
    vllm = import_vllm(device)
    options: dict[str, Any]
    if device.type == "cuda":
        torch.cuda.empty_cache()
        options = {
            "gpu_memory_utilization": memory_share,
            "enable_sleep_mode": sleeps,
            # It would cap torch's allocator for the whole process, even while asleep.
            "enable_extensible_kv_cache": False,
        }
    else:
        options = {
            "kv_cache_memory_bytes": CPU_CACHE_BYTES,
            "block_size": 32,
            "enforce_eager": True,
        }
    launched = distributed.is_initialized() and distributed.get_world_size() > 1
    if device.index and not launched:
        # Alone, vLLM takes the first GPU, whichever is the current one.
        options["device_ids"] = [device.index]
    try:
        with random_states_kept(device):
            return vllm.LLM(
                str(folder),
                load_format="safetensors",
                skip_tokenizer_init=True,
                generation_config="vllm",
                dtype=str(dtype).removeprefix("torch."),
                max_model_len=context_tokens,
                max_num_seqs=MAX_SEQUENCES,
                max_num_batched_tokens=min(MAX_TOKENS_PER_PASS, MAX_SEQUENCES * context_tokens),
                enable_prefix_caching=True,
                logprobs_mode="processed_logprobs",
                # None turns it on wherever vLLM supports it. Tokens past a response's end are
                # dropped.
                async_scheduling=None,
                # The external launcher joins the trainer's process group and takes LOCAL_RANK.
                distributed_executor_backend="external_launcher" if launched else "uni",
                use_tqdm_on_load=False,
                **options,
            )
    except ValueError as error:
        raise UserError(f"vLLM did not start on {folder}: {one_line(error)}") from error


@contextmanager
def random_states_kept(device: torch.device) -> Iterator[None]:
    """Preserve the global random generators, which vLLM reseeds as it starts."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())

"""The trainer's passes over a minibatch: how it is split, and its log-probabilities."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from trl.trainer.utils import pad, use_adapter

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.engines.truncation import Truncation
from pair.backends.models.attention import has_layouts, with_layouts
from pair.backends.models.borrowing import without_adapter_wrapper
from pair.backends.models.memory import restoring_forward
from pair.backends.models.policy import Policy
from pair.backends.models.products import onednn_products
from pair.backends.models.scoring import PolicyScorer
from pair.backends.training.learner import FILLER
from pair.core.engine import Engine, TokenSequence
from pair.core.metered import Scorer
from pair.core.transcripts import token_ids
from pair.methods.base import Minibatch, with_signal

_PACKS = ContextVar("packs", default=False)


def own_engine(trainer: Any, model: Any) -> Engine:
    """Our engine on whole weights, with the trainer's sampling. Call it with `model` borrowed."""
    ends = [token for token in trainer.eos_token_ids if token is not None]
    truncation = Truncation(
        trainer.top_k or None, trainer.top_p, trainer.min_p or 0.0, trainer.repetition_penalty
    )
    return TransformersEngine(
        model, ends, trainer.temperature, dtype=_precision(trainer), truncation=truncation
    )


def own_scorer(trainer: Any, model: Any) -> Scorer:
    """Our scorer on whole weights. Call it with `model` borrowed."""
    return PolicyScorer(Policy(model, trainer.temperature, dtype=_precision(trainer)))


def _precision(trainer: Any) -> torch.dtype:
    """The type of the trainer's autocast. Float32 means none."""
    with trainer.accelerator.autocast():
        device = trainer.accelerator.device.type
        is_on = torch.is_autocast_enabled(device)
        return torch.get_autocast_dtype(device) if is_on else torch.float32


@contextmanager
def packed_passes(trainer: Any, model: Any) -> Iterator[None]:
    """Inside, `logprobs` takes our pass where it can.

    The backward pass must be inside too, since it may run the layers again.
    """
    with ExitStack() as layouts:
        if _may_pack(trainer, model):
            for each in (trainer.model, trainer.ref_model):
                if each is not None:
                    layouts.enter_context(with_layouts(_layers(each)))
                    layouts.enter_context(onednn_products(each))
            layouts.callback(_PACKS.reset, _PACKS.set(has_layouts(_layers(model))))
        yield


def _may_pack(trainer: Any, model: Any) -> bool:
    """Not if the trainer, or a wrapper of the model, does something that our pass would skip."""
    plain, args = _without_ddp(model), trainer.args
    adapters = getattr(plain, "peft_config", {}).values()
    return (
        plain is trainer.model
        and trainer.accelerator.distributed_type in ("NO", "MULTI_CPU", "MULTI_GPU")
        and not (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled)
        and not any(hasattr(each, "full_tensor") for each in plain.parameters())
        and trainer.accelerator.state.dynamo_plugin.backend == "NO"
        and not (args.cast_lm_head_to_fp32 or args.neftune_noise_alpha)
        and not getattr(plain.config, "attention_dropout", 0)
        and (args.disable_dropout or not getattr(plain.config, "attn_pdrop", 0))
        and all(each.peft_type == "LORA" and not each.alora_invocation_tokens for each in adapters)
    )


def _without_ddp(model: Any) -> Any:
    return model.module if isinstance(model, DistributedDataParallel) else model


def _layers(model: Any) -> Any:
    return without_adapter_wrapper(_without_ddp(model))


def micro_batches(trainer: Any, minibatch: Minibatch) -> list[Minibatch]:
    """Split this process's share into micro-batches.

    Our pass gains from sequences that begin alike, and TRL's from those of like length.
    """
    samples = list(minibatch.samples) if trainer.beta else with_signal(minibatch)
    trainer._sampler.record_training([each.exchange for each in samples], bool(trainer.beta))
    samples.sort(key=lambda each: len(each.exchange.response))
    mine = samples[trainer._ranks.rank :: trainer._ranks.size]
    if _PACKS.get():
        mine.sort(key=lambda each: (*each.exchange.prompt, *each.exchange.response))
    parts = np.array_split(range(len(mine)), trainer.current_gradient_accumulation_steps)
    # Every process must make every backward pass, even with nothing to train on.
    return [replace(minibatch, samples=[mine[each] for each in part] or [FILLER]) for part in parts]


def logprobs(trainer: Any, model: Any, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor]:
    """Each response token's log-probability and entropy."""
    if not (_PACKS.get() and has_layouts(_layers(model))):
        return _by_trl(trainer, model, sequences)
    policy = Policy(_layers(model), trainer.temperature, dtype=_precision(trainer))
    # DDP expects a backward pass only after a call of its own.
    inner = _without_ddp(model)
    with restoring_forward([inner]):
        inner.forward = lambda _: policy.with_entropy(sequences)
        logprob_T, entropy_T = model(None).unbind(1)
    return logprob_T, entropy_T.detach()


def _by_trl(trainer: Any, model: Any, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor]:
    def padded(rows: list[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
        ids = [torch.tensor(row, device=trainer.accelerator.device) for row in rows]
        layout = {"padding_side": side, "pad_to_multiple_of": trainer.pad_to_multiple_of}
        masks = [torch.ones_like(row) for row in ids]
        return pad(ids, trainer._tokenizer.pad_token_id, **layout), pad(masks, 0, **layout)

    prompt_RT, prompt_mask_RT = padded([each.prompt for each in sequences], "left")
    response_RT, mask_RT = padded([token_ids(each.response) for each in sequences], "right")
    logprob_RT, entropy_RT, _ = trainer._get_per_token_logps_and_entropies(
        model,
        torch.cat([prompt_RT, response_RT], dim=1),
        torch.cat([prompt_mask_RT, mask_RT], dim=1),
        response_RT.shape[1],
        compute_entropy=model is not trainer.ref_model,
    )
    entropy_RT = torch.zeros_like(logprob_RT) if entropy_RT is None else entropy_RT
    written_RT = mask_RT.bool() & (padded([each.response for each in sequences], "right")[0] >= 0)
    return logprob_RT[written_RT].float(), entropy_RT[written_RT].float()


@torch.no_grad()
def reference_logprobs(trainer: Any, sequences: Sequence[TokenSequence]) -> Tensor:
    if trainer.ref_model is not None:
        return logprobs(trainer, trainer.ref_model, sequences)[0]
    model = trainer.accelerator.unwrap_model(trainer.model)
    with use_adapter(model, adapter_name="ref" if "ref" in model.peft_config else None):
        return logprobs(trainer, model, sequences)[0]

"""The trainer's passes over a minibatch: how it is split, and its log-probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from trl.trainer.utils import pad, use_adapter

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.engines.truncation import Truncation
from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer
from pair.backends.training.learner import FILLER
from pair.core.engine import Engine, TokenSequence
from pair.core.metered import Scorer
from pair.methods.base import Minibatch, Sample


def own_engine(trainer: Any, model: Any) -> Engine:
    """Our engine on whole weights, with the trainer's sampling. Call it with `model` borrowed."""
    ends = [token for token in trainer.eos_token_ids if token is not None]
    truncation = Truncation(trainer.top_k or None, trainer.top_p)
    return TransformersEngine(model, ends, trainer.temperature, truncation=truncation)


def own_scorer(trainer: Any, model: Any) -> Scorer:
    """Our scorer on whole weights. Call it with `model` borrowed."""
    return PolicyScorer(Policy(model, trainer.temperature))


def trained(trainer: Any, minibatch: Minibatch) -> list[Sample]:
    return [each for each in minibatch.samples if trainer.beta or each.advantage_T.any()]


def micro_batches(trainer: Any, minibatch: Minibatch) -> list[Minibatch]:
    """Split this process's share into micro-batches, sorted by length to reduce padding."""
    samples = trained(trainer, minibatch)
    trainer._sampler.record_training([each.exchange for each in samples], bool(trainer.beta))
    samples.sort(key=lambda each: len(each.logprob_T))
    mine = samples[trainer._ranks.rank :: trainer._ranks.size]
    parts = np.array_split(range(len(mine)), trainer.current_gradient_accumulation_steps)
    # Every process must make every backward pass, even with nothing to train on.
    return [replace(minibatch, samples=[mine[each] for each in part] or [FILLER]) for part in parts]


def logprobs(trainer: Any, model: Any, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor]:
    """Each response token's log-probability and entropy, by TRL's own forward pass."""

    def padded(rows: list[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
        ids = [torch.tensor(row, device=trainer.accelerator.device) for row in rows]
        layout = {"padding_side": side, "pad_to_multiple_of": trainer.pad_to_multiple_of}
        masks = [torch.ones_like(row) for row in ids]
        return pad(ids, trainer._tokenizer.pad_token_id, **layout), pad(masks, 0, **layout)

    prompt_RT, prompt_mask_RT = padded([each.prompt for each in sequences], "left")
    response_RT, mask_RT = padded([each.response for each in sequences], "right")
    logprob_RT, entropy_RT, _ = trainer._get_per_token_logps_and_entropies(
        model,
        torch.cat([prompt_RT, response_RT], dim=1),
        torch.cat([prompt_mask_RT, mask_RT], dim=1),
        response_RT.shape[1],
        compute_entropy=model is not trainer.ref_model,
    )
    entropy_RT = torch.zeros_like(logprob_RT) if entropy_RT is None else entropy_RT
    return logprob_RT[mask_RT.bool()].float(), entropy_RT[mask_RT.bool()].float()


@torch.no_grad()
def reference_logprobs(trainer: Any, sequences: Sequence[TokenSequence]) -> Tensor:
    if trainer.ref_model is not None:
        return logprobs(trainer, trainer.ref_model, sequences)[0]
    model = trainer.accelerator.unwrap_model(trainer.model)
    with use_adapter(model, adapter_name="ref" if "ref" in model.peft_config else None):
        return logprobs(trainer, model, sequences)[0]

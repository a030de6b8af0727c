"""vLLM, driven one step at a time. A paused rollout resumes through the prefix cache."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from pair.backends.engines.truncation import WHOLE, Truncation
from pair.backends.engines.vllm.startup import start
from pair.backends.models.attention import enable_layouts
from pair.backends.models.lm_head import backbone
from pair.backends.models.loading import pick_device, pick_dtype
from pair.backends.models.packing import Packing, common_length
from pair.backends.models.policy import computing_in
from pair.core.engine import Continuation, Ending, Request
from pair.core.keys import derive_key
from pair.core.settings import Compute, Generation
from pair.errors import require

EVALUATION_MEMORY = 0.85
# vLLM raises a lower temperature to this one, which the trainer would not know.
LOWEST_TEMPERATURE = 0.01
PASSES_IN_FLIGHT = 2

Tokens = tuple[int, ...]


class VllmEngine:
    """Samples from the whole distribution, unless it is given a `truncation`."""

    def __init__(
        self,
        folder: Path,
        end_tokens: Collection[int],
        generation: Generation,
        compute: Compute,
        longest_prompt: int,
        model: Any | None = None,
        truncation: Truncation = WHOLE,
    ) -> None:
        """With a `model` it can pause, and sleeps between steps to leave the GPU to a trainer.

        Sleep discards vLLM's weights, and it takes those of `model` when it wakes.
        """
        require(
            generation.temperature >= LOWEST_TEMPERATURE,
            f"vLLM needs a temperature of at least {LOWEST_TEMPERATURE}, "
            f"not {generation.temperature}",
        )
        config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
        wanted = longest_prompt + generation.max_tokens
        self.context_tokens = min(wanted, getattr(config, "max_position_embeddings", wanted))
        self.end_tokens = sorted(token for token in end_tokens if token < config.vocab_size)
        self.temperature = generation.temperature
        self.truncation = truncation
        self.model = model
        self.skeleton = skeleton(folder)
        device = pick_device(compute)
        dtype = pick_dtype(generation, device)
        shared = model is not None
        memory_share = compute.engine_memory if shared else EVALUATION_MEMORY
        self.llm = start(folder, device, dtype, self.context_tokens, memory_share, sleeps=shared)
        self.states = StateReader(model, dtype, compute.micro_batch_tokens) if shared else None
        self.missed_tokens = 0
        self.asleep = False
        self.release()

    @property
    def prefill_tokens(self) -> int:
        return self.missed_tokens + (self.states.tokens_read if self.states else 0)

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        for request in requests:
            require(
                len(request.sequence) + request.new_tokens <= self.context_tokens,
                f"a prompt of {len(request.prompt)} tokens and its response do not fit the "
                f"context of {self.context_tokens}: lower generation.max_tokens or "
                "data.max_prompt_tokens",
            )
            if request.pause and not self.states:
                raise ValueError("only an engine that was given a model can pause")
        results = [Continuation() for _ in requests]
        pairs = list(zip(requests, results, strict=True))
        self.generate([(request, result) for request, result in pairs if request.new_tokens])
        if self.states:
            paused = [
                (result, (*request.sequence, *result.tokens))
                for request, result in pairs
                if request.pause and result.ending is None
            ]
            states = self.states.read(sequence for _, sequence in paused)
            for result, sequence in paused:
                result.state_H = states[sequence]
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        if self.model is not None:
            self.model.load_state_dict(weights)
        if not self.asleep:
            self.push(weights)
            self.reset_cache()

    def release(self) -> None:
        if self.model is None:
            self.reset_cache()
        elif not self.asleep:
            # This empties the prefix cache too.
            self.llm.sleep(level=2)
            self.asleep = True

    def wake(self) -> None:
        if self.model is None or not self.asleep:
            return
        # The KV cache comes last, so that loading has room to work in.
        torch.cuda.empty_cache()
        self.llm.wake_up(tags=["weights"])
        self.push(self.model.state_dict())
        torch.cuda.empty_cache()
        self.llm.wake_up()
        self.asleep = False

    def push(self, weights: Mapping[str, Any]) -> None:
        """Load a full state dict.

        The logits are wrong if a tied output layer's entry is missing.
        """
        stored = as_in_checkpoint(self.skeleton, weights)
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": stored})

    def reset_cache(self) -> None:
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM could not empty its prefix cache")

    def generate(self, pairs: Sequence[tuple[Request, Continuation]]) -> None:
        if not pairs:
            return
        self.wake()
        core = self.llm.llm_engine
        running: dict[str, tuple[Request, Continuation, list[int]]] = {}
        try:
            for index, (request, result) in enumerate(pairs):
                prompt = {"type": "token", "prompt_token_ids": list(request.sequence)}
                core.add_request(str(index), prompt, self.parameters(request))
                running[str(index)] = request, result, list(request.response)
            while running:
                # The CPU sampler draws from the global generator even for seeded requests.
                with torch.random.fork_rng([]):
                    outputs = core.step()
                for output in outputs:
                    request, result, response = running[output.request_id]
                    if not result.tokens:
                        self.missed_tokens += len(request.sequence) - output.num_cached_tokens
                    self.record(output.outputs[0], request, result, response)
                    if result.ending and not output.finished:
                        core.abort_request([output.request_id])
                    if result.ending or output.finished:
                        del running[output.request_id]
        finally:
            # A stop rule may raise, and the next call must not inherit the unfinished requests.
            core.abort_request(list(running))
            # Finish any forward pass that vLLM scheduled ahead, before it takes new weights or
            # sleeps.
            with torch.random.fork_rng([]):
                for _ in range(PASSES_IN_FLIGHT):
                    core.step()

    def record(
        self, added: Any, request: Request, result: Continuation, response: list[int]
    ) -> None:
        for place, token in enumerate(added.token_ids):
            if result.ending:
                raise RuntimeError("vLLM generated past the end of a response")
            response.append(token)
            result.tokens.append(token)
            if request.wants_logprobs:
                result.logprobs.append(added.logprobs[place][token].logprob)
            if token in self.end_tokens:
                result.ending = Ending.EOS
            elif request.stop_rule:
                *_, second, top = sorted(each.logprob for each in added.logprobs[place].values())
                result.ending = request.stop_rule(response, math.exp(top), math.exp(second))

    def parameters(self, request: Request) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        watched = request.stop_rule is not None
        return SamplingParams(
            n=1,
            temperature=0.0 if self.truncation.top_k == 1 else self.temperature,
            top_p=self.truncation.top_p,
            top_k=self.truncation.top_k or 0,
            min_p=0.0,
            presence_penalty=0.0,
            frequency_penalty=0.0,
            repetition_penalty=1.0,
            # With the key alone as the seed, a suffix could reuse its prefix's random numbers.
            seed=derive_key(request.key, len(request.response)),
            min_tokens=0,
            max_tokens=request.new_tokens,
            # Stop only on our own end tokens.
            ignore_eos=True,
            stop_token_ids=list(self.end_tokens),
            # Zero returns only the sampled token's log-probability.
            logprobs=2 if watched else 0 if request.wants_logprobs else None,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA if watched else RequestOutputKind.FINAL_ONLY,
        )


class StateReader:
    """Computes prefixes' hidden states with a transformers model, since vLLM returns none."""

    def __init__(self, model: Any, dtype: torch.dtype, batch_tokens: int) -> None:
        self.model = model
        self.dtype = dtype
        self.batch_tokens = batch_tokens
        self.packs = enable_layouts(model)
        self.tokens_read = 0

    @torch.no_grad()
    def read(self, sequences: Iterable[Tokens]) -> dict[Tokens, np.ndarray]:
        """The last layer's hidden state at the last token of each sequence."""
        states: dict[Tokens, np.ndarray] = {}
        with computing_in(self.dtype, self.model.device):
            for batch in self.batches(sequences):
                state_RH = self.packed(batch) if self.packs else self.alone(*batch)
                states.update(zip(batch, state_RH.float().cpu().numpy().copy(), strict=True))
        return states

    def batches(self, sequences: Iterable[Tokens]) -> Iterator[list[Tokens]]:
        """Batches whose prefix trees fit the token budget; one that is too long goes alone."""
        batch: list[Tokens] = []
        size = 0
        for sequence in sorted(set(sequences)):
            shared = common_length(np.array(batch[-1]), np.array(sequence)) if batch else 0
            size += len(sequence) - shared
            if batch and (size > self.batch_tokens or not self.packs):
                yield batch
                batch, size = [], len(sequence)
            batch.append(sequence)
        if batch:
            yield batch

    def packed(self, batch: list[Tokens]) -> Tensor:
        packing = Packing(batch, self.model.device)
        self.tokens_read += packing.size
        return packing.hidden_states(self.model)[[int(nodes[-1]) for nodes in packing.nodes]]

    def alone(self, sequence: Tokens) -> Tensor:
        self.tokens_read += len(sequence)
        token_1T = torch.tensor([sequence], device=self.model.device)
        return backbone(self.model)(input_ids=token_1T, use_cache=False).last_hidden_state[:, -1]


def skeleton(folder: Path) -> Any:
    """The model with no weights."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def as_in_checkpoint(model: Any, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """The weights under the names that vLLM loads, which are those of a checkpoint's files.

    In memory transformers renames some of them, and stacks a layer's experts into one tensor.
    Unstacking copies them, so one layer is converted at a time.
    """
    for _, layer in groupby(weights.items(), lambda item: re.findall(r"\.\d+\.", item[0])[:1]):
        yield from revert_weight_conversion(model, dict(layer)).items()

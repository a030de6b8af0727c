"""The log-probabilities of responses under a model, with gradients."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from pair.backends.models.attention import enable_layouts
from pair.backends.models.lm_head import backbone, head_logits
from pair.backends.models.packing import Packing
from pair.backends.models.weights import whole_weights
from pair.core.engine import TokenSequence
from pair.core.transcripts import token_ids, written, written_places

# The most logits that exist at once on a CPU or a small card: 256 MB in float32.
LOGITS_PER_CHUNK = 2**26
# Each chunk casts the whole output layer, so a larger card takes larger chunks. A logit, its
# log-softmax and its gradient take 12 bytes, so a chunk fills about 5% of the card.
CARD_BYTES_PER_LOGIT = 256

Head = Callable[[Tensor], Tensor]
"""Turns hidden states into logits."""


class Policy(torch.nn.Module):
    def __init__(
        self,
        model: Any,
        temperature: float = 1.0,
        *,
        dtype: torch.dtype = torch.float32,
        micro_batch_tokens: int = 4096,
    ) -> None:
        """`dtype` is the precision of the arithmetic."""
        super().__init__()
        self.model = model
        self.temperature = temperature
        self.dtype = dtype
        self.micro_batch_tokens = micro_batch_tokens
        self.packs = enable_layouts(model)

    def forward(self, sequences: Sequence[TokenSequence]) -> Tensor:
        """One value for each token that the model wrote, with the responses end to end."""
        with computing_in(self.dtype, self.model.device):
            return self.packed(sequences) if self.packs else self.padded(sequences)

    def with_entropy(self, sequences: Sequence[TokenSequence]) -> Tensor:
        """Two columns: what `forward` gives, and the entropy there, which has no gradient."""
        with computing_in(self.dtype, self.model.device):
            return (self.packed if self.packs else self.padded)(sequences, entropy=True)

    def read(self, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor, Tensor]:
        """Before each response token: the last hidden state, the likeliest token and its chance."""
        with computing_in(self.dtype, self.model.device):
            if self.packs:
                hidden_NH, node_T = self._read_packed(sequences)
                state_TH = hidden_NH[torch.as_tensor(node_T, device=hidden_NH.device)]
                head = self.model.get_output_embeddings()
            else:
                state_TH, head = self._read_padded(sequences)
            logits = map(head, state_TH.split(self.chunk))
            best = [log_probabilities(logit_TV, self.temperature).max(-1) for logit_TV in logits]
        logprob_T, token_T = map(torch.cat, zip(*best, strict=True))
        return state_TH, token_T, logprob_T.exp()

    @property
    def chunk(self) -> int:
        """How many places get their logits at once."""
        vocabulary = self.model.config.get_text_config().vocab_size
        return max(1, logits_per_chunk(self.model.device) // vocabulary)

    def weights(self) -> dict[str, Tensor]:
        """What an engine takes. The master weights stand as they are if that needs no copy."""
        plain = not any(
            hasattr(each, "full_tensor") or not each.requires_grad for each in self.parameters()
        )
        return whole_weights(
            self.model, self.model.dtype if plain else self.dtype, self.model.device
        )

    def micro_batches(self, sequences: Sequence[TokenSequence]) -> Iterator[slice]:
        """Runs of sequences that fit the token budget; one that is too long goes alone."""
        start = tokens = longest = gathered = 0
        for index, (prompt, response) in enumerate(sequences):
            length = len(prompt) + len(response)
            if self.packs:
                # Attention still holds a shared prompt's keys and values for each response.
                gathered += length
                shares_prompt = index > start and prompt == sequences[index - 1].prompt
                tokens += len(response) if shares_prompt else length
            else:
                longest = max(longest, length)
                tokens = longest * (index - start + 1)
            if max(tokens, gathered / 2) > self.micro_batch_tokens and index > start:
                yield slice(start, index)
                start, tokens, longest, gathered = index, length, length, length
        if sequences:
            yield slice(start, len(sequences))

    def padded(self, sequences: Sequence[TokenSequence], entropy: bool = False) -> Tensor:
        hidden_TH, head = self._read_padded(sequences)
        tokens = [token for _, response in sequences for token in written(response)]
        return self.in_chunks(
            head, hidden_TH, torch.tensor(tokens, device=hidden_TH.device), entropy
        )

    def packed(self, sequences: Sequence[TokenSequence], entropy: bool = False) -> Tensor:
        device = self.model.device
        hidden_NH, node_T = self._read_packed(sequences)
        token_T = np.concatenate([written(response) for _, response in sequences])
        # Responses that agree so far ask for the same value, so each is worked out once.
        vocabulary = self.model.config.vocab_size
        edge_E, edge_T = np.unique(node_T * vocabulary + token_T, return_inverse=True)
        edges = torch.as_tensor(edge_E, device=device)
        hidden_EH, token_E = hidden_NH.index_select(0, edges // vocabulary), edges % vocabulary
        logprob_E = self.in_chunks(self.model.get_output_embeddings(), hidden_EH, token_E, entropy)
        return logprob_E.index_select(0, torch.as_tensor(edge_T, device=device))

    def in_chunks(self, head: Head, hidden_TH: Tensor, token_T: Tensor, entropy: bool) -> Tensor:
        """Each token's log-probability. The backward pass works a chunk's logits out again."""
        if len(token_T) <= self.chunk:
            return self.pick(head, hidden_TH, token_T, entropy)
        if torch.is_grad_enabled():
            head = _SummedInFloat32(head, self.model.get_output_embeddings()).logits
        chunks = zip(hidden_TH.split(self.chunk), token_T.split(self.chunk), strict=True)
        return torch.cat(
            [
                checkpoint(self.pick, head, *inputs, entropy, use_reentrant=False)
                for inputs in chunks
            ]
        )

    def pick(self, head: Head, hidden_TH: Tensor, token_T: Tensor, entropy: bool) -> Tensor:
        logprob_TV = log_probabilities(head(hidden_TH).to(token_T.device), self.temperature)
        logprob_T = logprob_TV.gather(1, token_T[:, None])[:, 0]
        if not entropy:
            return logprob_T
        entropy_T = -logprob_TV.detach().exp().mul_(logprob_TV.detach()).nansum(1)
        return torch.stack([logprob_T, entropy_T], dim=1)

    def _read_padded(self, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Head]:
        """The hidden state before each response token, and the head that takes such states."""
        rows = [torch.tensor(_inputs(each)) for each in sequences]
        # Padding follows every real token, so a causal model needs no mask.
        read_RT = pad_sequence(rows, batch_first=True).to(self.model.device)
        scored_RT = torch.zeros(read_RT.shape, dtype=torch.bool)
        for row, (prompt, response) in enumerate(sequences):
            scored_RT[row, len(prompt) - 1 + written_places(response)] = True
        outputs = backbone(self.model)(
            input_ids=read_RT, attention_mask=torch.ones_like(read_RT), use_cache=False
        )
        return outputs.last_hidden_state[scored_RT], partial(head_logits, self.model, type(outputs))

    def _read_packed(self, sequences: Sequence[TokenSequence]) -> tuple[Tensor, np.ndarray]:
        """Each node's hidden state, and the node that predicts each response token."""
        packing = Packing(list(map(_inputs, sequences)), self.model.device)
        node_T = np.concatenate(
            [
                nodes[len(prompt) - 1 + written_places(response)]
                for nodes, (prompt, response) in zip(packing.nodes, sequences, strict=True)
            ]
        )
        return packing.hidden_states(self.model), node_T


class _SummedInFloat32(torch.nn.Module):
    """A head whose calls add their gradients up in float32.

    Under sharding its layer is gathered in bfloat16, and each chunk's addition would be rounded.
    """

    def __init__(self, head: Head, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer, self.head = layer, head
        self.widened = {
            f"layer.{name}": (weight.float(), weight.dtype)
            for name, weight in layer.named_parameters()
            if weight.requires_grad and weight.dtype.itemsize < 4
        }

    def forward(self, hidden_TH: Tensor) -> Tensor:
        return self.head(hidden_TH)

    def logits(self, hidden_TH: Tensor) -> Tensor:
        weights = {name: wide.to(dtype) for name, (wide, dtype) in self.widened.items()}
        return torch.func.functional_call(self, weights, (hidden_TH,), tie_weights=False)


def _inputs(sequence: TokenSequence) -> tuple[int, ...]:
    prompt, response = sequence
    return (*prompt, *token_ids(response)[:-1])


def logits_per_chunk(device: torch.device) -> int:
    """It follows a card's size, not its free memory, so that rounding is the same in every run."""
    card = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return max(LOGITS_PER_CHUNK, card // CARD_BYTES_PER_LOGIT)


def computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    # The cache would hold a second copy of the weights, and sum their gradients in bfloat16.
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def log_probabilities(logit_TV: Tensor, temperature: float) -> Tensor:
    """The one definition of the policy, for the sampler and the trainer alike."""
    if temperature != 1:
        logit_TV = logit_TV.float() / temperature
    return logit_TV.log_softmax(-1, dtype=torch.float32)

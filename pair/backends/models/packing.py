"""Sequences packed into one row with no padding, and each shared beginning stored once.

The packed tokens are the nodes of a prefix tree, so a group's prompt is computed once, forwards and
backwards. Only attention needs whole sequences; it gathers them in blocks of similar length.

Axes: N nodes, B sequences in a block, Q their own tokens, L all their tokens.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pair.backends.models.attention import hidden_states

# A new block costs about as much as this many query-key pairs of padding.
BLOCK_OVERHEAD, BLOCK_OVERHEAD_ON_CPU = 20_000, 4_000
# A GPU's causal kernel is so much faster than its masked one that repeating queries pays.
CAUSAL_DEVICES = ("cuda",)


@dataclass(frozen=True)
class Block:
    query_BQ: Tensor
    key_BL: Tensor
    mask_B1QL: Tensor | None
    """None when the queries are the whole sequences, which the causal kernel covers."""


class Packing:
    def __init__(self, sequences: Sequence[Sequence[int]], device: torch.device) -> None:
        self.nodes: list[np.ndarray] = [np.empty(0, np.int64)] * len(sequences)
        """For each sequence, the node of each of its tokens."""
        tokens, positions, branches = [], [], []
        previous = previous_nodes = np.empty(0, np.int64)
        size = 0
        # In sorted order, a sequence shares most with the one before it.
        for row in sorted(range(len(sequences)), key=lambda row: tuple(sequences[row])):
            sequence = np.asarray(sequences[row], np.int64)
            shared = common_length(previous, sequence)
            own = len(sequence) - shared
            nodes = np.concatenate([previous_nodes[:shared], np.arange(size, size + own)])
            if own:
                tokens.append(sequence[shared:])
                positions.append(np.arange(shared, len(sequence)))
                branches.append((nodes, shared))
            self.nodes[row], previous, previous_nodes = nodes, sequence, nodes
            size += own
        self.size = size
        self.token_N = torch.as_tensor(np.concatenate(tokens), device=device)
        self.position_N = torch.as_tensor(np.concatenate(positions), device=device)
        self.blocks, self.output_N = arrange(branches, size, device)

    def hidden_states(self, model: Any) -> Tensor:
        return hidden_states(model, self.token_N[None], self.position_N[None], self)[0]

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        def gather(packed: Tensor, indices: list[Tensor]) -> list[Tensor]:
            # One selection for all blocks, since each has a backward pass over all the nodes.
            index = torch.cat([each.flatten() for each in indices])
            rows = packed[0].transpose(0, 1).to(value.dtype).index_select(0, index)
            parts = zip(rows.split([each.numel() for each in indices]), indices, strict=True)
            return [part.unflatten(0, each.shape).transpose(1, 2) for part, each in parts]

        if query.is_cuda and value.dtype == torch.float32:
            # No fused kernel shares key heads in float32, and the plain one has quadratic memory.
            repeats = query.shape[1] // key.shape[1]
            key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
        queries = gather(query, [block.query_BQ for block in self.blocks])
        keys, values = (
            gather(each, [block.key_BL for block in self.blocks]) for each in (key, value)
        )
        outputs = [
            scaled_dot_product_attention(
                query_rows,
                key_rows,
                value_rows,
                attn_mask=block.mask_B1QL,
                is_causal=block.mask_B1QL is None,
                scale=scale,
                enable_gqa=query.shape[1] != key.shape[1],
            )
            .transpose(1, 2)
            .flatten(0, 1)
            for block, query_rows, key_rows, value_rows in zip(
                self.blocks, queries, keys, values, strict=True
            )
        ]
        return torch.cat(outputs).index_select(0, self.output_N)[None]


def common_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = np.flatnonzero(first[:length] != second[:length])
    return int(differs[0]) if len(differs) else length


Branch = tuple[np.ndarray, int]
"""A sequence's nodes, and how many of them it shares with an earlier sequence."""


def similar_lengths(branches: list[Branch], overhead: int) -> Iterator[list[Branch]]:
    """Cut a list, longest first, wherever padding would cost more than a new block."""
    block: list[Branch] = []
    padding = 0
    for nodes, skipped in sorted(branches, key=lambda branch: branch[1] - len(branch[0])):
        if block:
            longest = len(block[0][0]) - block[0][1]
            padding += (longest - (len(nodes) - skipped)) * len(nodes)
            if padding > overhead:
                yield block
                block, padding = [], 0
        block.append((nodes, skipped))
    yield block


def arrange(branches: list[Branch], size: int, device: torch.device) -> tuple[list[Block], Tensor]:
    """The attention blocks, and where each node lies in their concatenated outputs."""
    causal = device.type in CAUSAL_DEVICES
    if causal:
        branches = [(nodes, 0) for nodes, _ in branches]
    blocks, output_N, offset = [], np.empty(size, np.int64), 0
    for members in similar_lengths(branches, BLOCK_OVERHEAD if causal else BLOCK_OVERHEAD_ON_CPU):
        queries = max(len(nodes) - skipped for nodes, skipped in members)
        keys = max(len(nodes) for nodes, _ in members)
        query_BQ = np.zeros((len(members), queries), np.int64)
        key_BL = np.zeros((len(members), keys), np.int64)
        for row, (nodes, skipped) in enumerate(members):
            own = nodes[skipped:]
            query_BQ[row, : len(own)], key_BL[row, : len(nodes)] = own, nodes
            output_N[own] = offset + np.arange(len(own))
            offset += queries
        mask_B1QL = None
        if not causal:
            first_B = torch.tensor([skipped for _, skipped in members])
            position_BQ = first_B[:, None] + torch.arange(queries)
            mask_B1QL = (torch.arange(keys) <= position_BQ[..., None])[:, None].to(device)
        blocks.append(
            Block(torch.tensor(query_BQ).to(device), torch.tensor(key_BL).to(device), mask_B1QL)
        )
    return blocks, torch.as_tensor(output_N, device=device)

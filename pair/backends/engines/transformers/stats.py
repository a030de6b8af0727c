"""Keeps what the decoder knows of each token in passing, so that no scorer need read it again.

Axes: R rows of a pass, N all passes' rows end to end, H the hidden size, V the vocabulary.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pair.backends.models.scoring import projected
from pair.core.engine import Request, TokenStats

# Whole hidden states wait on the device for this many passes, and are then narrowed together.
PASSES_AT_ONCE = 64


class StatsLog:
    def __init__(self) -> None:
        self.rows: list[np.ndarray] = []
        self.waiting: list[tuple[Tensor, ...]] = []
        self.columns: list[list[np.ndarray]] = []

    def add(
        self, row_R: np.ndarray, state_RH: Tensor, logprob_RV: Tensor, token_R1: Tensor
    ) -> None:
        self.rows.append(row_R)
        self.waiting.append((state_RH, *logprob_RV.max(1), token_R1))
        if len(self.waiting) == PASSES_AT_ONCE:
            self._fetch()

    def hand_over(self, requests: Sequence[Request], length_R: np.ndarray) -> None:
        if not self.rows:
            return
        if self.waiting:
            self._fetch()
        order_N, ends = np.concatenate(self.rows).argsort(kind="stable"), length_R.cumsum()[:-1]
        columns = map(np.concatenate, zip(*self.columns, strict=True))
        by_row = (np.split(column[order_N], ends) for column in columns)
        for request, *stats in zip(requests, *by_row, strict=True):
            if request.on_stats:
                request.on_stats(TokenStats(*stats))

    def _fetch(self) -> None:
        state_NH, best_N, greedy_N, token_N1 = map(torch.cat, zip(*self.waiting, strict=True))
        columns = projected(state_NH), best_N.exp(), greedy_N == token_N1[:, 0]
        self.columns.append([each.cpu().numpy() for each in columns])
        self.waiting = []

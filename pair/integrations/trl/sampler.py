"""The sampler that a method gets inside TRL, and the dataset as its prompts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import mean
from typing import Any, overload

import numpy as np

from pair.core.problems import Grade, Problem, Prompt
from pair.errors import require
from pair.integrations.rewards import RewardSampler
from pair.integrations.trl.rewards import TrlGrade
from pair.integrations.trl.tools import chat_of

Tokenise = Callable[[Mapping[str, Any]], Sequence[int]]
"""Takes a row of the dataset."""


class TrainersSampler(RewardSampler):
    """A sampler that measures progress in the trainer's steps, and follows `shuffle_dataset`."""

    def __init__(self, trainer: Any, **parts: Any) -> None:
        super().__init__(**parts)
        self._trainer = trainer

    @property
    def progress(self) -> float:
        return self._trainer.state.global_step / max(1, self._trainer.state.max_steps)

    def is_scored(self, grade: Grade) -> bool:
        return isinstance(grade, TrlGrade) and grade.is_scored

    def _settle(self) -> None:
        """A response that no function scored gets its group's mean, and so no advantage."""
        scored_by_group = [
            [each.reward for each in group.rollouts if each.grade and self.is_scored(each.grade)]
            for group in self.groups
        ]
        in_step = [reward for rewards in scored_by_group for reward in rewards]
        for group, rewards in zip(self.groups, scored_by_group, strict=True):
            for each in group.rollouts:
                if each.grade and not self.is_scored(each.grade):
                    # Exact, so that a flat group stays flat.
                    each.grade = replace(each.grade, reward=mean(rewards or in_step or [0.0]))
        super()._settle()

    def _order_in(self, epoch: int) -> np.ndarray:
        order = super()._order_in(epoch)
        return order if self._trainer.shuffle_dataset else np.sort(order)


class DatasetPrompts(Sequence[Prompt]):
    """Tokenises each prompt on first use, since a dataset may be huge. Ids are row indices."""

    def __init__(self, dataset: Any, tokenise: Tokenise) -> None:
        self._dataset = dataset
        self._tokenise = tokenise
        self._prompts: dict[int, Prompt] = {}

    def __len__(self) -> int:
        return len(self._dataset)

    @overload
    def __getitem__(self, index: int) -> Prompt: ...

    @overload
    def __getitem__(self, index: slice) -> list[Prompt]: ...

    def __getitem__(self, index: int | slice) -> Prompt | list[Prompt]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        if index not in self._prompts:
            row = self._dataset[index]
            written = row["prompt"] if "prompt" in row else chat_of(row)
            require(bool(written), f"train_dataset, row {index}: its prompt is empty")
            text = written if isinstance(written, str) else str(written[-1]["content"])
            tokens = self._tokenise(row)
            self._prompts[index] = Prompt(Problem(str(index), text, "", "text"), tuple(tokens))
        return self._prompts[index]

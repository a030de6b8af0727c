"""A run with all that it has recorded, which can be saved and resumed exactly."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pair.backends.training import checkpoints
from pair.backends.training.actor import Actor
from pair.backends.training.checkpoints import FINAL, Milestones, check_state
from pair.backends.training.loop import train
from pair.backends.training.records import StepRow, rollout_rows
from pair.core.metered import MeteredSampler
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.states import as_tree, from_tree
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.methods.base import Method


@dataclass
class Run:
    """No random state is saved, since all randomness is looked up by seed and step."""

    folder: Path
    actor: Actor
    method: Method
    sampler: MeteredSampler
    milestones: Milestones
    steps: list[StepRow] = field(default_factory=list)
    rollouts: list[dict[str, list[Any]]] = field(default_factory=list)
    """The rollout log: for each step, a dict of columns."""

    def __post_init__(self) -> None:
        self.learner = self.actor.learner()
        # Until a step or a resume, only head pretraining has spent any of the budget.
        self._start = self.sampler.progress
        self._state: dict[str, Any] = {}
        """The method's and the sampler's state after the last whole step."""
        self.saved_step = 0

    def __iter__(self) -> Iterator[StepRow]:
        for row in train(self.method, self.sampler, self.actor.engine, self.learner, self._start):
            # Check at steps 1, 2, 4 and so on: the state may gain parts later, and checking is
            # slow.
            if self.sampler.step.bit_count() == 1:
                check_state(self.method)
            rows = rollout_rows(self.sampler)
            names = dict.fromkeys(name for each in rows for name in each)
            self.steps.append(row)
            self.rollouts.append({name: [each.get(name) for each in rows] for name in names})
            self._keep_weights()
            self._snapshot_state()
            yield row
        if not self.milestones.reached:
            # The last step of the stage before has overshot this one too.
            self._keep_weights()

    def save(self, name: str = "resume") -> None:
        """Save the last whole step. The next may have begun, if it has not changed the weights."""
        step = len(self.steps)
        with checkpoints.saving(self.folder / name, step, self.learner) as draft:
            if self.actor.ranks.leads:
                state = self._state | {"milestones": self.milestones.reached, "steps": self.steps}
                write_tree(draft / "state.safetensors", state)
                write_document(draft / "rollouts.json", {"rollouts": self.rollouts})
        self.saved_step = step

    def resume(self) -> bool:
        """Carry on from the latest checkpoint, and say whether there was one."""
        folder = checkpoints.latest(self.folder / "resume")
        if folder:
            self._restore(folder)
        return bool(folder)

    def extend(self, kept: Path) -> None:
        """Carry on from the end of an earlier stage, whose folder keeps its own snapshots."""
        folder = checkpoints.latest(kept)
        if folder is None:
            raise UserError(f"{kept} is missing; add `--config rerun=deleted` to the command")
        self._restore(folder)
        self.milestones.reached = []

    def _restore(self, folder: Path) -> None:
        checkpoints.restore(folder, self.learner)
        self.actor.engine.load_weights(self.actor.policy.weights())
        state = read_tree(folder / "state.safetensors")
        self.method.load_state_dict(from_tree(state["method"]))
        self.sampler.load_state_dict(state["sampler"])
        self.milestones.reached, self.steps = state["milestones"], state["steps"]
        self.rollouts = read_document(folder / "rollouts.json")["rollouts"]
        self.saved_step = self.sampler.step
        self._snapshot_state()

    def _keep_weights(self) -> None:
        if path := self.milestones.reach(self.sampler):
            # Earlier snapshots are only evaluated, so they need only the engine's precision.
            dtype = torch.float32 if path == FINAL else self.actor.dtype
            self.actor.save(self.folder / path, dtype)

    def _snapshot_state(self) -> None:
        if self.actor.ranks.leads:
            method = as_tree(self.method.state_dict())
            self._state = {"method": method, "sampler": self.sampler.state_dict()}

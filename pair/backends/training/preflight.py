"""Tries each operation of a training run once, briefly. Every rank must make every call."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pair.backends.training.actor import Actor
from pair.backends.training.checkpoints import check_state, restore, saving
from pair.backends.training.learner import Learner
from pair.core.engine import Continuation, Ending, Engine, Request, TokenSequence
from pair.core.problems import Grade, Grader, GraderWrapper, Problem, Prompt
from pair.core.settings import Training
from pair.core.storage.states import as_tree, from_tree
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import require
from pair.methods.base import Method, Minibatch, Sample

PROMPTS = 2
SHORT_TOKENS = 16
# Small enough that the model is practically unchanged for the later checks.
LEARNING_RATE = 1e-7


class Preflight:
    def __init__(
        self, actor: Actor, prompts: Sequence[Prompt], grader: Grader, scratch: Path
    ) -> None:
        self.actor, self.prompts, self.grader, self.scratch = actor, prompts, grader, scratch
        self.longest = max(prompts, key=lambda prompt: len(prompt.tokens))
        self.short = min(SHORT_TOKENS, actor.generation.max_tokens)
        self.draws = np.random.default_rng(0)
        self.state_width = 0
        if actor.ranks.leads:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
        self.learner = actor.learner()
        self.learner.set_learning_rate(LEARNING_RATE)

    def generate(self) -> None:
        """Pause, resume and grade, and then finish a response of the longest length."""
        sampler = self.actor.sampler([self.longest], self.grader, 1, seed=0)
        sampler.max_tokens = self.short
        sampler.begin_step()
        groups = sampler.take(1)
        self.state_width = sampler.prompt_states(groups).shape[1]
        rollouts = sampler.start(groups, 4 * self.actor.ranks.size)
        sampler.extend(rollouts, self.short // 2)
        sampler.extend(rollouts)
        sampler.grade(rollouts)
        # An environment may have added to it.
        self.longest = max((each.prompt for each in rollouts), key=lambda each: len(each.tokens))
        begun = self._random_tokens(self.actor.generation.max_tokens - self.short)
        self._sample(begun)

    def update_on_longest(self) -> None:
        """Reach the peak memory of an update.

        The first update creates the optimiser's state. The second is the largest possible. It runs
        two full micro-batches on each rank, since the later one shares memory with the earlier
        one's gradient.
        """
        self._update(self._sample())
        cap = self.actor.generation.max_tokens
        room = max(cap, self.actor.compute.micro_batch_tokens - len(self.longest.tokens))
        lengths = 2 * [min(cap, room - start) for start in range(0, room, cap)]
        samples = [
            _sample_of(self.longest.tokens, self._random_tokens(length), np.zeros(length))
            for length in lengths
            for _ in range(self.actor.ranks.size)
        ]
        self._update(Minibatch(samples, sum(lengths), on_policy=False))

    def load_new_weights(self) -> None:
        """Check that the engine takes new weights.

        An update changes too little to tell new weights from old, so the logits are halved instead.
        """
        self._scale_output_layer(0.5)
        self.actor.engine.load_weights(self.actor.policy.weights())
        minibatch = self._sample()
        self.actor.engine.release()
        from_new = self._gap(minibatch)
        self._scale_output_layer(2.0)
        from_old = self._gap(minibatch)
        require(
            from_new < from_old,
            f"the engine did not take new weights: its log-probabilities are {from_new:.3g} per "
            f"token from those of the new weights, and {from_old:.3g} from those of the old",
        )
        self.actor.engine.load_weights(self.actor.policy.weights())
        # Wake the engine once more, now with the optimiser's state in memory.
        self._update(self._sample())
        self.actor.engine.load_weights(self.actor.policy.weights())
        self._sample()

    def step(self, method: Method, training: Training) -> None:
        """Run a method's step on short responses, compute its loss, and save and load its state."""
        actor = self.actor
        engine, actor.engine = actor.engine, _ShortEngine(actor.engine)
        try:
            sampler = actor.sampler(
                method.context.pool, _StandInGrader(self.grader), training.budget_tokens, seed=0
            )
        finally:
            actor.engine = engine
        sampler.begin_step()
        minibatches = method.step(sampler)
        engine.release()
        reference = self.learner.reference if training.kl_weight else None
        learner = Learner(actor.policy, training, actor.ranks, reference)
        for minibatch in minibatches[:1]:
            learner.backward(minibatch)
        learner.optimizer.zero_grad()

        check_state(method)
        path = self.scratch / "state.safetensors"
        if actor.ranks.leads:
            write_tree(path, as_tree(method.state_dict()))
            type(method)(method.settings, method.context).load_state_dict(
                from_tree(read_tree(path))
            )

    def checkpoint(self) -> None:
        """Try a checkpoint, since saving the whole model is a run's peak in main memory."""
        with saving(self.scratch, 1, self.learner):
            pass
        restore(self.scratch / "step-1", self.learner)
        self.actor.save(self.scratch / "model")

    def _sample(self, begun: tuple[int, ...] = ()) -> Minibatch:
        """Four short responses from each rank's engine."""
        keys, prompt = range(4 * self.actor.ranks.size), self.longest.tokens
        results = self.actor.engine.extend(
            [Request(key, prompt, self.short, begun) for key in keys]
        )
        samples = [_sample_of(prompt + begun, each.tokens, each.logprobs) for each in results]
        return Minibatch(samples, len(samples) * self.short)

    def _update(self, minibatch: Minibatch) -> None:
        self.actor.engine.release()
        require(
            self.learner.update(minibatch).gradient_norm is not None,
            "the gradient is not finite: try generation.precision: float32",
        )

    def _gap(self, minibatch: Minibatch) -> float:
        _, gap, _ = self.learner.backward(minibatch)
        self.learner.optimizer.zero_grad()
        assert gap is not None
        return gap

    @torch.no_grad()
    def _scale_output_layer(self, factor: float) -> None:
        self.actor.policy.model.get_output_embeddings().weight.mul_(factor)

    def _random_tokens(self, count: int) -> tuple[int, ...]:
        """Random tokens, since responses with a common prefix would share their computation."""
        return tuple(self.draws.choice(self.longest.tokens, count).tolist())


def _sample_of(prompt: tuple[int, ...], response: Sequence[int], logprobs: Any) -> Sample:
    return Sample(TokenSequence(prompt, response), np.ones(len(response)), np.array(logprobs))


@dataclass
class _ShortEngine:
    """Ends a response after a few tokens. A prefix in tokens keeps its length, for the method."""

    whole: Engine

    @property
    def prefill_tokens(self) -> int:
        return self.whole.prefill_tokens

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        shortened = [
            each
            if each.pause and not each.turns
            else replace(each, new_tokens=min(each.new_tokens, SHORT_TOKENS))
            for each in requests
        ]
        results = self.whole.extend(shortened)
        for request, result in zip(requests, results, strict=True):
            if not request.pause:
                result.ending = result.ending or Ending.EOS
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self.whole.load_weights(weights)

    def release(self) -> None:
        self.whole.release()


class _StandInGrader(GraderWrapper):
    """Marks every third response correct.

    The real grader would mark all of the shortened responses wrong, leaving nothing to learn from.
    """

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        grades = Grade(1.0, "correct", 1.0), Grade(0.0, "wrong", 0.0)
        return [grades[index % 3 > 0] for index in range(len(responses))]

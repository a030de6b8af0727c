"""A method and its sampler around a transformers model, for a training loop of your own."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from torch.nn import Dropout

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.models.borrowing import borrowed, without_adapter_wrapper
from pair.backends.models.configs import require_steady_rope
from pair.backends.models.embedding import embed, with_features
from pair.backends.models.loading import named_ends
from pair.backends.models.policy import Policy
from pair.backends.models.responses import ResponseReader
from pair.backends.models.scoring import PolicyScorer
from pair.backends.training.loss import rescored
from pair.core.engine import Engine
from pair.core.judging import Judging
from pair.core.metered import Ledger
from pair.core.problems import Problem
from pair.core.sections import build_section
from pair.core.settings import CONCURRENCY, MISMATCH_CAP, Compute, Generation, Grading
from pair.core.storage.states import as_tree, from_tree
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import require
from pair.integrations.rewards import FunctionGrader, RewardSampler, Thresholded
from pair.methods.base import Context, Minibatch, check_rewards
from pair.methods.registry import method_class
from pair.tasks.grading import make_grader
from pair.tasks.prompts import tokenise


class Collector:
    """Samples from `model` with its current weights at each step, and never modifies it."""

    def __init__(
        self,
        method: str,
        model: Any,
        tokenizer: Any,
        problems: Sequence[Problem],
        *,
        max_tokens: int,
        budget_tokens: int,
        seed: int = 0,
        reward: Callable[..., Any] | str | None = None,
        correct_at: float | None = None,
        on_error: float | None = None,
        concurrency: int = CONCURRENCY,
        temperature: float = 1.0,
        engine: str | Engine = "transformers",
        mismatch_cap: float | None = MISMATCH_CAP,
        **settings: Any,
    ) -> None:
        """`reward` is a function or `file.py:function`. Other keywords go to the method.

        `correct_at` is the least reward of a correct response. `on_error` and `concurrency` are as
        under `grading`.
        """
        sizes = {
            "max_tokens": max_tokens,
            "budget_tokens": budget_tokens,
            "temperature": temperature,
        }
        for name, size in sizes.items():
            require(size > 0, f"{name} must be above zero, not {size}")
        require(
            mismatch_cap is None or mismatch_cap >= 1,
            f"mismatch_cap must be at least 1, not {mismatch_cap}",
        )
        # The default engine computes with the model itself.
        self._mismatch_cap = None if engine == "transformers" else mismatch_cap
        require(bool(problems), "problems is empty")
        require(
            on_error is None or not callable(reward),
            "on_error needs a reward named as file.py:function; catch errors in your own function",
        )
        require(correct_at is None or reward is not None, "correct_at needs a reward")
        require(
            reward is not None or all(each.kind != "text" for each in problems),
            "a text problem has no grader here; pass a reward",
        )
        named = None if callable(reward) else reward
        grading = Grading(reward=named, on_error=on_error, concurrency=concurrency)
        prompts, kind = tokenise(problems, tokenizer), method_class(method)
        checked = build_section(kind.Settings, settings)
        if (embedder := kind.embedder(checked)) and not all(each.features for each in problems):
            prompts = with_features(prompts, embed(embedder, [each.prompt for each in problems]))
        self._model = layers = without_adapter_wrapper(model)
        longest = max(len(prompt.tokens) for prompt in prompts)
        require_steady_rope(layers.config.to_dict(), longest, max_tokens)

        def progress() -> tuple[int, float]:
            return self._sampler.step - 1, self._sampler.progress

        self._grader = (
            FunctionGrader(reward, progress, concurrency)
            if callable(reward)
            else make_grader(grading, progress)
        )
        # An engine built here shares the model's weights. One passed in is sent them at each step.
        self._hands_weights = not isinstance(engine, str)
        with borrowed(layers):
            self._method = kind(
                checked, Context(seed, max_tokens, prompts, trains_every_token=True)
            )
            self._policy = Policy(layers, temperature)
            if isinstance(engine, str):
                generation = Generation(max_tokens, temperature)
                engine = _make_engine(engine, model, tokenizer, generation, longest)
        self._engine = engine
        self._sampler: RewardSampler = RewardSampler(
            basis="pass_or_fail" if reward is not None and correct_at is None else "stated",
            remedy="pass correct_at=, the least reward of a correct response",
            needed_by=method if kind.needs_correctness(checked) else None,
            prompts=prompts,
            engine=engine,
            scorer=PolicyScorer(self._policy),
            grader=self._grader if correct_at is None else Thresholded(self._grader, correct_at),
            decode=ResponseReader(tokenizer),
            max_tokens=max_tokens,
            budget_tokens=budget_tokens,
            seed=seed,
            judging=Judging(concurrency),
        )

    @property
    def ledger(self) -> Ledger:
        return self._sampler.ledger

    def step(self) -> list[Minibatch]:
        """Sample, grade and weight one batch. Take one optimiser step for each minibatch."""
        require(not _drops_out(self._model), "call model.eval(): dropout would bias the gradient")
        with borrowed(self._model):
            if self._hands_weights:
                self._engine.load_weights(self._policy.weights())
            self._sampler.begin_step()
            minibatches = self._method.step(self._sampler)
            self._engine.release()
            if cap := self._mismatch_cap:
                minibatches = [rescored(each, self._sampler, cap) for each in minibatches]
        check_rewards(self._method, self._sampler.groups)
        return minibatches

    def state_dict(self) -> dict[str, Any]:
        """The method's state, the position in the prompt order, and the compute ledger."""
        return deepcopy(
            {"method": self._method.state_dict(), "sampler": self._sampler.state_dict()}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with borrowed(self._model):
            self._method.load_state_dict(deepcopy(state["method"]))
        self._sampler.load_state_dict(state["sampler"])

    def save(self, path: str | Path) -> None:
        """Write the state to one file, with nothing pickled."""
        write_tree(Path(path), as_tree(self.state_dict()))

    def load(self, path: str | Path) -> None:
        self.load_state_dict(from_tree(read_tree(Path(path))))

    def close(self) -> None:
        """End the grader's worker processes, and free the engine's cache."""
        self._grader.close()
        self._engine.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _make_engine(
    name: str, model: Any, tokenizer: Any, generation: Generation, longest: int
) -> Engine:
    layers = without_adapter_wrapper(model)
    ends = named_ends(tokenizer, layers.config.get_text_config(), layers.generation_config)
    if name == "transformers":
        return TransformersEngine(layers, ends, generation.temperature)
    require(name == "vllm", f"engine must be transformers, vllm or an engine, not {name!r}")
    require(layers is model, "the engine vllm needs a model without adapters")
    from pair.backends.engines.vllm.engine import VllmEngine

    compute = Compute(device=model.device.type)
    return VllmEngine(Path(model.name_or_path), ends, generation, compute, longest, model)


def _drops_out(model: Any) -> bool:
    layers = (each for each in model.modules() if isinstance(each, Dropout))
    in_attention = model.training and getattr(model.config, "attention_dropout", 0)
    return bool(in_attention) or any(each.training and each.p for each in layers)

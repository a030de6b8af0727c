"""A trainer's own reward functions as a grader, and the logs that TRL keeps of them."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import ceil, isfinite, isnan
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather, gather_object
from torch.nn import Module
from trl.chat_template_utils import parse_response
from trl.trainer.utils import get_callable_name, get_config_model_id

from pair.core.problems import Grade, Problem, Response, Status
from pair.errors import UserError, require
from pair.integrations.rewards import Basis
from pair.integrations.trl.tools import chat_of
from pair.tasks.reward import TOLERANCE


@dataclass(frozen=True)
class TrlGrade(Grade):
    prompt: Any
    completion: Any
    """The prompt and the completion are stored as the reward functions received them."""
    by_function: list[float]
    extra: dict[str, Any]
    """What the reward functions passed to `log_extra`."""
    is_judged: bool
    """Whether a function that decides correctness applied to it."""

    @property
    def is_scored(self) -> bool:
        return not all(map(isnan, self.by_function))


class TrlGrader:
    """Every process must call it with the same responses. Each grades a share of them."""

    def __init__(
        self, trainer: Any, prompts: Sequence[Any], correct_by: Any, correct_at: float | None
    ) -> None:
        self._trainer = trainer
        self._prompts = prompts
        self._weights = trainer.reward_weights.tolist()
        self._decider = None if correct_by is None else _place_of(correct_by, trainer)
        is_single = _is_single(self._weights)
        self.unit: float = max(self._weights) if is_single and correct_by is None else 1.0
        self._correct_at = self.unit if correct_at is None else correct_at
        self.basis: Basis = "pass_or_fail" if is_single else "unknown"
        if correct_by is not None or correct_at is not None:
            self.basis = "stated"

    def grade(self, problems: Sequence[Problem], responses: Sequence[Any]) -> list[Grade]:
        if not problems:
            return []
        trainer, shares = self._trainer, self._shares(problems)
        own, size = shares[trainer.accelerator.process_index], max(map(len, shares))
        # TRL gathers shares of one size, so each is filled up with repeats.
        mine = own + own[-1:] * (size - len(own))
        rewards, seen = self._rewards(
            [problems[place] for place in mine], [responses[place] for place in mine], size
        )
        grades = {
            place: self._grade(rewards[rank * size + row], *each)
            for rank, (share, shown) in enumerate(zip(shares, gather_object([seen]), strict=True))
            for row, (place, each) in enumerate(zip(share, shown, strict=False))
        }
        return [grades[place] for place in range(len(problems))]

    def _shares(self, problems: Sequence[Problem]) -> list[list[int]]:
        """Each process's places. A rollout with tools is graded where its environment is."""
        trainer = self._trainer
        size = ceil(len(problems) / trainer.accelerator.num_processes)
        owners = trainer._generation.engine.owners if trainer._own_tools else {}
        shares: list[list[int]] = [[] for _ in range(trainer.accelerator.num_processes)]
        for place, problem in enumerate(problems):
            shares[owners.get(problem.id, place // size)].append(place)
        return shares

    def _rewards(
        self, problems: Sequence[Problem], responses: Sequence[Response], size: int
    ) -> tuple[list[list[float]], list[Any]]:
        """Every process's rewards, and what the functions saw and logged in this one."""
        trainer = self._trainer
        if not problems:
            blank = torch.zeros(size, len(self._weights), device=trainer.accelerator.device)
            return gather(blank).tolist(), []
        rows = [trainer.train_dataset[int(problem.id)] for problem in problems]
        if episodes := [each.episode for each in responses if each.episode]:
            prompts = [chat_of(row, e.opening) for row, e in zip(rows, episodes, strict=True)]
            completions = copy.deepcopy([each.messages for each in episodes])
        else:
            prompts = copy.deepcopy([row["prompt"] for row in rows])
            completions = list(map(self._completion, problems, responses, prompts))
        tokens = [list(response.tokens) for response in responses]
        keys = [each.key for each in episodes]
        with trainer._own_tools.grading(trainer, keys) if episodes else nullcontext():
            rewards = trainer._calculate_rewards(rows, prompts, completions, tokens).tolist()

        logged = trainer._pending_extra_logs
        extras = [
            {name: column[row] for name, column in logged.items() if row < len(column)}
            for row in range(size)
        ]
        logged.clear()
        return rewards, list(zip(prompts, completions, extras, strict=True))

    def has_answer(self, problem: Problem, text: str) -> bool:
        """Always false, since a reward function does not say how an answer is marked."""
        return False

    def close(self) -> None:
        pass

    def _completion(self, problem: Problem, response: Response, prompt: Any) -> Any:
        tokenizer = self._trainer._tokenizer
        if isinstance(prompt, str):
            return str(response)
        if getattr(tokenizer, "response_template", None) or getattr(
            tokenizer, "response_schema", None
        ):
            prefix = list(self._prompts[int(problem.id)].tokens)
            return [parse_response(tokenizer, list(response.tokens), prefix=prefix, tools=[])]
        return [{"role": "assistant", "content": str(response)}]

    def _grade(
        self, values: list[float], prompt: Any, completion: Any, extra: dict[str, Any]
    ) -> Grade:
        # TRL turns a function's None into NaN, which stands for "does not apply".
        terms = zip(self._weights, values, strict=True)
        # Round to float32, like TRL's weights. At higher precision its 0.8 + 0.2 exceeds 1.
        total = float(np.float32(sum(weight * each for weight, each in terms if not isnan(each))))
        require(isfinite(total), f"the reward functions gave {values}; a reward must be finite")
        deciding = total if self._decider is None else values[self._decider]
        status: Status = "correct" if deciding >= self._correct_at - TOLERANCE else "wrong"
        is_scaled = self._decider is None and self._correct_at > 0
        credit = min(max(total / self._correct_at if is_scaled else total, 0.0), 1.0)
        is_judged = not (isnan(deciding) or all(map(isnan, values)))
        return TrlGrade(total, status, credit, prompt, completion, values, extra, is_judged)


def doubts_about_correctness(passed: Mapping[str, Any], needed_by: str | None) -> list[str]:
    """From the trainer's arguments alone. `needed_by` names a method that reads correctness."""
    functions = passed.get("reward_funcs") or []
    functions = functions if isinstance(functions, list) else [functions]
    names = [_name_of(each) for each in functions]
    if passed.get("environment_factory"):
        # Its own reward may be one more, so the trainer checks these once TRL has added that.
        return []
    if (decider := passed.get("correct_by")) is not None:
        return _doubts_about(decider, functions, names)
    weights = getattr(passed.get("args"), "reward_weights", None) or [1.0] * len(functions)
    if needed_by is None or passed.get("correct_at") is not None or _is_single(weights):
        return []
    return [
        f"the method {needed_by} needs to know which responses are correct, and the rewards do "
        f"not say; {remedy(names)}"
    ]


def remedy(names: Sequence[str]) -> str:
    return (
        f"name the reward function that decides with correct_by= (one of {', '.join(names)}), "
        "and with correct_at= the least that it gives a correct response"
    )


def _is_single(weights: Sequence[float]) -> bool:
    counted = [weight for weight in weights if weight]
    return len(counted) == 1 and counted[0] > 0


def _name_of(function: Any) -> str:
    """The name that TRL will log it under. It may be a reward model, or the name of one."""
    if isinstance(function, Module):
        function = get_config_model_id(function.config)
    return function.split("/")[-1] if isinstance(function, str) else get_callable_name(function)


def _doubts_about(decider: Any, functions: Sequence[Any], names: Sequence[str]) -> list[str]:
    if sum(decider in each for each in zip(functions, names, strict=True)) == 1:
        return []
    return [
        f"correct_by must be exactly one of the reward functions, which are {', '.join(names)}, "
        f"not {getattr(decider, '__name__', decider)!r}"
    ]


def _place_of(decider: Any, trainer: Any) -> int:
    functions, names = trainer.reward_funcs, trainer.reward_func_names
    # TRL has loaded a reward model that was given by its path, so only its name is left.
    wanted = _name_of(decider) if isinstance(decider, str) else decider
    for doubt in _doubts_about(wanted, functions, names):
        raise UserError(doubt)
    return [wanted in each for each in zip(functions, names, strict=True)].index(True)

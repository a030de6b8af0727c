"""A trainer's own reward functions as a grader, and the logs that TRL keeps of them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, isfinite, isnan
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from torch.nn import Module
from trl.chat_template_utils import parse_response
from trl.trainer.utils import get_callable_name, get_config_model_id

from pair.core.problems import Grade, Problem, Response, Status
from pair.errors import require
from pair.integrations.rewards import Basis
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
        trainer, count = self._trainer, len(problems)
        # TRL gathers shares of one size, so the last share is filled up with repeats.
        size = ceil(count / trainer.accelerator.num_processes)
        start = trainer.accelerator.process_index * size
        mine = [min(place, count - 1) for place in range(start, start + size)]
        rows = [trainer.train_dataset[int(problems[place].id)] for place in mine]
        prompts = copy.deepcopy([row["prompt"] for row in rows])
        completions = [
            self._completion(problems[place], responses[place], prompt)
            for place, prompt in zip(mine, prompts, strict=True)
        ]
        tokens = [list(responses[place].tokens) for place in mine]
        rewards = trainer._calculate_rewards(rows, prompts, completions, tokens)[:count].tolist()

        logged = trainer._pending_extra_logs
        extras = [
            {name: column[row] for name, column in logged.items() if row < len(column)}
            for row in range(size)
        ]
        logged.clear()
        seen = gather_object(list(zip(prompts, completions, extras, strict=True)))[:count]
        return [self._grade(values, *each) for values, each in zip(rewards, seen, strict=True)]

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
    named = zip(trainer.reward_funcs, trainer.reward_func_names, strict=True)
    # TRL has loaded a reward model that was given by its path, so only its name is left.
    wanted = _name_of(decider) if isinstance(decider, str) else decider
    return next(place for place, each in enumerate(named) if wanted in each)

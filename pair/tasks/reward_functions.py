"""Calls a user's reward function with the arguments that its own trainer would pass.

Its signature tells whether it was written for PAIR, for TRL or for verl. Workers import this
module, so it must stay quick to import.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import Parameter, Signature, isawaitable, signature
from itertools import groupby
from math import isfinite
from types import SimpleNamespace
from typing import Any, Literal, SupportsFloat

from pair.core import usercode
from pair.core.problems import Episode, Problem, Response
from pair.errors import UserError, require

Style = Literal["pair", "trl", "verl"]
TrlPrompt = str | list[Mapping[str, Any]]

TRL_BATCH = ("prompts", "completions", "completion_ids")
TRL_ARGUMENTS = (*TRL_BATCH, "trainer_state", "log_extra", "log_metric", "environments")
VERL_ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")
_NAMED = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)

Verdict = tuple[float | None, bool | None]
"""A reward, or None if it does not apply, and whether the function itself calls it correct."""


@dataclass(frozen=True)
class RewardSignature:
    style: Style
    keywords: frozenset[str] | None = None
    """The keyword arguments that it takes. None if it takes any."""
    columns: tuple[str, ...] = ()
    """The columns that it cannot be called without."""
    needs_environments: bool = False

    def check(self, responses: Sequence[str], reference: str) -> None:
        if self.needs_environments:
            episodes_of(responses, f"{reference}, which takes `environments`,")


class EnvironmentCopy(SimpleNamespace):
    """Stands for a rollout's environment, which lives in another process."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the environment has no {name!r} here. Only its small public attributes are copied "
            f"for a reward, and those are {list(vars(self))}; use its get_reward to read more"
        )


def episodes_of(responses: Sequence[str], who: str) -> list[Episode]:
    episodes = [each.episode for each in responses if isinstance(each, Response) and each.episode]
    require(
        len(episodes) == len(responses),
        f"{who} needs an environment, and these responses had none; set environment.factory in "
        "a study, or choose another reward",
    )
    return episodes


def signature_of(reference: str) -> RewardSignature:
    return signature_of_function(usercode.load(reference), reference)


def signature_of_function(function: Any, reference: str) -> RewardSignature:
    """`reference` is what an error calls it."""
    require(callable(function), f"{reference} is not a function")
    try:
        declared = signature(function)
    except ValueError:
        # Some compiled functions declare nothing.
        return RewardSignature("pair")
    parameters = declared.parameters.values()
    names = [each.name for each in parameters if each.kind in _NAMED]
    required = [name for name in names if declared.parameters[name].default is Parameter.empty]
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters)
    keywords = None if takes_any else frozenset(names)
    takes_two = _accepts(declared, "problem", "response")

    if takes_two and names[:1] == ["problem"] and not (takes_any and "completions" in names):
        return RewardSignature("pair")
    if not {*TRL_BATCH} & {*names}:
        is_verl = "solution_str" in names or (
            takes_any and not takes_two and reference.endswith(":compute_score")
        )
        if is_verl and _accepts(declared, **{n: None for n in names if n in VERL_ARGUMENTS}):
            return RewardSignature("verl", keywords)
        if takes_two and not is_verl:
            return RewardSignature("pair")
    is_trl = {*TRL_BATCH} & {*names} or (takes_any and not required)
    if is_trl and _accepts(declared, **dict.fromkeys(required)):
        columns = tuple(name for name in required if name not in TRL_ARGUMENTS)
        return RewardSignature("trl", keywords, columns, "environments" in required)
    raise UserError(
        f"{reference} takes ({', '.join(names)}); a reward takes (problem, response), TRL's "
        f"(completions, **kwargs) with columns by name, or verl's ({', '.join(VERL_ARGUMENTS)})"
    )


def _accepts(declared: Signature, /, *arguments: object, **keywords: object) -> bool:
    try:
        declared.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def as_row(problem: Problem, response: str) -> list[Any]:
    """In a form that JSON carries to a worker."""
    known = response if isinstance(response, Response) else Response(response)
    values = {each.name: getattr(problem, each.name) for each in fields(Problem)}
    episode = known.episode and vars(known.episode)
    return [values, response, list(map(int, known.tokens)), known.after_thought, episode]


def trainer_state(steps: int, spent: float) -> dict[str, int]:
    # The budget is in tokens, so the number of steps is an estimate from the pace so far.
    return {"global_step": steps, "max_steps": round(steps / spent) if steps and spent else 1}


def prepare(references: list[str], sources: dict[str, str]) -> Callable[..., list[Verdict]]:
    usercode.pin(sources)
    functions = {each: (usercode.load(each), signature_of(each)) for each in references}
    # One loop for all calls, since an async client is bound to the loop that first uses it.
    loop = asyncio.new_event_loop()

    def score(
        reference: str, rows: list[list[Any]], chat: bool | None, state: dict[str, int]
    ) -> list[Verdict]:
        pairs = [
            (Problem(**problem), Response.of(text, tokens, thought, episode and Episode(**episode)))
            for problem, text, tokens, thought, episode in rows
        ]
        function, signature = functions[reference]
        result = call_reward(function, signature, pairs, chat, state)
        result = loop.run_until_complete(result) if isawaitable(result) else result
        return verdicts_of(signature, result)

    return score


def call_reward(
    function: Callable[..., Any],
    signature: RewardSignature,
    pairs: Sequence[tuple[Problem, Response]],
    chat: bool | None,
    state: dict[str, int],
) -> Any:
    """One call, whose result may be awaitable. Only a TRL-style reward takes several pairs."""
    if signature.style == "pair":
        return function(*pairs[0])
    if signature.style == "trl":
        offered = _trl_arguments(pairs, signature, chat, state)
    else:
        offered = _verl_arguments(*pairs[0])
    taken = offered.keys() if signature.keywords is None else signature.keywords
    return function(**{key: offered[key] for key in offered if key in taken})


def verdicts_of(signature: RewardSignature, result: Any) -> list[Verdict]:
    if signature.style != "trl":
        return [_verdict_of(result)]
    if isinstance(result, str | Mapping) or not isinstance(result, Iterable):
        raise TypeError(f"it returned {result!r:.100}, and not a list of rewards")
    return list(map(_verdict_of, result))


def _trl_arguments(
    pairs: Sequence[tuple[Problem, Response]],
    signature: RewardSignature,
    chat: bool | None,
    state: dict[str, int],
) -> dict[str, Any]:
    problems = [problem for problem, _ in pairs]
    names = dict.fromkeys([*signature.columns, *(key for each in problems for key in each.columns)])
    columns = {
        name: [problem.columns.get(name) for problem in problems]
        for name in names
        if name not in ("prompt", "completion") or name in signature.columns
    }
    prompts = [_trl_prompt(problem, response.episode, chat) for problem, response in pairs]
    episodes = [response.episode for _, response in pairs if response.episode]
    if episodes:
        columns["environments"] = [EnvironmentCopy(**each.attributes) for each in episodes]
    return columns | {
        "prompts": prompts,
        "completions": [
            str(response) if isinstance(prompt, str) else _messages(response)
            for prompt, (_, response) in zip(prompts, pairs, strict=True)
        ],
        "completion_ids": [list(response.tokens) for _, response in pairs],
        "trainer_state": SimpleNamespace(**state),
        "log_extra": _discard,
        "log_metric": _discard,
    }


def _messages(response: Response) -> list[dict[str, Any]]:
    if response.episode:
        return response.episode.messages
    return [{"role": "assistant", "content": str(response)}]


def _verl_arguments(problem: Problem, response: Response) -> dict[str, Any]:
    columns = problem.columns
    model, extra = columns.get("reward_model"), columns.get("extra_info")
    holder = model if isinstance(model, Mapping) else columns
    rollout_facts: dict[str, Any] = {"num_turns": None, "rollout_reward_scores": {}}
    if not isinstance(extra, str):
        extra = rollout_facts | (extra or {})
        if response.episode:
            # verl counts the prompt, each turn of the model, and each round of results.
            turns = groupby(message["role"] for message in response.episode.messages)
            extra["num_turns"] = 1 + len(list(turns))
    return {
        "data_source": columns.get("data_source", ""),
        "solution_str": str(response),
        "ground_truth": holder.get("ground_truth", problem.gold),
        "extra_info": extra,
    }


def _verdict_of(result: Any) -> Verdict:
    correct = None
    if isinstance(result, Mapping):
        correct = None if result.get("acc") is None else _finite(result["acc"]) >= 1
        result = result["score"]
    return None if result is None else _finite(result), correct


def _finite(result: Any) -> float:
    if not (isinstance(result, SupportsFloat) and isfinite(result)):
        raise ValueError(f"it returned {result!r:.100}, and not a finite number")
    return float(result)


def _trl_prompt(problem: Problem, episode: Episode | None, chat: bool | None) -> TrlPrompt:
    """With tools it is a chat, which ends with what the environment's `reset` gave."""
    if episode is None:
        return _written_prompt(problem, chat)
    prompt = _written_prompt(problem, chat is not False)
    if isinstance(prompt, str):
        return prompt + episode.opening
    if not episode.opening:
        return prompt
    *earlier, last = prompt
    content = last["content"]
    added = (
        episode.opening if isinstance(content, str) else [{"type": "text", "text": episode.opening}]
    )
    return [*earlier, {**last, "content": content + added}]


def _written_prompt(problem: Problem, chat: bool | None) -> TrlPrompt:
    cells = {name.lower(): cell for name, cell in problem.columns.items()}
    written = cells.get("prompt")
    if _is_chat(written) and chat is not False:
        return list(written or ())
    if chat is None:
        # A chat beside a prompt that is text is something else, such as a reference solution.
        held = problem.prompt not in cells.values() and any(map(_is_chat, cells.values()))
        chat = (
            held or bool(problem.turns or problem.prefill) or (bool(problem.system) and not cells)
        )
    if not chat:
        return problem.prompt
    system = [{"role": "system", "content": problem.system}] if problem.system else []
    begun = [{"role": "assistant", "content": problem.prefill}] if problem.prefill else []
    return [*system, *problem.turns, {"role": "user", "content": problem.prompt}, *begun]


def _is_chat(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, Mapping) and "role" in first


def _discard(*arguments: Any, **keywords: Any) -> None:
    pass

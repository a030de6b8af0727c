"""A trainer's `tools` and `environment_factory`, as the environment of our engine."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

from pair.core.problems import Problem
from pair.core.settings import EnvironmentSettings
from pair.errors import require
from pair.tasks.tools.chat import Message, ToolChat
from pair.tasks.tools.environment import ToolEnvironment
from pair.tasks.tools.threads import needing_no_thread
from pair.tasks.tools.toolset import Toolset


class TrainersTools:
    def __init__(self, trainer: Any, settings: EnvironmentSettings) -> None:
        factories = trainer.environment_factories or {}
        toolset = Toolset(
            trainer._standalone_tools,
            factories.get(None) or factories or None,
            {name: type(trainer._environment_pool[name][0]) for name in factories},
        )
        self._dataset, self._toolset = trainer.train_dataset, toolset
        self._options = {"chat_template": trainer.chat_template, **trainer.chat_template_kwargs}
        self._chat = ToolChat(deepcopy(trainer._tokenizer), trainer.eos_token_ids, self._options)
        if toolset.has_tools:
            self._chat.check_template()
        self._context = _context_length(trainer) - trainer.max_completion_length
        settings.max_turns = trainer.max_tool_calling_iterations
        self.environment = ToolEnvironment(
            toolset,
            self._chat,
            settings,
            self._row,
            lambda problem, text: self.tokens(self._row(problem), text),
            key_prefix="tool_",
            scores=False,
            loop=getattr(trainer, "async_loop", None),
        )

    def tokens(self, row: Mapping[str, Any], added: str = "") -> tuple[int, ...]:
        """A row's prompt with the tools' schemas, and with what `reset` added."""
        with self._chat.lock:
            tokens = self._chat.tokenizer.apply_chat_template(
                chat_of(row, added),
                tools=self._toolset.schemas(self._toolset.name_for(row)) or None,
                add_generation_prompt=True,
                return_dict=False,
                **self._options,
            )
        require(
            len(tokens) <= self._context,
            f"a prompt of {len(tokens)} tokens and max_completion_length do not fit the model's "
            "context; lower max_completion_length",
        )
        return tuple(tokens)

    @contextmanager
    def grading(self, trainer: Any, keys: Sequence[int]) -> Iterator[None]:
        """Inside, TRL's reward functions get these rollouts' instances.

        Those that it made of `get_reward` ask each instance once, on the thread that built it.
        """
        environment, functions = self.environment, trainer.reward_funcs
        if self._toolset.factories:
            trainer.environments = [environment.dialogues[key].instance for key in keys]
        kinds = [type(pool[0]) for pool in getattr(trainer, "_environment_pool", {}).values()]
        kinds = [each for each in dict.fromkeys(kinds) if hasattr(each, "get_reward")]

        def get_reward(kind: type, environments: list[Any], **_: Any) -> list[float | None]:
            pairs = zip(keys, environments, strict=True)
            found = environment.rewards({key: None for key, each in pairs if type(each) is kind})
            return list(map(found.get, keys))

        own = functions[: len(functions) - len(kinds)]
        trainer.reward_funcs = [*own, *(partial(get_reward, kind) for kind in kinds)]
        try:
            with needing_no_thread("a reward function", "tool_"):
                yield
        finally:
            trainer.reward_funcs = functions

    def _row(self, problem: Problem) -> Mapping[str, Any]:
        return self._dataset[int(problem.id)]


def chat_of(row: Mapping[str, Any], added: str = "") -> list[Message]:
    """An environment may supply the whole prompt."""
    chat = row.get("prompt", [{"role": "user", "content": ""}])
    require(not isinstance(chat, str), "with tools, each prompt must be a list of chat messages")
    *earlier, last = deepcopy(chat)
    if added:
        is_text = isinstance(last["content"], str)
        last["content"] += added if is_text else [{"type": "text", "text": added}]
    return [*earlier, last]


def _context_length(trainer: Any) -> int:
    config = trainer.model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or sys.maxsize

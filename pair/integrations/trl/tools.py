"""A trainer's `tools` and `environment_factory`, as the environment of our engine."""

import sys
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pair.core.problems import Problem
from pair.core.settings import EnvironmentSettings
from pair.errors import require
from pair.tasks.tools.chat import Message, ToolChat
from pair.tasks.tools.environment import ToolEnvironment
from pair.tasks.tools.toolset import Toolset


class TrainersTools:
    def __init__(self, trainer: Any, toolset: Toolset, settings: EnvironmentSettings) -> None:
        self._dataset, self._toolset = trainer.train_dataset, toolset
        self._options = {"chat_template": trainer.chat_template, **trainer.chat_template_kwargs}
        self._chat = ToolChat(deepcopy(trainer._tokenizer), trainer.eos_token_ids, self._options)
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

"""A study's tools: the prompts that offer them, and the environment that answers their calls."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

from pair.core.problems import Problem, Prompt
from pair.core.settings import EnvironmentSettings, Prompting
from pair.errors import require
from pair.tasks.prompts import chat_of, prompt_tokenizer, tokenise
from pair.tasks.tools.chat import REMEMBERED, ToolChat, prepare_for_tools
from pair.tasks.tools.environment import ToolEnvironment
from pair.tasks.tools.toolset import Row, Toolset


class ToolPrompter:
    """Building one refuses a chat template that cannot hold tools."""

    def __init__(
        self,
        model: Path,
        settings: EnvironmentSettings,
        prompting: Prompting,
        end_tokens: Collection[int] = (),
    ) -> None:
        self._settings, self._prompting = settings, prompting
        self._toolset = Toolset.named_in(settings)
        self._tokenizer = prompt_tokenizer(model)
        switch = {} if prompting.thinking is None else {"enable_thinking": prompting.thinking}
        self._chat = ToolChat(self._tokenizer, end_tokens, switch)
        if self._toolset.has_tools:
            prepare_for_tools(self._tokenizer)
            self._chat.check_template()

    def encode(self, problems: Sequence[Problem]) -> list[Prompt]:
        return self._tokenise([self._offering_tools(each) for each in problems])

    def environment(self, prompt_room: int) -> ToolEnvironment:
        """For prompts that `encode` made. `reset` may lengthen one to `prompt_room` tokens."""

        # The rollouts of a group are often given the same text.
        @lru_cache(REMEMBERED)
        def tokens_of(problem: Problem) -> tuple[int, ...]:
            return self._tokenise([problem])[0].tokens

        def extended(problem: Problem, text: str) -> tuple[int, ...]:
            whole = problem.replace(prompt=problem.prompt + text, gold="", templated=False)
            tokens = tokens_of(whole)
            require(
                len(tokens) <= prompt_room,
                f"with the text that reset returned, the prompt of problem {problem.id} has "
                f"{len(tokens)} tokens, and there is room for {prompt_room}; shorten the text, or "
                "raise data.max_prompt_tokens as far as the context less the response cap allows",
            )
            return tokens

        return ToolEnvironment(self._toolset, self._chat, self._settings, row_of, extended)

    def _tokenise(self, problems: Sequence[Problem]) -> list[Prompt]:
        return tokenise(problems, self._tokenizer, **asdict(self._prompting))

    def _offering_tools(self, problem: Problem) -> Problem:
        toolset = self._toolset
        row = row_of(problem) if toolset.factories else {}
        name = toolset.name_for(row)
        for column in toolset.required_columns(name):
            require(
                column in row,
                f"problem {problem.id} has no column {column!r}, which the environment's reset "
                f"requires as an argument; its columns are {str(list(row))[:300]}",
            )
        schemas = toolset.schemas(name)
        listed, own = _names(problem.tools), _names(schemas)
        require(
            listed in ([], own),
            f"problem {problem.id} offers the tools {str(listed)[:300]}, and the environment has "
            f"{own}; remove the file's column of tools, since the environment's are shown",
        )
        return problem.replace(tools=tuple(schemas))


def row_of(problem: Problem) -> Row:
    """What TRL would pass to `reset`, whose `prompt` is always a chat."""
    return {**problem.columns, "prompt": chat_of(problem, problem.prompt)}


def _names(schemas: Sequence[Row]) -> list[str]:
    return sorted(str(each.get("function", each).get("name")) for each in schemas)

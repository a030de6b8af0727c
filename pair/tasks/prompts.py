"""Turns problems into the token ids that a model reads."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from jinja2 import TemplateError

from pair.core.problems import Problem, Prompt
from pair.core.storage.models import reading_model
from pair.errors import UserError, first_line, require
from pair.tasks.maths.problems import with_instruction
from pair.tasks.templates import PLAIN_TURN, awaits_reply, last_turn, thought_markers, turn_starts
from pair.tasks.thoughts import Thoughts

Chat = list[dict[str, Any]]


def prompt_tokenizer(folder: Path) -> Any:
    with reading_model(folder):
        # AutoTokenizer imports torch, which takes longer than tokenising most sets.
        if (folder / "tokenizer.json").exists():
            return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        return transformers.AutoTokenizer.from_pretrained(folder)


def tokenise(
    problems: Sequence[Problem],
    tokenizer: Any,
    *,
    chat_template: bool = True,
    thinking: bool | None = None,
    instruction: str | None = None,
) -> list[Prompt]:
    """Encode each prompt once, as a user's turn if the tokenizer has a chat template.

    A prompt that holds a template already is encoded as it is.

    If the tokenizer starts texts with BOS, a prompt gets one unless its template has written it.
    """
    template = tokenizer.chat_template if chat_template else None
    require(
        thinking is None or "enable_thinking" in str(template),
        "data.thinking is set, but the model's chat template has no such switch",
    )
    switch = {} if thinking is None else {"enable_thinking": thinking}
    turn_start = turn_starts(tokenizer)[0] if template else ""
    has_prefill = template and any(problem.prefill for problem in problems)
    opened = Thoughts(thought_markers(tokenizer)).opened_last if has_prefill else None
    unchecked, texts = ["system", "turns", "tools"], []
    for problem in problems:
        if _is_templated(problem, turn_start):
            text = problem.prompt
        elif template:
            text = _rendered(tokenizer, switch, problem, _chat(problem, instruction))
            # A template that does not know a part leaves it out without a word.
            for part in [part for part in unchecked if getattr(problem, part)]:
                require(
                    _shows(text, problem, part),
                    f"problem {problem.id}: the model's chat template leaves out its {part}; set "
                    "data.chat_template to false, or model.name to another model",
                )
                unchecked.remove(part)
            # A prefill is the whole start of the reply, so it alone may open a thought.
            if problem.prefill and opened and (opening := opened(text)):
                text = text.rpartition(opening)[0]
        else:
            text = _as_plain_text(problem, _chat(problem, instruction))
        texts.append(text + problem.prefill)
    encoded = tokenizer(texts, add_special_tokens=False, truncation=False, verbose=False)
    probe = tokenizer("a", return_special_tokens_mask=True)
    bos = probe["input_ids"][:1] if probe["special_tokens_mask"][:1] == [1] else []
    return [
        Prompt(problem, tuple(tokens if tokens[:1] == bos else bos + tokens))
        for problem, tokens in zip(problems, encoded["input_ids"], strict=True)
    ]


def _is_templated(problem: Problem, turn_start: str) -> bool:
    """`turn_start` is what the model's own template writes between a question and its reply."""
    text, is_templated = problem.prompt, problem.templated
    own_start = turn_start.strip()
    if is_templated is None and re.search(r"[<\[]", own_start) and own_start in text:
        is_templated = True
    if is_templated is None and (turn := last_turn(text)):
        is_foreign = bool(turn_start) and turn.re is not PLAIN_TURN and turn[0] not in turn_start
        doubt = "holds another model's chat template" if is_foreign else "may hold a chat template"
        require(
            awaits_reply(text, turn) and not is_foreign,
            f"problem {problem.id} {doubt} ({turn[0]!r}); set templated to true to send it as it "
            "is, or to false to wrap it in the model's",
        )
        is_templated = True
    require(
        not is_templated or not (problem.turns or problem.tools or problem.system not in text),
        f"problem {problem.id} holds a chat template, which leaves no place for its system "
        "message, turns or tools; remove them, or set templated to false",
    )
    return bool(is_templated)


def _chat(problem: Problem, instruction: str | None) -> Chat:
    text = problem.prompt
    if problem.kind == "math":
        text = with_instruction(text, problem.system, instruction)
    return chat_of(problem, text)


def chat_of(problem: Problem, text: str) -> Chat:
    """The problem's messages, with `text` as the user's last."""
    system = [{"role": "system", "content": problem.system}] if problem.system else []
    return [*system, *map(dict, problem.turns), {"role": "user", "content": text}]


def _rendered(tokenizer: Any, switch: dict[str, Any], problem: Problem, chat: Chat) -> str:
    try:
        tools = list(problem.tools) or None
        return tokenizer.apply_chat_template(
            chat, tools=tools, tokenize=False, add_generation_prompt=True, **switch
        )
    except (TemplateError, TypeError) as error:
        raise UserError(
            f"problem {problem.id}: the model's chat template refuses a prompt: "
            f"{first_line(error)}; set data.chat_template to false to send it as plain text"
        ) from error


def _shows(text: str, problem: Problem, part: str) -> bool:
    """Whether the templated text includes this part of the problem.

    It compares words, since a template may trim a text, quote it, or remove a /switch.
    """
    if part == "tools":
        wanted = [str(tool.get("function", tool).get("name", "")) for tool in problem.tools]
    elif part == "turns":
        wanted = [turn["content"] for turn in problem.turns if turn["role"] == "user"]
    else:
        wanted = [problem.system]
    words = re.findall(r"(?<![/\w])[A-Za-z0-9]+", " ".join([*wanted, problem.prompt]))
    return all(word in text for word in words)


def _as_plain_text(problem: Problem, chat: Chat) -> str:
    blocks = [f"Tools: {json.dumps(list(problem.tools))}"] if problem.tools else []
    if not (problem.turns or problem.prefill):
        return "\n\n".join([*blocks, *(turn["content"] for turn in chat)])
    for turn in chat:
        calls = json.dumps(turn["tool_calls"]) if "tool_calls" in turn else ""
        blocks.append(f"{turn['role'].title()}: {turn['content']}{calls}")
    return "\n\n".join([*blocks, "Assistant: " if problem.prefill else "Assistant:"])

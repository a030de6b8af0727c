"""Gathers the text that a row gives the model, or names the setting needed to do so.

That is its question, with any context, choices, chat messages and tools.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pair.core.settings import TEMPLATE_FIELD
from pair.tasks.loading.choices import CHOICE_COLUMNS, LABEL_REQUEST, Choices
from pair.tasks.loading.rows import Number, SourceRow, column_name, plain, unpacked
from pair.tasks.maths.problems import marked_answers
from pair.tasks.templates import last_turn
from pair.tasks.thoughts import KNOWN_THOUGHTS

SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")
BEFORE_COLUMNS = (
    *("instruction", "instructions", "background", "context", "contexts", "passage", "paragraph"),
    *("article", "document", "story", "scenario", "premise", "body", "table"),
    *("documents", "passages", "paragraphs", "articles", "tables"),
)
AFTER_COLUMNS = ("input", "hint", "hints")
MEDIA_COLUMN = re.compile(
    r"(decoded_)?(image|img|picture|figure|diagram|video|audio)s?(_?\d+|_(url|path|file)s?)?"
)
NUMBERING = re.compile(
    r"(?i)\s*+(problem|question|exercise|no|[a-z])?[ #._-]*+\d[\d._]*+[a-z]?\)?\s*"
)
LAYOUT = re.compile(r"[^\w+<>*/^=-]|_")
"""Characters ignored when two texts are compared. Signs and operators change a problem."""
SHORT = 10
USE_TEMPLATE = "set prompt_template to the columns that the model should read"

Message = dict[str, Any]

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
HISTORY_COLUMNS = ("turns", "history", "chat_history")
TOOL_COLUMNS = ("tools", "functions")


@dataclass
class Statement:
    prompt: str = ""
    earlier: list[Message] = field(default_factory=list)
    tools: tuple[dict[str, Any], ...] = ()
    columns: set[str] = field(default_factory=set)
    """The columns that it was read from."""
    reply: tuple[str, str] | None = None
    """A chat's column, and the assistant's message with which it ends."""

    def parts(self) -> dict[str, Any]:
        """The fields of a `Problem`."""
        systems = (each["content"] for each in self.earlier if each["role"] == "system")
        return {
            "prompt": self.prompt,
            "system": "\n\n".join(dict.fromkeys(systems)),
            "turns": tuple(each for each in self.earlier if each["role"] != "system"),
            "tools": self.tools,
        }

    def shows(self, text: str) -> bool:
        shown = [self.prompt, *(message["content"] for message in self.earlier)]
        return any(_holds(each, text) for each in shown)


def statement_of(
    row: SourceRow, prompts: tuple[str, ...], choices: Choices | None, labelled: bool
) -> Statement:
    """The question, with the usual columns of context around it and its choices below."""
    statement = _with_setting(row, _question(row, prompts))
    before, after = (_contexts(row, each, statement) for each in (BEFORE_COLUMNS, AFTER_COLUMNS))
    if not any(_holds(text, statement.prompt) for text in before + after):
        before.append(statement.prompt)
    statement.prompt = "\n\n".join(before + after)
    if choices:
        statement.columns.update(choices.columns)
        if not choices.are_in(statement.prompt, labelled):
            statement.prompt += f"\n\n{_shown(choices, labelled)}"
    statement.prompt = "\n\n".join([statement.prompt, *_contexts(row, CHOICE_COLUMNS, statement)])
    for column in row.cells.keys() - statement.columns:
        is_unread = MEDIA_COLUMN.fullmatch(column) or column in (*TOOL_COLUMNS, *HISTORY_COLUMNS)
        if is_unread and _has_content(row.cells[column]):
            raise row.error(f"column {column!r} cannot be shown to the model; {USE_TEMPLATE}")
    return statement


def statement_for_reset(row: SourceRow, prompts: tuple[str, ...]) -> Statement:
    """As in TRL, it may be empty, and other columns may hold what the model must find out."""
    return setting_of(row, ("prompt",) if "prompt" in prompts and row.has("prompt") else prompts)


def from_template(
    row: SourceRow, template: str, choices: Choices | None, labelled: bool
) -> Statement:
    statement = Statement()

    def fill(match: re.Match[str]) -> str:
        column = column_name(match[1])
        statement.columns.add(column)
        if choices and choices.columns == (column,):
            return _shown(choices, labelled)
        if _messages_in(row, column):
            chat = _read(row, column)
            statement.earlier, statement.reply = chat.earlier, chat.reply
            return chat.prompt
        if isinstance(value := row.value(column), list | dict):
            if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
                value = [json.dumps(plain(value), ensure_ascii=False)]
            value = "\n".join(value)
        return row.as_text(value, column)

    statement.prompt = TEMPLATE_FIELD.sub(fill, template)
    return _with_setting(row, statement)


def setting_of(row: SourceRow, prompts: tuple[str, ...]) -> Statement:
    """The row's context without the question, which a code row words in its own way."""
    column = row.first(prompts)
    return _with_setting(row, _read(row, column) if column else Statement())


def prefill_of(row: SourceRow, column: str, reply: str, gold: str, form: str) -> str:
    """A chat's last reply is a start to continue, or a solution that the model must not see.

    `form` is the set's `last_reply`.
    """
    if form != "auto" or not reply.strip():
        return reply if form == "prefill" else ""
    is_thinking = bool(KNOWN_THOUGHTS.left_open(reply))
    is_finished = any(marked_answers(reply.strip())) or reply.count("```") > 1
    if (is_finished or reply.strip(" \n.$") == gold) and not is_thinking:
        return ""
    # In TRL's layout, `prompt` holds only what the model reads.
    is_begun = is_thinking or column == "prompt"
    tells = is_finished or bool(gold and re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", reply))
    if is_begun == tells:
        raise row.error(
            f"column {column!r} ends with the assistant's message {reply[:40]!r}; set last_reply "
            "to prefill if the model should continue it, or to hide if it is a solution"
        )
    return reply if is_begun else ""


def _shown(choices: Choices, labelled: bool) -> str:
    return choices.listed(labelled) + (f"\n\n{LABEL_REQUEST}" if labelled else "")


def _question(row: SourceRow, prompts: tuple[str, ...]) -> Statement:
    """Files often give the question twice: alone, and as a trainer was to send it."""
    if not any(map(row.has, prompts)):
        raise row.missing("problem", prompts, "prompt_column")
    found = {column: _read(row, column) for column in prompts if row.first([column])}
    found = {
        column: each for column, each in found.items() if not NUMBERING.fullmatch(each.prompt)
    } or found
    if not found:
        raise row.error("the problem is empty")
    (name, chosen), *others = found.items()
    for column, other in others:
        holds = _holds(other.prompt, chosen.prompt)
        if not (holds or chosen.shows(other.prompt) or other.shows(chosen.prompt)):
            raise row.error(
                f"columns {name!r} and {column!r} hold different texts; set prompt_column to "
                f"one, or prompt_template to both, as in '{{{{{name}}}}} {{{{{column}}}}}'"
            )
        adds = other.earlier or other.reply or (holds and not _holds(chosen.prompt, other.prompt))
        if adds and not chosen.earlier and not last_turn(other.prompt):
            name, chosen = column, other
    chosen.columns |= {column for column, other in found.items() if chosen.shows(other.prompt)}
    return chosen


def _read(row: SourceRow, column: str) -> Statement:
    if chat := _messages_in(row, column):
        chat, reply = _split_at_question(row, column, chat)
        last = max(index for index, each in enumerate(chat) if each["role"] == "user")
        question = chat.pop(last)["content"]
        return Statement(question, chat, columns={column}, reply=(column, reply) if reply else None)
    text = row.text(column)
    if re.match(r"""\s*\[\s*\{\s*['"](role|content|from)['"]""", text):
        raise row.error(f"column {column!r} holds a chat that is not valid JSON")
    return Statement(text, columns={column})


def _with_setting(row: SourceRow, statement: Statement) -> Statement:
    """Add the system message, the history and the tools that have columns of their own."""
    for column in filter(row.has, HISTORY_COLUMNS):
        if history := _history_of(row, column):
            if history != statement.earlier[: len(history)]:
                statement.earlier[:0] = history
            statement.columns.add(column)
    for column in reversed(SYSTEM_COLUMNS):
        if column not in statement.columns and row.first([column]):
            statement.earlier.insert(0, {"role": "system", "content": row.text(column)})
            statement.columns.add(column)
    for column in filter(row.has, TOOL_COLUMNS):
        if tools := _tools_of(row, column):
            known = [tool.get("function", tool) for tool in statement.tools]
            statement.tools += tuple(t for t in tools if t.get("function", t) not in known)
            statement.columns.add(column)
    return statement


def _contexts(row: SourceRow, columns: tuple[str, ...], statement: Statement) -> list[str]:
    texts = []
    for column in columns:
        value = row.cells.get(column)
        if column in statement.columns or not _has_content(value, numbers_count=True):
            continue
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict | bytes) for item in items):
            raise row.error(f"column {column!r} is not text; {USE_TEMPLATE}")
        statement.columns.add(column)
        parts = [row.as_text(item, column) for item in items]
        # A short text, such as a number, is in the question by chance.
        if not all(len(part) >= SHORT and statement.shows(part) for part in parts):
            texts.append("\n\n".join(parts))
    return [text for text in dict.fromkeys(texts) if text != statement.prompt]


def _has_content(value: Any, numbers_count: bool = False) -> bool:
    """A flag or a count, such as `turns: 1`, only describes the row."""
    if isinstance(value, bool | None) or value != value:
        return False
    if isinstance(value, Number | int | float):
        return numbers_count
    if isinstance(value, str):
        return value.strip().lower() not in ("", "[]", "{}", "none", "null", "nan", "n/a", "false")
    return any(value.values()) if isinstance(value, dict) else bool(value)


def _holds(text: str, part: str) -> bool:
    if len(part) < SHORT:
        return re.search(rf"(?<!\w){re.escape(part.strip())}(?!\w)", text) is not None
    squeezed = (LAYOUT.sub("", each.lower()) for each in (part, text))
    return part in text or next(squeezed) in next(squeezed)


def _messages_in(row: SourceRow, column: str) -> list[Message] | None:
    """None if the cell holds no chat."""
    value = unpacked(row.value(column))
    turns = [value] if isinstance(value, dict) else value
    if not (isinstance(turns, list) and turns and all(map(_is_message, turns))):
        return None
    return [_message(row, column, turn) for turn in turns]


def _split_at_question(
    row: SourceRow, column: str, chat: list[Message]
) -> tuple[list[Message], str]:
    """The chat up to the user's last message, and the reply to that, unless it calls tools."""
    roles = [message["role"] for message in chat]
    if "user" not in roles or roles[-1] == "tool":
        raise row.error(
            f"column {column!r} must end with a user's message, or with the reply to one; "
            "set prompt_column to read another"
        )
    end = len(roles) - roles[::-1].index("user")
    replies = [message for message in chat[end:] if message["role"] != "system"]
    reply = replies[0]["content"] if len(replies) == 1 and "tool_calls" not in replies[0] else ""
    return chat[:end] + [message for message in chat[end:] if message["role"] == "system"], reply


def _history_of(row: SourceRow, column: str) -> list[Message]:
    """Earlier turns in a column of their own, as messages or as pairs of question and reply."""
    value = unpacked(row.value(column), any_list=True)
    if not isinstance(value, list):
        return []
    if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in value):
        return [
            {"role": role, "content": row.as_text(text, column)}
            for pair in value
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    return _messages_in(row, column) or []


def _tools_of(row: SourceRow, column: str) -> tuple[dict[str, Any], ...]:
    value = unpacked(row.value(column), any_list=True)
    tools = [unpacked(tool) for tool in (value if isinstance(value, list) else [value])]
    if not all(isinstance(tool, dict) for tool in tools):
        return ()
    return tuple(_as_saved(row, tool) for tool in tools)


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and ("role" in turn or {"from", "value"} <= turn.keys())


def _message(row: SourceRow, column: str, turn: dict[str, Any]) -> Message:
    written = str(turn.get("role", turn.get("from")))
    if (role := ROLES.get(written.lower())) is None:
        raise row.error(f"column {column!r} has a message with the unknown role {written[:40]!r}")
    content = turn.get("content", turn.get("value", turn.get("parts")))
    parts = content if isinstance(content, list) else [content]
    if turn.get("images"):
        parts = [{"type": "image"}]
    rest = {key: turn[key] for key in ("name", "tool_calls", "tool_call_id") if turn.get(key)}
    text = "\n".join(_part(row, column, part) for part in parts)
    return {"role": role, "content": text} | _as_saved(row, rest)


def _part(row: SourceRow, column: str, part: Any) -> str:
    if isinstance(part, dict):
        kind = str(part.get("type") or ("text" if "text" in part else next(iter(part), "")))
        if kind not in ("text", "input_text", "output_text"):
            raise row.error(
                f"column {column!r} has a part of type {kind[:40]!r}, and a prompt can hold only "
                "text; remove such rows, or set prompt_column to a column of text"
            )
        part = part.get("text", part.get("content"))
    return row.as_text(part, column)


def _as_saved(row: SourceRow, value: dict[str, Any]) -> Any:
    """Arrow gives each object the keys of all others in its column, with null for a value."""

    def without_nulls(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: without_nulls(each) for key, each in item.items() if each is not None}
        return [without_nulls(each) for each in item] if isinstance(item, list) else item

    return plain(without_nulls(value) if row.has_suffix(".parquet", ".arrow") else value)

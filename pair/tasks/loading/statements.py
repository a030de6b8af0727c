"""Gathers the text that a row gives the model, or names the setting needed to do so."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pair.core.settings import TEMPLATE_FIELD
from pair.tasks.loading.chats import (
    HISTORY_COLUMNS,
    TOOL_COLUMNS,
    Message,
    history_of,
    messages_in,
    split_at_question,
    tools_of,
)
from pair.tasks.loading.choices import CHOICE_COLUMNS, LABEL_REQUEST, Choices
from pair.tasks.loading.json_files import Number, plain
from pair.tasks.rows import SourceRow, column_name
from pair.tasks.templates import last_turn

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


def from_template(
    row: SourceRow, template: str, choices: Choices | None, labelled: bool
) -> Statement:
    statement = Statement()

    def fill(match: re.Match[str]) -> str:
        column = column_name(match[1])
        statement.columns.add(column)
        if choices and choices.columns == (column,):
            return _shown(choices, labelled)
        if messages_in(row, column):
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
    if chat := messages_in(row, column):
        chat, reply = split_at_question(row, column, chat)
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
        if history := history_of(row, column):
            if history != statement.earlier[: len(history)]:
                statement.earlier[:0] = history
            statement.columns.add(column)
    for column in reversed(SYSTEM_COLUMNS):
        if column not in statement.columns and row.first([column]):
            statement.earlier.insert(0, {"role": "system", "content": row.text(column)})
            statement.columns.add(column)
    for column in filter(row.has, TOOL_COLUMNS):
        if tools := tools_of(row, column):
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

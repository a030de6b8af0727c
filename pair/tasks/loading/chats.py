"""Reads chat messages and the schemas of tools."""

import re
from typing import Any

from pair.tasks.loading.cells import unpacked
from pair.tasks.loading.json_files import plain
from pair.tasks.maths.problems import marked_answers
from pair.tasks.rows import SourceRow
from pair.tasks.thoughts import KNOWN_THOUGHTS

Message = dict[str, Any]

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
HISTORY_COLUMNS = ("turns", "history", "chat_history")
TOOL_COLUMNS = ("tools", "functions")


def messages_in(row: SourceRow, column: str) -> list[Message] | None:
    """None if the cell holds no chat."""
    value = unpacked(row.value(column))
    turns = [value] if isinstance(value, dict) else value
    if not (isinstance(turns, list) and turns and all(map(_is_message, turns))):
        return None
    return [_message(row, column, turn) for turn in turns]


def split_at_question(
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


def history_of(row: SourceRow, column: str) -> list[Message]:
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
    return messages_in(row, column) or []


def tools_of(row: SourceRow, column: str) -> tuple[dict[str, Any], ...]:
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

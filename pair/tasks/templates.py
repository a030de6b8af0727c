"""Recognises text to which a chat template has already been applied."""

import re

from pair.tasks.thoughts import KNOWN_THOUGHTS

TURN = re.compile(
    r"(?:<[|｜][\w▁]+[|｜]>|<start_of_turn>)(?:user|(?P<named>assistant|model))\b"
    r"|(?i:<[|｜](?:user|(?P<token>assistant))[|｜]>)|\[INST\]|(?P<closing>\[/INST\])"
)
"""The start of a turn in a model's special tokens. A group matches if it is the assistant's."""
PLAIN_TURN = re.compile(r"(?:^|(?<=\s))(?:(?:User|Human):|(?P<named>Assistant:))")
"""The same in the plain text with which base models are prompted."""


def last_turn(text: str) -> re.Match[str] | None:
    turns = list(TURN.finditer(text))
    if not turns:
        turns = list(PLAIN_TURN.finditer(text))
        if len(turns) < 2 or not turns[-1].lastgroup:
            return None
    return turns[-1]


def begun_reply(text: str, turn_start: str) -> str:
    """What a whole prompt has of the reply, which follows `turn_start` in the model's template."""
    if (turn := last_turn(text)) and turn.lastgroup:
        return text[turn.end() :]
    start = turn_start.strip()
    return text.rpartition(start)[2] if start and start in text else ""


def awaits_reply(text: str, turn: re.Match[str]) -> bool:
    """Plain turns may be a quoted dialogue, unless the reply is empty or in mid-thought."""
    reply = text[turn.end() :]
    is_open = turn.re is TURN or not reply.strip() or bool(KNOWN_THOUGHTS.left_open(reply))
    return bool(turn.lastgroup) and is_open

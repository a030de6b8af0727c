"""What a model's chat template writes: its turns, its end of turn and its markers of thoughts.

It also recognises text to which a template has been applied already.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from pair.tasks.thoughts import KNOWN_MARKERS, KNOWN_THOUGHTS, Markers

TURN = re.compile(
    r"(?:<[|｜][\w▁]+[|｜]>|<start_of_turn>)(?:user|(?P<named>assistant|model))\b"
    r"|(?i:<[|｜](?:user|(?P<token>assistant))[|｜]>)|\[INST\]|(?P<closing>\[/INST\])"
)
"""The start of a turn in a model's special tokens. A group matches if it is the assistant's."""
PLAIN_TURN = re.compile(r"(?:^|(?<=\s))(?:(?:User|Human):|(?P<named>Assistant:))")
"""The same in the plain text with which base models are prompted."""

TAG = re.compile(r"<[^<>\s'\"]{2,40}>|\[/?[A-Z_]{2,40}\]")
CLOSES = re.compile(r"(?i)/|(?<![a-z])(?:end|close|stop)|(?:end|close|stop)(?![a-z])|^<\w+\|>$")
NOT_THE_NAME = re.compile(r"(?i)begin|start|open|end|close|stop|[\W_]")
NAMES_THOUGHT = re.compile(r"(?i)think|thought|reason")
NAMES_ANSWER = re.compile(r"(?i)answer|response|solution|final|output")

# Stand-ins that show where a template puts each part of a chat.
QUESTION, THOUGHT, ANSWER = "QuestionText", "ThoughtText", "AnswerText"
ASKED = {"role": "user", "content": QUESTION}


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


def thought_markers(tokenizer: Any) -> list[Markers]:
    """The known markers count too, since a prompt may ask any model to use them."""
    template = str(tokenizer.chat_template or "")
    tags = sorted({*tokenizer.get_added_vocab(), *TAG.findall(template)})
    starts = turn_starts(tokenizer)
    paired = [
        markers
        for markers in _paired_by_name(tags)
        if NAMES_THOUGHT.search(markers[0])
        or _is_begun_by_template(tokenizer, markers, starts)
        or (markers[1] in template and _is_dropped_from_history(tokenizer, markers))
    ]
    written = _written_markers(tokenizer, [tag for tag in tags if tag in template], starts[0])
    return [*KNOWN_MARKERS, *paired, *written]


def turn_starts(tokenizer: Any) -> list[str]:
    """What the template writes after the question: by default, and with thinking on and off."""
    return [
        _rendered(tokenizer, [], add_generation_prompt=True, **switch)
        for switch in ({}, {"enable_thinking": True}, {"enable_thinking": False})
    ]


def end_of_turn(tokenizer: Any) -> int | None:
    """The end-of-turn token. None if there is no template, or plain text separates its turns."""
    if not tokenizer.chat_template:
        return None
    markers = {
        token: added
        for token, added in tokenizer.added_tokens_decoder.items()
        if added.content.strip() and token != tokenizer.unk_token_id
    }
    # The last turn comes first: gpt-oss closes earlier ones with the token that ends a thought.
    for chat in ([ASKED, _reply(ANSWER)], [ASKED, _reply(ANSWER), ASKED]):
        try:
            text = tokenizer.apply_chat_template(chat, tokenize=False)
        except (TemplateError, TypeError, ValueError):
            # The template rejects this form of chat. If it rejects the prompts too, tokenising
            # reports that.
            return None
        _, answered, rest = text.rpartition(ANSWER)
        closing = rest.partition(QUESTION)[0] if answered else ""
        tokens = tokenizer(closing, add_special_tokens=False)["input_ids"]
        if found := [token for token in tokens if token in markers]:
            # A tag such as </answer> may come before the end, and is no special token.
            return next((token for token in found if markers[token].special), found[0])
    return None


def _paired_by_name(tags: list[str]) -> Iterator[Markers]:
    """Tags such as `<x>` and `</x>`, or `<|x_start|>` and `<|x_end|>`."""
    closings = {NOT_THE_NAME.sub("", tag): tag for tag in tags if CLOSES.search(tag)}
    for tag in tags:
        if (name := NOT_THE_NAME.sub("", tag)) and name in closings and not CLOSES.search(tag):
            yield tag, closings[name]


def _is_begun_by_template(tokenizer: Any, markers: Markers, starts: list[str]) -> bool:
    """Whether the template leaves the pair open or empty for the model, and it ends no turn."""
    opening, closing = markers
    rests = [start.rpartition(opening)[2].strip() for start in starts if opening in start]
    if NAMES_ANSWER.search(opening) or all(closing in rest and rest != closing for rest in rests):
        return False
    history = _rendered(tokenizer, [_reply(ANSWER), ASKED])
    return bool(history) and closing not in history.rpartition(ANSWER)[2]


def _is_dropped_from_history(tokenizer: Any, markers: Markers) -> bool:
    history = _rendered(tokenizer, [_reply(THOUGHT.join(markers) + ANSWER), ASKED])
    return ANSWER in history and THOUGHT not in history


def _written_markers(tokenizer: Any, tags: list[str], turn_start: str) -> Iterator[Markers]:
    """What the template writes around a thought that a message gives apart from its answer."""
    message = _reply(ANSWER, reasoning_content=THOUGHT, reasoning=THOUGHT, thinking=THOUGHT)
    turn = _rendered(tokenizer, [message], enable_thinking=True)
    before, _, rest = turn.partition(THOUGHT)
    if ANSWER not in rest or KNOWN_THOUGHTS.left_open(before):
        return
    piece = re.compile("|".join([*map(re.escape, sorted(tags, key=len, reverse=True)), r"\w+|\W"]))
    pieces = piece.findall(before.rstrip())
    side_by_side = zip(pieces, piece.findall(turn_start), strict=False)
    shared = len(list(takewhile(lambda both: both[0] == both[1], side_by_side)))
    # Where the template itself opens the thought, the marker is its last tag or its last line.
    last_tag = max((at for at, each in enumerate(pieces) if each in (*tags, "\n")), default=0)
    opening = "".join(pieces[shared:] or pieces[last_tag:]).strip()
    if opening and (closing := rest.partition(ANSWER)[0].strip()):
        yield opening, closing


def _rendered(tokenizer: Any, turns: list[dict[str, Any]], **options: Any) -> str:
    """The text that follows a first question. It is empty if the template refuses the chat."""
    if not tokenizer.chat_template:
        return ""
    try:
        text = tokenizer.apply_chat_template([ASKED, *turns], tokenize=False, **options)
    except (TemplateError, TypeError):
        return ""
    return text.partition(QUESTION)[2]


def _reply(content: Any, **fields: str) -> dict[str, Any]:
    return {"role": "assistant", "content": content, **fields}

"""A rollout with tools, as text that a person can read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def spoken(messages: Sequence[Mapping[str, Any]], opening: str = "") -> Iterator[str]:
    """Each thought, text, call and result, after its speaker. `opening` is what `reset` gave."""
    if opening:
        yield f"[environment] {opening}"
    for message in messages:
        content, calls = message.get("content") or "", message.get("tool_calls") or ()
        if message["role"] == "tool":
            yield f"[{message['name']} returns] {content}"
            continue
        if thought := message.get("reasoning_content") or message.get("thinking"):
            yield f"[model thinks] {thought}"
        if content.strip() or not calls:
            yield f"[model] {content}"
        for call in calls:
            function = call.get("function", call)
            arguments = json.dumps(function["arguments"], ensure_ascii=False)
            yield f"[model calls {function['name']}] {arguments}"

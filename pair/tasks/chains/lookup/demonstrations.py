"""The chats that the shipped model imitates.

The solver slips in its arithmetic as on one-digit chains. It also miscopies keys, and on finding no
record it may give up and answer with the value so far.
"""

import random
from string import ascii_lowercase
from typing import Any

from pair.core.problems import Problem
from pair.tasks.chains.demonstrations import tempting_mistake
from pair.tasks.chains.lookup.environment import END, MISSING, Records
from pair.tasks.chains.problems import ChainStep

MISCOPY, GIVE_UP = 0.1, 0.5


def demonstrate(problem: Problem, rng: random.Random) -> list[dict[str, Any]]:
    """The whole chat. The solver knows only the prompt and what it reads."""
    records = Records()
    records.reset(**problem.columns)
    start, key = problem.prompt.partition(":")[2].removesuffix("?").split(",")
    value, working = int(start), ""
    chat: list[dict[str, Any]] = [{"role": "user", "content": problem.prompt}]
    while key != END:
        asked = rng.choice(ascii_lowercase) if rng.random() < MISCOPY else key
        call = {"type": "function", "function": {"name": "read", "arguments": {"key": asked}}}
        record = records.read(asked)
        chat.append({"role": "assistant", "content": working, "tool_calls": [call]})
        chat.append({"role": "tool", "name": "read", "content": record})
        if record == MISSING:
            key, working = END if rng.random() < GIVE_UP else key, ""
            continue
        step = ChainStep(asked, record[0], int(record[1]))
        mistake, chance = tempting_mistake(value, step)
        result = mistake if rng.random() < chance else step.apply(value)
        working = f"{value}{step.operator}{step.operand}={result}"
        value, key = result, record[-1]
    return [*chat, {"role": "assistant", "content": f"{working}#{value}"}]

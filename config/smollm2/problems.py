"""Writes the one-step word problems of the `smollm2` study, and grades responses to them."""

import json
import random
import re
from itertools import product
from pathlib import Path

from pair.tasks.problem import Problem

# The model solves few of these in a chat, where it explains at length, so the answer is begun.
PROMPT = "Question: I have {0} {3} and {1} {2}. How many {3} do I have now?\nAnswer: I have"
SIGNS = {"buy": 1, "find": 1, "lose": -1, "sell": -1}
THINGS = ("pens", "eggs", "coins", "books", "cups", "keys")
SIZES = {"test": 64, "train": 256}


def last_number(problem: Problem, response: str) -> float:
    """Only the first line counts, since the model may go on to another question."""
    return float(re.findall(r"-?\d+", response.partition("\n")[0])[-1:] == [problem.gold])


def write(folder: Path) -> None:
    draws = random.Random(0)
    stories = list(product(range(6, 26), SIGNS, range(2, 6)))
    draws.shuffle(stories)
    for name, size in SIZES.items():
        rows = []
        for index in range(size):
            had, verb, change = stories.pop()
            prompt = PROMPT.format(had, verb, change, draws.choice(THINGS))
            answer = str(had + SIGNS[verb] * change)
            rows.append(json.dumps({"id": f"{name}-{index}", "prompt": prompt, "answer": answer}))
        (folder / f"{name}.jsonl").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    write(Path(__file__).parent)

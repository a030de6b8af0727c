"""Chains of arithmetic modulo 10, such as `3,c+7,b-4,a*3?`, whose answer is 8, and their grader.

A chain is a starting digit and some steps. Step labels count down to `a`.
A two-digit chain, such as `38,b+47,a*3?`, is modulo 100.
A lookup problem, such as `9f3a01bc:3,k?`, hides a chain's steps in records that a tool reads.
"""

import random
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from string import ascii_lowercase
from typing import NamedTuple, Self

from pair.core.problems import Grade, Problem, Response
from pair.errors import UserError

TWO_DIGIT, LOOKUP = "two_digit/", "lookup/"
SPLITS = (
    *("train", "validation", "test", "test_long"),
    *("two_digit/train", "two_digit/validation", "two_digit/test"),
    *("lookup/train", "lookup/validation", "lookup/test"),
)
MAX_COUNT = 20_000

# The factors are coprime to 10, so no later step can erase a slip.
_OPERANDS = {"+": range(1, 10), "-": range(1, 10), "*": (3, 7, 9)}
_TWO_DIGIT_OPERANDS = _OPERANDS | {"+": range(10, 100), "-": range(10, 100)}

# Both are keyed by the chain's number of digits.
_ANSWER = {1: re.compile(r"#([0-9])"), 2: re.compile(r"#([0-9]{2})")}
# A worked step in any style: its label and the value that it claims.
_STEP = {
    1: re.compile(r"([a-z])(?:[:\[][0-9])?[-+*][0-9]=([0-9])"),
    2: re.compile(r"([a-z])[^a-z>]*>([0-9]{2})"),
}
_UNLABELLED_STEP = re.compile(r"[-+*][0-9]=([0-9])")


class _Source(NamedTuple):
    lengths: range
    buckets: range
    digits: int = 1


# A prompt's checksum puts it in one of eight buckets. A task's sources differ in length or bucket.
_SOURCES = {
    "train": _Source(range(3, 9), range(0, 2)),
    "validation": _Source(range(3, 9), range(2, 3)),
    "test": _Source(range(3, 9), range(3, 4)),
    "test_long": _Source(range(9, 11), range(3, 4)),
    "warm_start": _Source(range(3, 11), range(4, 8)),
    "two_digit/train": _Source(range(5, 6), range(0, 2), 2),
    "two_digit/validation": _Source(range(5, 6), range(2, 3), 2),
    "two_digit/test": _Source(range(5, 6), range(3, 4), 2),
    "two_digit/warm_start": _Source(range(3, 6), range(4, 8), 2),
    "lookup/train": _Source(range(3, 6), range(0, 2)),
    "lookup/validation": _Source(range(3, 6), range(2, 3)),
    "lookup/test": _Source(range(3, 6), range(3, 4)),
    "lookup/warm_start": _Source(range(3, 6), range(4, 8)),
}


class ChainStep(NamedTuple):
    label: str
    operator: str
    operand: int

    def apply(self, value: int, modulus: int = 10) -> int:
        if self.operator == "*":
            return value * self.operand % modulus
        return (value + self.operand if self.operator == "+" else value - self.operand) % modulus


@dataclass(frozen=True)
class Chain:
    start: int
    steps: tuple[ChainStep, ...]
    digits: int = 1

    @classmethod
    def parse(cls, prompt: str) -> Self:
        start, *steps = prompt.removesuffix("?").split(",")
        parsed = tuple(ChainStep(step[0], step[1], int(step[2:])) for step in steps)
        return cls(int(start), parsed, len(start))

    @property
    def prompt(self) -> str:
        steps = ",".join(f"{label}{operator}{operand}" for label, operator, operand in self.steps)
        return f"{self.start:0{self.digits}},{steps}?"

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.prompt.encode())

    def values(self) -> list[int]:
        """The true value after each step."""
        values = [self.start]
        for step in self.steps:
            values.append(step.apply(values[-1], 10**self.digits))
        return values[1:]

    def problem(self, problem_id: str) -> Problem:
        """Its features are the numbers of steps, additions, subtractions and multiplications.

        A two-digit chain also counts each operator with each units digit, as a bag of words would.
        """
        operators = [step.operator for step in self.steps]
        features = (len(operators), *map(operators.count, _OPERANDS))
        if self.digits == 2:
            words = [(step.operator, step.operand % 10) for step in self.steps]
            features += tuple(map(words.count, product(_OPERANDS, range(10))))
        gold = f"{self.values()[-1]:0{self.digits}}"
        return Problem(problem_id, self.prompt, gold, "chain", tuple(map(float, features)))

    def lookup_problem(self, problem_id: str) -> Problem:
        """The steps go in the column `records`, labelled with random keys.

        The prompt has the start and the first key, after a checksum that tells problems apart.
        The features hold only what the prompt shows.
        """
        keys = random.Random(self.checksum).sample(ascii_lowercase, len(self.steps))
        steps = tuple(step._replace(label=key) for step, key in zip(self.steps, keys, strict=True))
        return Problem(
            problem_id,
            f"{self.checksum:08x}:{self.start},{keys[0]}?",
            str(self.values()[-1]),
            "chain",
            (float(self.start), float(ascii_lowercase.index(keys[0]))),
            columns={"records": replace(self, steps=steps).prompt},
        )


def generate(split: str, count: int) -> list[Problem]:
    """The first `count` problems of a split. They are distinct, and the same on every call."""
    if split not in SPLITS:
        raise UserError(f"chains has no split {split!r}; choose from {', '.join(SPLITS)}")
    if not 0 <= count <= MAX_COUNT:
        raise UserError(f"chains split {split!r} holds up to {MAX_COUNT} problems, not {count}")
    chains = islice(_distinct(_draw(_SOURCES[split], random.Random(split))), count)
    posed = Chain.lookup_problem if split.startswith(LOOKUP) else Chain.problem
    return [posed(chain, f"{split}-{index}") for index, chain in enumerate(chains)]


def warm_start_chains(rng: random.Random, task: str = "") -> Iterator[Chain]:
    """Endless chains of every length, none of which is in a split that begins with `task`."""
    return _draw(_SOURCES[f"{task}warm_start"], rng)


def _draw(source: _Source, rng: random.Random) -> Iterator[Chain]:
    operands = _OPERANDS if source.digits == 1 else _TWO_DIGIT_OPERANDS
    while True:
        labels = ascii_lowercase[: rng.choice(source.lengths)][::-1]
        operators = rng.choices("+-*", weights=(2, 2, 1), k=len(labels))
        steps = tuple(
            ChainStep(label, operator, rng.choice(operands[operator]))
            for label, operator in zip(labels, operators, strict=True)
        )
        chain = Chain(rng.randrange(10**source.digits), steps, source.digits)
        if chain.checksum % 8 in source.buckets:
            yield chain


def _distinct(chains: Iterator[Chain]) -> Iterator[Chain]:
    seen: set[Chain] = set()
    for chain in chains:
        if chain not in seen:
            seen.add(chain)
            yield chain


class ChainGrader:
    """The first `#` that enough digits follow gives the answer."""

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        return [_grade(*pair) for pair in zip(problems, responses, strict=True)]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return _ANSWER[len(problem.gold)].search(text) is not None

    def close(self) -> None:
        """Nothing is held open."""


def _grade(problem: Problem, response: str) -> Grade:
    answer = _ANSWER[len(problem.gold)].search(response)
    if answer and answer[1] == problem.gold:
        return Grade(1.0, "correct", 1.0)
    return Grade(0.0, "wrong" if answer else "no_answer", _credit(problem, response))


def _credit(problem: Problem, response: str) -> float:
    """The share of steps with the true value. The missed answer counts as one more step."""
    chain = Chain.parse(problem.columns.get("records", problem.prompt))
    labels = [step.label for step in chain.steps]
    if "records" in problem.columns and isinstance(response, Response) and response.episode:
        turns = [each for each in response.episode.messages if each["role"] == "assistant"]
        values = [value for turn in turns for value in _UNLABELLED_STEP.findall(turn["content"])]
        claimed = dict(zip(labels, values, strict=False))
    else:
        claimed = dict(_STEP[chain.digits].findall(response))
    right = sum(
        int(claimed.get(label, -1)) == value
        for label, value in zip(labels, chain.values(), strict=True)
    )
    return right / (len(labels) + 1)

"""The tests of a programming problem. As JSON, they are the problem's `gold`."""

import json
from dataclasses import dataclass, field
from typing import Literal, Self


@dataclass(frozen=True)
class Suite:
    style: Literal["stdin", "functional", "assert"]
    cases: list[list[str]]
    """Pairs of input and expected output. Functional inputs hold one JSON value a line, and outputs
    one JSON value; any further item is another output that passes. In the assert style each case is
    one piece of Python, run after the solution."""
    function: str = ""
    """The method of `Solution`, or the plain function, that the tests call."""
    starter: str = ""
    """Code that the prompt shows and that a solution may continue or rely on."""
    setup: str = ""
    """Code that runs after the solution and before assert-style cases."""
    more: list["Suite"] = field(default_factory=list)
    """The row's other columns of tests. Each runs apart, and a solution must pass them all."""

    def parts(self) -> list["Suite"]:
        return [self, *self.more]

    def dumps(self) -> str:
        return json.dumps(self, default=written)

    @classmethod
    def loads(cls, gold: str) -> Self:
        fields = {**json.loads(gold)}
        more = [Suite(**each) for each in fields.pop("more", [])]
        return cls(**fields, more=more)


def written(suite: Suite) -> dict[str, object]:
    return {name: value for name, value in vars(suite).items() if value or name != "more"}

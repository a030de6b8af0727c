"""A setting's bounds hold however it is made, and a user's plain dataclass is checked like ours."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field, TypeAdapter, ValidationError

from pair.core.sections import build_section
from pair.core.settings import Grading, Reward, Training
from pair.errors import UserError, require
from pair.methods import GroupSettings
from pair.methods.pair.settings import PairSettings


@dataclass
class Stage:
    steps: int
    rate: float = 0.5


@dataclass
class Own(GroupSettings):
    group_size: int = 3
    clip_low: float | None = 0.1
    loss: Literal["native", "mine"] = "native"
    rate: float = 1
    depth: Annotated[int, Field(le=9)] = 1
    label: str = ""
    either: int | str = 0
    window: tuple[int, ...] = (1, 2)
    table: dict[str, float] = field(default_factory=dict)
    first: Stage = field(default_factory=lambda: Stage(7))
    later: list[Stage] = field(default_factory=list)

    def __post_init__(self):
        super().__post_init__()
        require(self.rate != 13, "rate is unlucky")


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ({}, '"rate": 1,'),
        ({"rate": 2}, '"rate": 2.0,'),
        ({"rate": "1e-4"}, '"rate": 0.0001,'),
        ({"prompts": "1e3"}, '"prompts": 1000,'),
        ({"loss": "mine"}, '"loss": "mine",'),
        ({"label": 7}, '"label": "7",'),
        ({"either": "3"}, '"either": "3",'),
        ({"window": ["3", 4]}, '"window": [3, 4],'),
        ({"table": {1: 2}}, '"table": {"1": 2},'),
        ({"first": {"rate": 1}}, '"first": {"steps": 7, "rate": 1.0},'),
        ({"later": [{"steps": "2"}]}, '"later": [{"steps": 2, "rate": 0.5}]'),
    ],
)
def test_a_plain_dataclass_is_coerced(given, stored):
    assert stored in json.dumps(asdict(build_section(Own, given)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rtae": 1, "prompts": 0}, "own.rtae is not a setting; did you mean rate?"),
        ({"rate": True}, "own.rate must be a number, not True"),
        ({"rate": 13}, "own.rate is unlucky"),
        ({"depth": 10}, "own.depth must be at most 9, not 10"),
        ({"group_size": 1}, "own.group_size must be at least 2, not 1"),
        ({"clip_low": 2}, "own.clip_low must be in [0, 1], not 2.0"),
        ({"either": [1]}, "own.either must be a whole number or text, not [1]"),
        ({"window": [1.5]}, "own.window must be a list, each item a whole number, not 1.5"),
        ({"first": {"step": 1}}, "own.first.step is not a setting; did you mean steps?"),
        ({"later": [{}]}, "own.later.steps is required"),
    ],
)
def test_a_mistake_in_a_plain_dataclass_names_its_key(given, message):
    with pytest.raises(UserError, match=f"^{re.escape(message)}$"):
        build_section(Own, given, "own")


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (Training, {"prompts": 0}),
        (Training, {"lr_decay": "step"}),
        (PairSettings, {"token_share": 2}),
        (Own, {"group_size": 1}),
    ],
)
def test_bounds_hold_in_the_constructor_and_in_replace(kind, change):
    for make in (lambda: kind(**change), lambda: replace(kind(), **change)):
        with pytest.raises(UserError, match=f"^{next(iter(change))} must be"):
            make()


def test_numbers_may_come_from_numpy():
    assert Training(prompts=np.int64(2), learning_rate=np.float32(0.5)) == Training(
        prompts=2, learning_rate=0.5
    )


def test_sections_can_be_fields_of_what_pydantic_loads():
    @dataclass
    class Job:
        training: Training
        grading: Grading

    job = Job(Training(lora_rank=2), Grading(rewards={"own": Reward("own.py:reward")}))
    stored = json.loads(json.dumps(asdict(job)))
    assert TypeAdapter(Job).validate_python(stored) == build_section(Job, stored) == job
    stored["training"]["prompts"] = 0
    with pytest.raises(ValidationError, match=r"training\.prompts"):
        TypeAdapter(Job).validate_python(stored)

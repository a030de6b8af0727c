"""A method's state comes back from a checkpoint as it was, or is refused at the first step."""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch
from support.models import builtin_actor

from pair.backends.training.checkpoints import Milestones, check_state
from pair.backends.training.run import Run
from pair.core.engine import Ending
from pair.errors import UserError
from pair.methods.grpo import Grpo

Point = namedtuple("Point", "x y")


class Keeper(Grpo):
    kept = None

    def state_dict(self):
        return {"kept": self.kept}

    def load_state_dict(self, state):
        self.kept = state["kept"]


def keeper(kept, context=None, kind=Keeper):
    method = kind(Grpo.Settings(prompts=1, group_size=2), context)
    method.kept = kept
    return method


def new_run(folder, kept=None):
    actor, sampler, context = builtin_actor(pool=2)
    return Run(folder, actor, keeper(kept, context), sampler, Milestones([], None))


def test_pythons_containers_and_numpys_values_come_back_with_their_types(tmp_path):
    kept = [
        *({(1, "a")}, frozenset([2]), set(), (1, [2.5, None]), b"\x00\xff", float("inf")),
        *({(1, 2): 3, 4: {True: 5}, "4": 6}, {"__array__": "0"}, {"__kind__": "set"}),
        *(deque([1, (2,)], maxlen=3), Counter("aab"), OrderedDict(b=1, a=2)),
        *(defaultdict(list, {1: [2]}), defaultdict(Counter), {np.int64(3): np.bool_(True)}),
        *(np.float32(0.1), np.float64(0.1), np.uint64(2**63), np.arange(3, dtype=np.int8)),
    ]
    draws = np.random.default_rng(5)
    draws.random(3)
    first, second = new_run(tmp_path, [kept, draws]), new_run(tmp_path)
    next(iter(first))
    first.save()
    assert second.resume()
    assert repr(second.method.kept[0]) == repr(kept)
    assert second.method.kept[1].random() == draws.random()


def test_a_run_refuses_at_its_first_step(tmp_path):
    with pytest.raises(UserError, match=r"^Keeper: .*\['kept'\]\['a'\]\[1\] \(Pair\)"):
        next(iter(new_run(tmp_path, {"a": [0, make_dataclass("Pair", ["x"])(1)]})))


@pytest.mark.parametrize(
    "value",
    [
        *(torch.zeros(1), np.array(["a"]), np.array([{}]), len, {object(): 1}, 1j),
        *(Point(1, 2), {Point(1, 2)}, defaultdict(lambda: 1), Ending.EOS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_by_its_key(value):
    with pytest.raises(UserError, match=r"^Keeper: .*\['kept'\]"):
        check_state(keeper(value))


def test_a_method_may_build_its_own_types_again():
    class Builder(Keeper):
        def load_state_dict(self, state):
            self.kept = defaultdict(lambda: 1, {k: Point(*v) for k, v in state["kept"].items()})

    check_state(keeper(defaultdict(lambda: 1, a=Point(1, 2)), kind=Builder))

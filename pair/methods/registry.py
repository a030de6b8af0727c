"""Methods by name."""

from importlib import import_module
from inspect import isabstract
from types import ModuleType
from typing import Any

from pair.core import usercode
from pair.errors import require
from pair.methods.base import Method, MethodSettings

METHODS = {
    "pair": "pair.method.Pair",
    "grpo": "grpo.Grpo",
    "rloo": "rloo.Rloo",
    "dr_grpo": "dr_grpo.DrGrpo",
    "dapo": "dapo.Dapo",
    "dppo": "dppo.Dppo",
    "vip": "vip.Vip",
    "hora": "hora.Hora",
    "vigor": "vigor.Vigor",
    "duet": "duet.Duet",
    "greso": "greso.Greso",
    "arrol": "arrol.Arrol",
    "reinforce_ada": "reinforce_ada.ReinforceAda",
    "coba": "coba.Coba",
    "knapsack": "knapsack.Knapsack",
    "headroom_drift": "headroom_drift.HeadroomDrift",
    "rap_walk": "rap_walk.RapWalk",
    "spo": "spo.Spo",
    "pair_plus": "pair_plus.method.PairPlus",
}


def method_class(name: str) -> type[Method]:
    """A built-in method, or a user's own, named as `file.py:Class`."""
    if usercode.is_reference(name):
        return _checked(usercode.load(name), name)
    require(
        name in METHODS,
        f"unknown method {name!r}; the known ones are {', '.join(METHODS)}, "
        "and your own is named as file.py:Class",
    )
    return getattr(_module(name), METHODS[name].rpartition(".")[2])


def headline(name: str) -> str:
    return str(_module(name).__doc__).splitlines()[0]


def _module(name: str) -> ModuleType:
    return import_module(f"pair.methods.{METHODS[name].rpartition('.')[0]}")


def _checked(found: Any, name: str) -> type[Method]:
    require(
        isinstance(found, type) and issubclass(found, Method) and not isabstract(found),
        f"{name} must be a subclass of pair.methods.Method that defines step",
    )
    require(
        isinstance(found.Settings, type)
        and issubclass(found.Settings, MethodSettings)
        and "__dataclass_fields__" in vars(found.Settings),
        f"{name}.Settings must be a @dataclass that extends pair.methods.MethodSettings",
    )
    return found

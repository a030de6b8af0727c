"""Methods by name."""

from importlib import import_module

from pair.errors import require
from pair.methods.base import Method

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
    "coba": "coba.Coba",
    "knapsack": "knapsack.Knapsack",
    "headroom_drift": "headroom_drift.HeadroomDrift",
    "rap_walk": "rap_walk.RapWalk",
}


def method_class(name: str) -> type[Method]:
    require(name in METHODS, f"unknown method {name!r}; the known ones are {', '.join(METHODS)}")
    module, _, class_name = METHODS[name].rpartition(".")
    return getattr(import_module(f"pair.methods.{module}"), class_name)

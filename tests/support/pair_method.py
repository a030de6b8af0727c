"""PAIR with fitted heads on a toy model, and what it notes of each rollout."""

from dataclasses import replace

import numpy as np

from pair.methods.pair.heads import pretrain_heads
from support.models import Toy, make_method


def pretrained(toy, **settings):
    heads = pretrain_heads(Toy(budget=4000, seed=9).sampler, 1, seed=0)
    context = replace(toy.context, heads=heads.state_dict())
    return make_method("pair", context, prefix_tokens=1, **settings)


def logged(toy, name):
    return np.array([[each.notes[name] for each in group.rollouts] for group in toy.sampler.groups])

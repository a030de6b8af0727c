"""The real sampler on a policy that is a table of pass rates, for runs of thousands of rollouts."""

from types import SimpleNamespace

import numpy as np

from pair.core.engine import Continuation, Ending
from pair.core.flops import ForwardCost
from pair.core.metered import MeteredSampler
from pair.core.problems import Problem, Prompt
from pair.methods.base import Context
from support.models import RuleGrader, make_method, read_letters

LENGTH, WRONG, RIGHT = 8, 1, 7


class Scripted:
    """Every response has eight tokens, and the first decides its reward.

    A hidden state shows that token through noise.
    """

    prefill_tokens = 0

    def __init__(self, rates, seed=0, noise=0.5):
        self.rates, self.noise = list(rates), noise
        self.draws = np.random.default_rng(seed)
        prompts = [Prompt(Problem(str(q), "", ""), (q,)) for q in range(len(self.rates))]
        self.context = Context(seed, 2 * LENGTH, prompts)
        self.sampler = MeteredSampler(
            prompts=prompts,
            engine=self,
            scorer=SimpleNamespace(forward_cost=ForwardCost(1)),
            grader=RuleGrader(),
            decode=read_letters,
            max_tokens=2 * LENGTH,
            budget_tokens=10**9,
            seed=seed,
        )

    def extend(self, requests):
        return [self._continue(request) for request in requests]

    def _continue(self, request):
        if request.response:
            token = request.response[0]
        else:
            token = RIGHT if self.draws.random() < self.rates[request.prompt[0]] else WRONG
        count = min(request.new_tokens, LENGTH - len(request.response))
        if len(request.response) + count == LENGTH:
            return Continuation([token] * count, [-1.0] * count, Ending.EOS)
        state_H = self.draws.normal(0, self.noise, 8) + np.eye(8)[token] + np.arange(8) / 4
        return Continuation([token] * count, [-1.0] * count, None, state_H)

    def release(self):
        pass

    def method(self, name, **settings):
        return make_method(name, self.context, **settings)

    def step(self, method):
        self.sampler.begin_step()
        return method.step(self.sampler)

    def mean_metric(self, method, name, steps):
        values = []
        for _ in range(steps):
            self.step(method)
            values.append(self.sampler.metrics[name])
        return np.mean(values)

"""Chooses an arm's learning rate from the rewards of its trials on validation problems.

Axes: K rates in ascending order, S seeds, P problems.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import sqrt
from pathlib import Path
from statistics import fmean

import numpy as np

from pair.core.storage.documents import write_document
from pair.study.config.arms import Arm
from pair.study.jobs.job import Job
from pair.study.kinds.data import plan_benchmark
from pair.study.kinds.generate import plan_generate
from pair.study.kinds.grade import plan_grade
from pair.study.kinds.train import plan_train
from pair.study.planning.graph import JobGraph, once

log = logging.getLogger(__name__)

# A trial has collapsed if it lacks this share of a lower rate's reward, and this many standard
# errors.
LOST_SHARE, STANDARD_ERRORS = 0.2, 3.5


@dataclass(frozen=True)
class Choice:
    index: int
    tied: list[int]
    """The other rates that the trials cannot tell from the best."""
    collapsed_K: list[int]
    """The number of trials that collapsed."""


@dataclass(frozen=True, kw_only=True)
class TuneJob(Job):
    is_local = True

    learning_rates: list[float]
    seeds: list[int]
    rule: str

    def run(self) -> None:
        import polars as pl

        from pair.core.storage.tables import read_table

        rates, trials, rewards = self.learning_rates, [], []
        for rate in rates:
            folders = [self.inputs[f"grade:{rate}:{seed}"] for seed in self.seeds]
            grades = [read_table(folder / "grades.parquet") for folder in folders]
            accuracy = fmean(fmean(each["status"] == "correct") for each in grades)
            reward = fmean(fmean(each["reward"]) for each in grades)
            trials.append({"learning_rate": rate, "accuracy": accuracy, "mean_reward": reward})
            by_problem = (each.group_by("id").agg(pl.mean("reward")).sort("id") for each in grades)
            rewards.append([each["reward"].to_numpy() for each in by_problem])

        mean_K = [trial["mean_reward"] for trial in trials]
        choice = choose(mean_K, np.array(rewards), self.rule)
        chosen, tied = rates[choice.index], [rates[index] for index in choice.tied]
        for trial, collapsed in zip(trials, choice.collapsed_K, strict=True):
            trial["collapsed"] = collapsed
        write_document(
            self.folder / "search.json", {"learning_rate": chosen, "trials": trials, "tied": tied}
        )

        # The report says the same, but only after the runs have spent their budgets.
        opening = f"{self.title} takes the learning rate {chosen:g}"
        if tied:
            others = " or ".join(f"{rate:g}" for rate in tied)
            log.warning("%s, which its trials cannot tell from %s", opening, others)
        if chosen in (rates[0], rates[-1]):
            log.warning("%s, which is at the edge of search.learning_rates", opening)


def plan_run(graph: JobGraph, arm: Arm, seed: int) -> Path:
    """An arm's training, after the search that chooses its rate, which may be another arm's."""
    is_searched = arm.learning_rate is None
    search = _plan_search(graph, arm.learning_rate_from or arm.name) if is_searched else None
    return plan_train(graph, arm, seed, search)


@once
def _plan_search(graph: JobGraph, name: str) -> Path:
    search, arm, inputs = graph.study.search, graph.arms[name], {}
    sets = {"benchmark:validation": plan_benchmark(graph, "validation problems", search.problems)}
    for rate, seed in product(search.learning_rates, search.seeds):
        title = f"{name}, trial at rate {rate:g}, seed {seed}"
        trial = plan_train(graph, replace(arm, learning_rate=rate), seed, trial=title)
        responses = plan_generate(graph, title, trial, seed, sets)
        inputs[f"grade:{rate}:{seed}"] = plan_grade(graph, responses)
    job = TuneJob(
        title=name,
        inputs=inputs,
        learning_rates=search.learning_rates,
        seeds=search.seeds,
        rule=search.rule,
    )
    return graph.add(job)


def choose(mean_K: Sequence[float], reward_KSP: np.ndarray, rule: str) -> Choice:
    """`best` takes the highest mean, and the lower rate if two are equal.

    `stable` rules out the first rate at which a trial collapsed, and all higher ones: a few trials
    that survive there are probably lucky. Of the rest, it takes the lowest whose mean is within one
    standard error of the best, as in the one-standard-error rule of cross-validation.
    """
    rates = range(len(mean_K))
    collapsed_K = [_collapsed_trials(reward_KSP, index) for index in rates]
    if rule == "stable":
        rates = range(next((index for index in rates if collapsed_K[index]), len(rates)))
    best = max(rates, key=mean_K.__getitem__)

    # Seeds show the noise of training. A few can agree by chance, so the problems set a floor.
    from_seeds, reward_KP = _standard_error(reward_KSP[best].mean(axis=1)), reward_KSP.mean(axis=1)
    close = [
        index
        for index in rates
        if mean_K[best] - mean_K[index]
        <= max(from_seeds, _standard_error(reward_KP[best] - reward_KP[index]))
    ]
    chosen = close[0] if rule == "stable" else best
    return Choice(chosen, [index for index in close if index != chosen], collapsed_K)


def _collapsed_trials(reward_KSP: np.ndarray, index: int) -> int:
    """Against the best lower rate, since a trial that is behind a higher one may only be slow."""
    if index == 0:
        return 0
    usual_P = max(reward_KSP[:index].mean(axis=1), key=np.mean)
    least = LOST_SHARE * abs(usual_P.mean())
    # The mean square bounds the variance, and keeps a few problems from looking certain.
    return sum(
        bool(fall_P.mean() > max(least, STANDARD_ERRORS * sqrt((fall_P**2).mean() / len(fall_P))))
        for fall_P in usual_P - reward_KSP[index]
    )


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / sqrt(len(values)) if len(values) > 1 else 0.0

"""Chooses an arm's learning rate from the rewards of its trials on validation problems.

A search goes in rounds. Each is a job that reads all trials so far, and may ask for more.

Axes: K rates in ascending order, S seeds, P problems.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from math import sqrt
from pathlib import Path
from statistics import fmean

import numpy as np

from pair.core.storage.documents import read_document, write_document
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
# A tie is settled on seeds from here on, far from any that a study reports.
FIRST_SPARE_SEED = 1_000_000

Trial = tuple[float, int]
"""A rate and a seed."""


@dataclass(frozen=True)
class Choice:
    index: int
    best: int
    """The rate with the highest mean, of those that the rule allows."""
    tied: list[int]
    """The other rates that the trials cannot tell from the best."""
    collapsed_K: list[int]
    """The number of trials that collapsed."""


@dataclass(frozen=True, kw_only=True)
class TuneJob(Job):
    is_local = True

    learning_rates: list[float]
    seeds: list[int]
    """These two make the first round's trials. The inputs name those of every round."""
    rule: str
    extra_trials: int = 0
    """How many more it may ask for."""

    def outcome(self) -> float:
        return read_document(self.folder / "search.json")["learning_rate"]

    def run(self) -> None:
        import polars as pl

        from pair.core.storage.tables import read_table

        graded: dict[float, dict[int, pl.DataFrame]] = defaultdict(dict)
        for name, folder in self.inputs_of("grade").items():
            rate, seed = name.split(":")
            graded[float(rate)][int(seed)] = read_table(folder / "grades.parquet")
        rates, trials, rewards = sorted(graded), [], []
        for grades in (graded[rate].values() for rate in rates):
            accuracy = fmean(fmean(each["status"] == "correct") for each in grades)
            reward = fmean(fmean(each["reward"]) for each in grades)
            trials.append({"accuracy": accuracy, "mean_reward": reward, "seeds": len(grades)})
            by_problem = (each.group_by("id").agg(pl.mean("reward")).sort("id") for each in grades)
            rewards.append(np.array([each["reward"].to_numpy() for each in by_problem]))

        choice = choose([trial["mean_reward"] for trial in trials], rewards, self.rule)
        chosen, tied = rates[choice.index], [rates[index] for index in choice.tied]
        tried = {rate: list(graded[rate]) for rate in rates}
        asked = next_trials(choice, tried, self.seeds, self.extra_trials)
        rows = zip(rates, trials, choice.collapsed_K, strict=True)
        found = [{"learning_rate": rate, **trial, "collapsed": lost} for rate, trial, lost in rows]
        write_document(
            self.folder / "search.json",
            {"learning_rate": chosen, "trials": found, "tied": tied, "next_trials": asked},
        )

        # The report says the same, but only after the runs have spent their budgets.
        opening = f"{self.title} takes the learning rate {chosen:g}"
        if tied and not asked:
            others = " or ".join(f"{rate:g}" for rate in tied)
            log.warning("%s, which its trials cannot tell from %s", opening, others)
        if chosen in (rates[0], rates[-1]) and not asked:
            log.warning("%s, which is at the edge of the rates that were tried", opening)


def plan_run(graph: JobGraph, arm: Arm, seed: int) -> list[Path]:
    """An arm's stages, after the search that chooses its rate, which may be another arm's."""
    is_searched = arm.learning_rate is None
    search = _plan_search(graph, arm.learning_rate_from or arm.name) if is_searched else None
    return plan_train(graph, arm, seed, search)


@once
def _plan_search(graph: JobGraph, name: str) -> Path:
    """The last round that is known. The plan waits for it if its result may change the plan."""
    search, arm, inputs = graph.study.search, graph.arms[name], {}
    sets = {"benchmark:validation": plan_benchmark(graph, "validation problems", search.problems)}
    asked: list[Trial] = list(product(search.learning_rates, search.seeds))
    most = len(asked) + search.extra_trials
    while True:
        for rate, seed in asked:
            title = f"{name}, trial at rate {rate:g}, seed {seed}"
            (trial,) = plan_train(graph, replace(arm, learning_rate=rate), seed, trial=title)
            responses = plan_generate(graph, title, trial, seed, sets)
            inputs[f"grade:{rate}:{seed}"] = plan_grade(graph, responses)
        job = TuneJob(
            title=name,
            inputs=dict(inputs),
            learning_rates=search.learning_rates,
            seeds=search.seeds,
            rule=search.rule,
            extra_trials=most - len(inputs),
        )
        folder = graph.add(job)
        result = graph.planned[folder].result
        if result and not result.damage:
            asked = read_document(result.job.folder / "search.json")["next_trials"]
        elif graph.assumes_the_most:
            spare = range(FIRST_SPARE_SEED + most, FIRST_SPARE_SEED + most + job.extra_trials)
            asked = [(search.learning_rates[0], seed) for seed in spare]
        else:
            # It may ask for more trials, or choose the rate with which runs are already stored.
            earlier = graph.cache.disk.own.titled(job.kind, name)
            if not result and (job.extra_trials or any(each.manifest for each in earlier)):
                graph.waits.append((folder,))
            asked = []
        if not asked:
            return folder


def next_trials(
    choice: Choice, tried: Mapping[float, Sequence[int]], seeds: Sequence[int], most: int
) -> list[Trial]:
    """A rate beyond the edge at which the best lies, or else more seeds for the rates that tie.

    `tried` has each rate's seeds, by ascending rate. It asks for a whole step or for nothing.
    """
    rates, close = list(tried), sorted({choice.index, *choice.tied})
    beyond: list[Trial] = []
    # If every rate does alike, all are probably too low to matter.
    is_flat = len(close) == len(rates)
    if is_flat or choice.best in (0, len(rates) - 1):
        edge, inner = rates[:-3:-1] if is_flat or choice.best else rates[:2]
        beyond = [(float(f"{edge**2 / inner:.3g}"), seed) for seed in seeds]

    contenders = [rates[index] for index in close] if choice.tied else []
    spare = count(FIRST_SPARE_SEED)
    fullest = max((tried[rate] for rate in contenders), key=len, default=[])
    if all(len(tried[rate]) == len(fullest) for rate in contenders):
        fullest = [*fullest, next(seed for seed in spare if seed not in fullest)]
    more = [(rate, seed) for rate in contenders for seed in fullest if seed not in tried[rate]]
    steps = (
        each for each in (beyond, more) if each and each[0][1] not in tried.get(each[0][0], ())
    )
    return next((each for each in steps if len(each) <= most), [])


def choose(mean_K: Sequence[float], reward_KSP: Sequence[np.ndarray], rule: str) -> Choice:
    """`best` takes the highest mean, and the lower rate if two are equal.

    `stable` rules out the first rate at which a trial collapsed, and all higher ones: a few trials
    that survive there are probably lucky. Of the rest, it takes the lowest whose mean is within one
    standard error of the best, as in the one-standard-error rule of cross-validation.
    """
    rates, reward_KP = range(len(mean_K)), [each.mean(axis=0) for each in reward_KSP]
    collapsed_K = [_collapsed_trials(reward_KSP[index], reward_KP[:index]) for index in rates]
    if rule == "stable":
        rates = range(next((index for index in rates if collapsed_K[index]), len(rates)))
    best = max(rates, key=mean_K.__getitem__)

    # Seeds show the noise of training. A few can agree by chance, so the problems set a floor.
    from_seeds = _standard_error(reward_KSP[best].mean(axis=1))
    close = [
        index
        for index in rates
        if mean_K[best] - mean_K[index]
        <= max(from_seeds, _standard_error(reward_KP[best] - reward_KP[index]))
    ]
    chosen = close[0] if rule == "stable" else best
    return Choice(chosen, best, [index for index in close if index != chosen], collapsed_K)


def _collapsed_trials(reward_SP: np.ndarray, lower_KP: Sequence[np.ndarray]) -> int:
    """Against the best lower rate, since a trial that is behind a higher one may only be slow."""
    if not lower_KP:
        return 0
    usual_P = max(lower_KP, key=np.mean)
    least = LOST_SHARE * abs(usual_P.mean())
    # The mean square bounds the variance, and keeps a few problems from looking certain.
    return sum(
        bool(fall_P.mean() > max(least, STANDARD_ERRORS * sqrt((fall_P**2).mean() / len(fall_P))))
        for fall_P in usual_P - reward_SP
    )


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / sqrt(len(values)) if len(values) > 1 else 0.0

"""Chooses an arm's learning rate from the rewards of its trials on validation problems.

Axes: K rates in ascending order, S seeds, P problems.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean

import numpy as np
import polars as pl

from pair.core.storage.documents import write_document
from pair.core.storage.tables import read_table
from pair.study.jobs.job import Job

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


def run(job: Job) -> None:
    rates, trials, rewards = job.settings["learning_rates"], [], []
    for rate in rates:
        folders = [job.inputs[f"grade:{rate}:{seed}"] for seed in job.settings["seeds"]]
        grades = [read_table(folder / "grades.parquet") for folder in folders]
        accuracy = fmean(fmean(each["status"] == "correct") for each in grades)
        reward = fmean(fmean(each["reward"]) for each in grades)
        trials.append({"learning_rate": rate, "accuracy": accuracy, "mean_reward": reward})
        rewards.append([_by_problem(each) for each in grades])

    mean_K = [trial["mean_reward"] for trial in trials]
    choice = choose(mean_K, np.array(rewards), job.settings["rule"])
    chosen, tied = rates[choice.index], [rates[index] for index in choice.tied]
    for trial, collapsed in zip(trials, choice.collapsed_K, strict=True):
        trial["collapsed"] = collapsed
    write_document(
        job.folder / "search.json", {"learning_rate": chosen, "trials": trials, "tied": tied}
    )

    # The report says the same, but only after the runs have spent their budgets.
    opening = f"{job.title} takes the learning rate {chosen:g}"
    if tied:
        others = " or ".join(f"{rate:g}" for rate in tied)
        log.warning("%s, which its trials cannot tell from %s", opening, others)
    if chosen in (rates[0], rates[-1]):
        log.warning("%s, which is at the edge of search.learning_rates", opening)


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


def _by_problem(grades: pl.DataFrame) -> np.ndarray:
    return grades.group_by("id").agg(pl.col("reward").mean()).sort("id")["reward"].to_numpy()

"""How often the sequential design errs, and how many runs it takes, on simulated studies.

    python benchmarks/sequential.py [--json] [--studies 1000] [--seed 2027]

The report's own code answers each study. Arms take their mean, spread and share of collapses from
pilot.yaml. The mixes and the cap were fixed before any was simulated. A mix's power is the
share of its contrasts that get the right answer, and the fixed design is the smallest with as much.

Axes: S seeds, C checkpoints, P problems.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml
from scipy.stats import trim_mean

from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.analysis.report.comparisons import INCONCLUSIVE, REFUTED, SUPPORTED, WITHIN_MARGIN
from pair.analysis.report.contrasts import Answer, answer_contrasts
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.targets import MOST_OF_THE_GAIN, SEEDS_PER_TRIM, reach
from pair.study.config.schema import Contrast

PILOT = yaml.safe_load(Path(__file__).with_name("pilot.yaml").read_text("utf-8"))
FIRST, CAP, PROBLEMS, TIE_POINTS = 3, 41, 384, 5
FIXED_SEEDS = (3, 5, 8, 12, 16, 21, 27, 34, 41)
# From the pilot: the untrained accuracy, and the share of GRPO's gain at each checkpoint.
START, SHAPE_C = 0.37, np.array([0, 0.18, 0.47, 0.82, 1])
FRACTION_C = np.linspace(0, 1, len(SHAPE_C))


@dataclass(frozen=True)
class Arm:
    healthy: float
    """The mean final accuracy of its runs that do not collapse."""
    spread: float = 0.1
    collapses: float = 3 / 200
    """The pilot's share, over all arms. A run that collapses scores nothing from halfway."""
    cost: float = 1.0

    @property
    def mean(self) -> float:
        return self.healthy * (1 - self.collapses)

    def curves_SC(self, draws: np.random.Generator, seeds: int) -> np.ndarray:
        """Gains follow a beta distribution, which is skewed away from the nearer end."""
        room = 1 - START
        share = (self.healthy - START) / room
        size = share * (1 - share) / (self.spread / room) ** 2 - 1
        gain_S = room * draws.beta(size * share, size * (1 - share), seeds)
        is_lost_SC = (draws.random((seeds, 1)) < self.collapses) & (FRACTION_C >= 0.5)
        return np.where(is_lost_SC, 0, START + gain_S[:, None] * SHAPE_C)


@dataclass(frozen=True)
class Scenario:
    arms: Mapping[str, Arm]
    contrasts: Sequence[Contrast]

    def simulate(self, draws: np.random.Generator, cap: int = CAP) -> Results:
        """Problems differ in ease, and in how well they suit each arm."""
        ease_P = draws.uniform(-0.6, 0.6, PROBLEMS)
        has_curves = any(each.test == "saving" for each in self.contrasts)

        def runs(name: str, arm: Arm, kept: slice) -> ArmResults:
            mean_SCP = arm.curves_SC(draws, cap)[:, kept, None]
            taste_P = ease_P + draws.uniform(-0.4, 0.4, PROBLEMS)
            chance_SCP = mean_SCP * (1 + (1 - mean_SCP) * taste_P)
            score_SCP = (draws.random(chance_SCP.shape) < chance_SCP).astype(float)
            cost_SC = arm.cost * draws.normal(1, 0.05, (cap, 1)) * FRACTION_C[kept]
            fractions = FRACTION_C[kept][::-1] if name else [1.0]
            return ArmResults(
                name,
                [
                    RunResults(seed, dict(zip(fractions, curve[::-1], strict=True)), None, [])
                    for seed in range(cap)
                    if (curve := list(map(measured, cost_SC[seed], score_SCP[seed])))
                ],
            )

        trained = slice(1 if has_curves else -1, None)
        study = {
            "seeds": list(range(FIRST)),
            "max_seeds": cap,
            "effect_points": TIE_POINTS,
            "contrast": [],
            "contrasts": {str(index): asdict(each) for index, each in enumerate(self.contrasts)},
            "data": {"benchmarks": ["test"]},
        }
        return Results(
            study,
            runs("", Arm(0.7), slice(1)) if has_curves else None,
            {name: runs(name, arm, trained) for name, arm in self.arms.items()},
            [],
            None,
            pl.DataFrame(),
            settings={"seeds": list(range(cap))},
        )

    def judge(self, answer: Answer) -> tuple[bool, bool]:
        """Whether the answer is wrong, and whether its interval holds the truth."""
        contrast, found = answer.contrast, answer.found
        assert found
        arm, other = self.arms[contrast["arm"]], self.arms[contrast["against"]]
        margin, shown = contrast["margin_points"] / 100, found.estimate
        if answer.is_saving:
            trim = found.seeds // SEEDS_PER_TRIM / found.seeds
            truth, shown = true_ratio(arm, other, margin, trim), answer.cost_ratio or shown
            above = 1 - contrast["margin_share"] - truth
        else:
            truth = arm.mean - other.mean
            above = truth - (margin if contrast["test"] == "superiority" else -margin)
        is_wrong = {
            SUPPORTED: above < 1e-9,
            REFUTED: above > -1e-9,
            WITHIN_MARGIN: abs(truth) > answer.tie - 1e-9,
            INCONCLUSIVE: False,
        }
        is_covered = shown.low is None or shown.high is None or shown.low <= truth <= shown.high
        return is_wrong[answer.mark], is_covered


def measured(cost: float, score_P: np.ndarray) -> Measurement:
    metrics = {"test": BenchmarkMetrics("math", 1, score_P, score_P, 0, 0)}
    return Measurement(1, round(1e6 * cost), 0, cost, cost, metrics)


@cache
def true_ratio(arm: Arm, other: Arm, margin: float, trim: float) -> float:
    own_C, usual_C = (
        trim_mean(each.curves_SC(np.random.default_rng(0), 200_000), trim) for each in (arm, other)
    )
    target = usual_C[-1] - margin
    spent = np.interp(target, own_C, arm.cost * FRACTION_C, right=inf)
    return float(spent / np.interp(target, usual_C, other.cost * FRACTION_C))


def with_mean(mean: float, collapses: float = Arm.collapses) -> Arm:
    return Arm(mean / (1 - collapses), collapses=collapses)


def against(reference: Arm, arms: Sequence[Arm], **keys: Any) -> Scenario:
    named = {str(index): arm for index, arm in enumerate(arms)}
    return Scenario(named | {"ref": reference}, [Contrast(name, "ref", **keys) for name in named])


def saving(arm: Arm, reference: Arm, points: float) -> Scenario:
    """With the truth on its bar."""
    share = 1 - true_ratio(arm, reference, points / 100, 1 / SEEDS_PER_TRIM)
    return against(reference, [arm], test="saving", margin_points=points, margin_share=share)


def nulls() -> dict[str, Scenario]:
    grpo, plus, often = Arm(0.82), Arm(0.88, cost=0.52), 1 / 8
    return {
        "equal arms": against(grpo, [grpo]),
        "twelve equal arms": against(grpo, [grpo] * 12),
        "three equal arms, three far worse": against(grpo, [grpo, Arm(0.52)] * 3),
        "six on the edge of the margin": against(
            grpo, [with_mean(grpo.mean + TIE_POINTS / 100)] * 6
        ),
        "on the bar of non-inferiority": against(
            grpo, [with_mean(grpo.mean - 0.05)], test="non_inferiority", margin_points=5
        ),
        "skewed opposite ways": against(with_mean(0.5), [with_mean(0.88)], margin_points=38),
        "only one arm collapses, 3 in 200": against(with_mean(0.7, 0), [with_mean(0.7)]),
        "only one arm collapses, 1 in 20": against(with_mean(0.61, 0), [with_mean(0.61, 0.05)]),
        "only one arm collapses, 1 in 8": against(with_mean(0.61, 0), [with_mean(0.61, often)]),
        "the same, against a steady arm": against(Arm(0.61, 0.03, 0), [with_mean(0.61, often)]),
        "saving": saving(plus, grpo, 0),
        "saving, to within 5 points": saving(plus, grpo, 5),
        "saving, 1 in 8 collapses": saving(replace(plus, collapses=often), grpo, 10),
    }


def pilot_arms() -> dict[str, Arm]:
    def fitted(accuracy_S: np.ndarray) -> Arm:
        healthy_S = accuracy_S[accuracy_S > 0.1]
        mean = healthy_S.mean()
        variance = max(0.01**2, healthy_S.var(ddof=1) - mean * (1 - mean) / PROBLEMS)
        return Arm(mean, variance**0.5, 1 - len(healthy_S) / len(accuracy_S))

    return {name: fitted(np.array(counts) / PROBLEMS) for name, counts in PILOT["correct"].items()}


def mixes() -> dict[str, Scenario]:
    arms, declared = pilot_arms(), PILOT["contrasts"]
    used = {each[key]: arms[each[key]] for each in declared for key in ("arm", "against")}
    grpo, large, small = Arm(0.82), Arm(0.52), Arm(0.72)
    return {
        "the pilot's contrasts": Scenario(used, [Contrast(**each) for each in declared]),
        "the pilot's arms against GRPO": against(arms.pop("grpo"), list(arms.values())),
        "8 of 30 points, 2 of 10": against(grpo, [large] * 8 + [small] * 2),
        "5 of 30 points, 5 of 10": against(grpo, [large] * 5 + [small] * 5),
        "10 of 10 points": against(grpo, [small] * 10),
    }


def studies_of(scenario: Scenario, seed: int, count: int, cap: int = CAP) -> Iterator[Results]:
    draws = np.random.default_rng(seed)
    return (scenario.simulate(draws, cap) for _ in range(count))


def errors(scenario: Scenario, seed: int, count: int, caps: Sequence[int] = (CAP,)) -> dict:
    """With several `caps`, the user raises the cap while a contrast is open."""
    wrong, covered = [], []
    for results in studies_of(scenario, seed, count, caps[-1]):
        seen = []
        for cap in caps:
            answers = answer_contrasts(replace(results, study=results.study | {"max_seeds": cap}))
            seen += (judged := [scenario.judge(each) for each in answers])
            if all(each.mark != INCONCLUSIVE for each in answers):
                break
        wrong.append(any(is_wrong for is_wrong, _ in seen))
        covered += [is_covered for _, is_covered in judged]
    return {"studies": count, "wrong": np.mean(wrong), "covered": np.mean(covered)}


def stops(scenario: Scenario, seed: int, count: int) -> dict:
    """The share of studies in which the first contrast is decided within so many seeds."""
    firsts = [answer_contrasts(each)[0] for each in studies_of(scenario, seed, count, 8)]
    seeds = [each.found.seeds if each.found and each.found.is_clear else inf for each in firsts]
    return {"studies": count} | {f"by_{n}": np.mean(np.less_equal(seeds, n)) for n in (3, 5, 8)}


def fixed(results: Results, seeds: int) -> Results:
    arms = {name: replace(arm, runs=arm.runs[:seeds]) for name, arm in results.arms.items()}
    return replace(results, arms=arms, study=results.study | {"max_seeds": None})


def runs_needed(scenario: Scenario, seed: int, count: int) -> dict:
    def power(answers: Sequence[Answer]) -> float:
        decided = [each for each in answers if each.is_decided]
        return sum(not scenario.judge(each)[0] for each in decided) / len(answers)

    runs, powers, fixed_powers, judged = [], [], [], []
    for results in studies_of(scenario, seed, count):
        answers, seeds = answer_contrasts(results), Counter[str]()
        for each in answers:
            assert each.found
            seeds |= {each.contrast[key]: each.found.seeds for key in ("arm", "against")}
        runs.append(seeds.total())
        powers.append(power(answers))
        judged.append([scenario.judge(each) for each in answers])
        fixed_powers.append([power(answer_contrasts(fixed(results, n))) for n in FIXED_SEEDS])
    curve = np.maximum.accumulate(np.mean(fixed_powers, axis=0))
    fixed_runs = len(scenario.arms) * np.interp(np.mean(powers), curve, FIXED_SEEDS)
    return {
        "studies": count,
        "wrong": np.array(judged)[..., 0].any(axis=1).mean(),
        "covered": np.array(judged)[..., 1].mean(),
        "power": np.mean(powers),
        "runs": np.mean(runs),
        "fixed_runs": fixed_runs,
        "ratio": np.mean(runs) / fixed_runs,
        "power_of_all_at_cap": curve[-1],
        "ratio_to_all_at_cap": np.mean(runs) / (CAP * len(scenario.arms)),
    }


def bounded(scenario: Scenario, seed: int, count: int, share: float) -> dict:
    """How often the table of savings gives an interval with an upper end, on eight seeds."""
    ratios = [
        found.ratios["generated_tokens"]
        for results in studies_of(scenario, seed, count, 8)
        if (found := reach(results, *results.arms.values(), share))
    ]
    return {"studies": count, "bounded": np.mean([(each.high or inf) < inf for each in ratios])}


def measure(seed: int, studies: int) -> Iterator[tuple[str, dict]]:
    """Slower scenarios get fewer studies."""
    for name, each in nulls().items():
        is_slow = len(each.contrasts) > 1 or each.contrasts[0].test == "saving"
        yield f"null: {name}", errors(each, seed, studies // 4 if is_slow else studies)
    yield "null: cap raised twice", errors(nulls()["equal arms"], seed, studies, (7, 10, CAP))
    arms = pilot_arms()
    for name, reference, arm in (
        ("pair against grpo", arms["grpo"], arms["pair"]),
        ("pair_batch against single_rollout", arms["single_rollout"], arms["pair_batch"]),
        ("45 points, spreads of 5", Arm(0.9, 0.05), Arm(0.45, 0.05)),
    ):
        for size in (1, 12):
            family = against(reference, [arm, *[reference] * (size - 1)])
            yield f"stop: {name}, of {size}", stops(family, seed, studies // 4)
    for name in ("pair_plus", "single_rollout"):
        race = against(arms["grpo"], [arms[name]], test="saving")
        for share in (1, MOST_OF_THE_GAIN):
            yield (
                f"saving: {name}, {share:.0%} of the gain",
                bounded(race, seed, studies // 10, share),
            )
    for name, each in mixes().items():
        yield f"mix: {name}", runs_needed(each, seed, studies // 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    found = measure(arguments.seed, arguments.studies)
    if arguments.json:
        print(json.dumps(dict(found), indent=2))
        return
    for name, row in found:
        print(f"{name:48}", *(f"{key} {value:.4g}" for key, value in row.items()), sep="  ")


if __name__ == "__main__":
    main()

"""Studies whose true differences are known."""

from scipy.special import expit

from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.analysis.report.comparisons import against
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.verdict import verdict

SIZES = {"large": 120, "small": 30}


def simulate(draws, lifts, seeds, spread=0.15, taste=0.4, collapse=0.0, contrast=()):
    """Arms differ by seed and by problem, but on average by their `lifts` alone, in logits."""
    difficulty = {name: draws.normal(0, 1.5, size) for name, size in SIZES.items()}
    seed_effect_S, arms = draws.normal(0, 0.2, seeds), {}
    for arm, lift in lifts.items():
        suited = {name: draws.normal(0, taste, size) for name, size in SIZES.items()}
        runs = []
        for seed in range(seeds):
            shift = (
                lift
                + seed_effect_S[seed]
                + draws.normal(0, spread)
                - 2 * (draws.random() < collapse)
            )
            solved = {n: draws.binomial(2, expit(shift + difficulty[n] + suited[n])) for n in SIZES}
            metrics = {
                name: BenchmarkMetrics("math", 2, each / 2, each, 0, 0)
                for name, each in solved.items()
            }
            runs.append(RunResults(seed, {1.0: Measurement(1, 1, 0, 1, 1, metrics)}, None, []))
        arms[arm] = ArmResults(arm, runs, arm, is_control=arm == "rloo")
    study = {"arms": lifts, "contrast": list(contrast), "data": {"benchmarks": SIZES}}
    return Results(
        study | {"training": {"budget_steps": None}, "contrasts": {}}, None, arms, [], None, None
    )


def read(results):
    found = verdict(results, against(results, results.reference, list(results.arms)))
    return " ".join(found.sentences)

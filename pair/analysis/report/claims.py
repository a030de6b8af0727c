"""The PAIR paper's claims, ablations and gates, tested on this study.

This is the only part of the report that knows methods by name.

Axes: S seeds, P problems, C checkpoints.
"""

from collections.abc import Iterator, Mapping
from math import inf
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from pair.analysis.audit.store import FLOORS
from pair.analysis.pages import UNCORRECTED, excludes_zero, gap
from pair.analysis.report.caveats import timing_obstacle
from pair.analysis.report.comparisons import (
    INCONCLUSIVE,
    NOT_RUN,
    REFUTED,
    SUPPORTED,
    WITHHELD,
    Families,
    MatchedOn,
    against,
    difference,
    paired,
    pool,
)
from pair.analysis.report.results import AVERAGE, ArmResults, Results, RunResults, shared_seeds
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.report.targets import reach
from pair.analysis.statistics import MIN_SEEDS, TAIL, Difference, Estimate, corrected, paired_test
from pair.analysis.tables import Cell, Column, Table, TableRow
from pair.core.metered import PHASES
from pair.methods.pair.settings import ABLATIONS

PAIR = "pair"
# A ratio meets a claimed one if it is at most this much higher.
SLACK = 0.05

ACCURACY: dict[str, tuple[float, str, MatchedOn]] = {
    "More accurate than GRPO at equal steps": (0.042, "grpo", "steps"),
    # The smaller of its two leads, 1.2 and 1.4 points.
    "More accurate than DUET at equal tokens": (0.012, "duet", "tokens"),
    "The correction raises accuracy": (0.021, "pair_no_correction", "tokens"),
}
COST_RATIOS = {
    "Half of GRPO's tokens at equal steps": (0.49, "generated_tokens", "pretraining_tokens"),
    "Less time than GRPO at equal steps": (0.58, "seconds", "pretraining_seconds"),
}
MSE_RATIOS = {
    "Lower MSE than uniform selection": (0.145 / 0.154, "uniform_ht"),
    "Lower MSE than pointwise selection": (0.145 / 0.174, "pointwise_ht"),
    "Lower MSE than marginal weights": (0.145 / 0.195, "marginal_only"),
    "Lower MSE than no correction": (0.145 / 0.218, "unweighted_finished"),
}
AVERAGES = {"Qwen/Qwen3-1.7B": 0.492, "Qwen/Qwen3-4B": 0.571}
BENCHMARKS = {"math500", "aime24", "amc23", "olympiadbench", "livecodebench"}

NO_TEST = "no test"
PASSES, FAILS = "passes", "fails"
GATE_TOLERANCE = 0.05


def ablations(results: Results) -> dict[str, Difference]:
    """The differences of PAIR's variants from the arm of that name."""
    return against(
        results, PAIR, [name for name, arm in results.arms.items() if arm.method == PAIR]
    )


def is_ablation(name: str) -> bool:
    return name in ABLATIONS


def claims_table(results: Results, families: Families) -> Table:
    """Each claim, as the paper's abstract and two summaries give it, if the study trained PAIR.

    A claim is refuted if the whole interval falls short of the paper's figure. Otherwise it is
    supported if the interval rules out no effect, and inconclusive if it does not.
    """
    columns = [Column("paper", "The paper"), Column("ours", "This study"), Column("mark", "Result")]
    rows = []
    if pair := _arm(results, PAIR):
        rows = [
            *_accuracy(results, pair, families),
            *_costs(results, pair),
            _cost_to_target(results, pair),
            *_gradients(results),
            *_averages(results, pair),
        ]
    return Table(Column("claim", "Claim"), columns, rows)


def judge_ratio(ours: Estimate, paper: float) -> str:
    """For a ratio that the paper claims to be small."""
    if ours.low is None or ours.high is None:
        return INCONCLUSIVE
    if ours.low > paper + SLACK:
        return REFUTED
    return SUPPORTED if ours.mean <= paper + SLACK and ours.high < 1 else INCONCLUSIVE


def _claim(claim: str, paper: str, ours: str, mark: str = NOT_RUN, *arms: ArmResults) -> TableRow:
    changes = [
        f"{arm.name} has {key}: {value}" for arm in arms for key, value in arm.changes.items()
    ]
    return TableRow(claim, [paper, ours, mark], note="; ".join(changes) or None)


def _lacking(results: Results, name: str, matched_on: MatchedOn) -> str:
    """Why PAIR cannot be compared with that method."""
    if _arm(results, name) is None:
        return f"needs a finished run of {name}"
    if matched_on == "tokens" and results.budget_unit == "steps":
        return "needs a budget in tokens"
    if matched_on == "steps":
        return f"needs an evaluation.matched_steps that every run of both {PAIR} and {name} reaches"
    return f"needs a seed that both {PAIR} and {name} have finished"


def _lacking_audit(results: Results) -> str:
    if results.audit:
        return "needs audited groups with both right and wrong answers"
    return "needs the audit"


def _arm(results: Results, name: str) -> ArmResults | None:
    """The arm that runs the paper's method of that name. One with the very name comes first."""
    if name in results.study["arms"] and name not in results.arms:
        return None
    method, correction = ("pair", "none") if name == "pair_no_correction" else (name, None)
    fitting = [
        arm
        for arm in results.arms.values()
        if arm.method == method
        and (
            arm.name == name or (arm.changes.get("correction") == correction and not arm.is_control)
        )
    ]
    return min(fitting, key=lambda arm: (arm.name != name, len(arm.changes)), default=None)


def _accuracy(results: Results, pair: ArmResults, families: Families) -> Iterator[TableRow]:
    rivals = {claim: _arm(results, name) for claim, (_, name, _) in ACCURACY.items()}
    differences = corrected(
        {
            claim: difference(pair, rival, results.benchmarks, matched_on)
            for claim, (_, _, matched_on) in ACCURACY.items()
            if matched_on in ("steps", results.budget_unit) and (rival := rivals[claim])
        }
    )
    for claim, (size, method, matched_on) in ACCURACY.items():
        found, rival, paper = differences.get(claim), rivals[claim], gap(Estimate(size))
        if found is None or rival is None:
            yield _claim(claim, paper, _lacking(results, method, matched_on))
            continue
        if found.is_withheld:
            yield _claim(claim, paper, WITHHELD, INCONCLUSIVE)
            continue
        # What the page leaves to chance in one place is not supported in another.
        same_tests = [
            each
            for reference, family in families
            for name, each in family.items()
            if {name, reference} == {pair.name, rival.name} and matched_on == results.budget_unit
        ]
        estimate, ours = found.estimate, gap(found.estimate)
        is_gain = estimate.mean > 0 and all(each.is_clear for each in (found, *same_tests))
        mark = SUPPORTED if is_gain else INCONCLUSIVE
        if found.p is not None and estimate.high is not None and estimate.high < size:
            mark, ours = REFUTED, ours + ": a real gain, but a smaller one" * is_gain
        elif not is_gain and estimate.mean > 0 and excludes_zero(estimate):
            ours += f", but {UNCORRECTED}"
        yield _claim(claim, paper, ours, mark, pair, rival)


def _costs(results: Results, pair: ArmResults) -> Iterator[TableRow]:
    """The paper's savings are those of a step, so head pretraining stands apart."""
    grpo = _arm(results, "grpo")
    for claim, (paper, cost, pretraining) in COST_RATIOS.items():
        pairs = paired(pair, grpo, "steps") if grpo else []
        if grpo is None or not pairs:
            yield _claim(claim, f"{paper}×", _lacking(results, "grpo", "steps"))
        elif pair.is_mixed_with(grpo):
            yield _claim(claim, f"{paper}×", WITHHELD, INCONCLUSIVE)
        elif cost == "seconds" and timing_obstacle([pair, grpo]):
            yield _claim(claim, f"{paper}×", "the runs were not timed alike", INCONCLUSIVE)
        else:
            total_S, heads_S, full_S = np.transpose(
                [
                    (getattr(own, cost), getattr(own, pretraining), getattr(other, cost))
                    for own, other in pairs
                ]
            )
            ratio = _ratio_over_seeds(total_S - heads_S, full_S)
            ours = f"{_times(ratio)} in training steps"
            if heads_S.any():
                ours += f"; {total_S.sum() / full_S.sum():.2f}× with head pretraining"
            mark = judge_ratio(ratio, paper)
            if cost == "generated_tokens":
                ours, mark = f"{ours}. Its settings fix this share, so it only checks them", NO_TEST
            else:
                ours += _layout_note(pair, grpo)
            yield _claim(claim, f"{paper}×", ours, mark, pair, grpo)


def _layout_note(pair: ArmResults, grpo: ArmResults) -> str:
    """An engine with room to spare waits for the longest response, however few others it has."""
    logs = [[run.steps for run in arm.runs] for arm in (pair, grpo)]
    columns = ["decoding_passes", *(f"{phase}_seconds" for phase in PHASES)]
    if any(each is None or not {*columns} <= {*each.columns} for log in logs for each in log):
        return ""
    own, usual = (
        pl.concat(each.select(columns) for each in log if each is not None).mean().row(0)
        for log in logs
    )
    return (
        f". GRPO spent {usual[1] / sum(usual[1:]):.0%} of its time generating, and a step of PAIR "
        f"needed {own[0] / usual[0]:.2f}× its decoding passes, which set that time where a GPU has "
        "few rollouts. So this ratio holds for this batch and layout only"
    )


def _ratio_over_seeds(spent_S: np.ndarray, full_S: np.ndarray) -> Estimate:
    """The interval is by the delta method. No benchmark problem affects what a step costs."""
    ratio, seeds = float(spent_S.sum() / full_S.sum()), len(spent_S)
    if seeds < MIN_SEEDS:
        return Estimate(ratio)
    error = (spent_S - ratio * full_S).std(ddof=1) / seeds**0.5 / full_S.mean()
    radius = float(stdtrit(seeds - 1, 1 - TAIL) * error)
    return Estimate(ratio, max(0, ratio - radius), ratio + radius)


def _cost_to_target(results: Results, pair: ArmResults) -> TableRow:
    claim, paper, grpo = "GRPO's accuracy on half of its tokens", 0.49, _arm(results, "grpo")
    if grpo is None or results.untrained is None or not shared_seeds(pair, grpo):
        return _claim(claim, f"{paper}×", "needs a seed of grpo, and of the untrained model")
    if pair.is_mixed_with(grpo):
        return _claim(claim, f"{paper}×", WITHHELD, INCONCLUSIVE)
    found = reach(results, pair, grpo)
    if found is None:
        return _claim(claim, f"{paper}×", "GRPO gained no accuracy to match", INCONCLUSIVE)
    ratio = found.ratios["generated_tokens"]
    ours = _times(ratio)
    if found.tokens_without_pretraining < found.tokens < inf:
        apart = ratio.mean * found.tokens_without_pretraining / found.tokens
        ours += f" with head pretraining; {apart:.2f}× without"
    return _claim(claim, f"{paper}×", ours, judge_ratio(ratio, paper), pair, grpo)


def _times(ratio: Estimate) -> str:
    value, interval = Column("ratio", "Ratio", ".2f").parts(ratio)
    text = "not reached" if ratio.mean == inf else f"{value}×"
    return f"{text} (95% interval {interval})" if interval else text


def _gradients(results: Results) -> Iterator[TableRow]:
    rows = {row["estimator"]: row for row in results.audit.first_selection} if results.audit else {}
    for claim, paper, estimator, if_none, if_biased in (
        ("Its gradient is unbiased", "bias 0.0019", "pair", SUPPORTED, REFUTED),
        (
            "Selection without weights is biased",
            "bias 0.0227",
            "unweighted_fixed",
            INCONCLUSIVE,
            SUPPORTED,
        ),
    ):
        if (row := rows.get(estimator)) and row["noise_floor"]:
            floors = row["bias"] / row["noise_floor"]
            mark = if_biased if floors > FLOORS else if_none
            yield _claim(claim, paper, f"bias of {floors:.1f} noise floors", mark)
        else:
            yield _claim(claim, paper, _lacking_audit(results))
    for claim, (ratio, estimator) in MSE_RATIOS.items():
        if rows and (row := rows[estimator])["mse"]:
            ours = Estimate(
                rows["pair"]["mse"] / row["mse"], row["pair_ratio_low"], row["pair_ratio_high"]
            )
            text = _times(ours) + ", with no interval to judge it by" * (ours.low is None)
            yield _claim(claim, f"{ratio:.2f}×", text, judge_ratio(ours, ratio))
        else:
            yield _claim(claim, f"{ratio:.2f}×", _lacking_audit(results))


def _averages(results: Results, pair: ArmResults) -> Iterator[TableRow]:
    study = results.study
    sources = {each["source"] for each in study["data"]["benchmarks"].values()}
    for model, paper in AVERAGES.items():
        claim = f"Average accuracy with {model.partition('/')[2]}"
        if (study["model"]["name"], sources) != (model, BENCHMARKS):
            yield _claim(claim, f"{paper:.1%}", f"needs {model} and the paper's five benchmarks")
            continue
        ours = pool([run.final for run in pair.runs], results.columns).accuracy[AVERAGE]
        assert ours.high is not None
        mark = REFUTED if ours.high < paper else SUPPORTED if ours.mean >= paper else INCONCLUSIVE
        figure = f"{ours.mean:.1%} (95% interval {ours.low:.1%} to {ours.high:.1%})"
        is_sound = len(pair.runs) >= MIN_SEEDS and not (
            pair.has_failures or pair.is_mixed_with(pair)
        )
        yield _claim(claim, f"{paper:.1%}", figure, mark if is_sound else INCONCLUSIVE, pair)


def gates_table(results: Results) -> Table:
    """The paper's three gates, for every arm that allocates rollouts.

    A method fails if it raises the gradient's error at equal tokens, if it overruns its budget by
    more than 5% on average, or if it gains accuracy only by having more tokens verified.
    """
    audited = {}
    if results.audit:
        first = results.audit.record["checkpoints"][0]["name"]
        found = results.audit.audit.filter(checkpoint=first).to_dicts()
        audited = {row["estimator"]: row for row in found}
    columns = [
        Column("error_gate", "Gate 1: gradient error"),
        Column("efficiency", "Efficiency per token", ".2f", has_interval=True),
        Column("budget_gate", "Gate 2: budget"),
        Column("step_overrun", "Overrun of a step", "+z.0%"),
        Column("run_overrun", f"A run's tokens over {results.reference}'s", "+z.0%"),
        Column("verified_gate", "Gate 3: verified tokens"),
        Column("verified_ratio", f"Verified tokens, × {results.reference}", ".2f"),
    ]
    note = f"the comparison with {results.reference} is {WITHHELD}"

    def row(arm: ArmResults) -> TableRow:
        own = audited.get(arm.name, {})
        cells = [*_error_gate(own), *_budget_gate(results, arm, own), *_verified_gate(results, arm)]
        return arm_row(arm, cells, note if _is_mixed(results, arm) else None)

    return Table(ARM, columns, [row(arm) for arm in results.arms.values() if arm.allocates])


def _is_mixed(results: Results, arm: ArmResults) -> bool:
    reference = results.arms.get(results.reference)
    return reference is not None and arm.is_mixed_with(reference)


def _error_gate(audited: Mapping[str, Any]) -> list[Cell]:
    if audited.get("efficiency") is None:
        return [NOT_RUN, None]
    found, mark = Estimate.in_row(audited, "efficiency"), INCONCLUSIVE
    if found.high is not None and found.high < 1:
        mark = FAILS
    # Efficiency counts noise alone, so it cannot clear an arm whose gradient is biased.
    elif found.low is not None and found.low >= 1 and not audited["biased"]:
        mark = PASSES
    return [mark, found]


def _budget_gate(results: Results, arm: ArmResults, audited: Mapping[str, Any]) -> list[Cell]:
    of_step, of_run = audited.get("overrun"), None
    if results.budget_unit == "tokens" and not _is_mixed(results, arm):
        # Every run overshoots in its last step, so an arm may spend what the reference did.
        reference = results.arms.get(results.reference)
        allowed = _spent(reference) if reference else results.study["training"]["budget_tokens"]
        of_run = _spent(arm) / allowed - 1
    if any(each is not None and each > GATE_TOLERANCE for each in (of_step, of_run)):
        return [FAILS, of_step, of_run]
    return [NOT_RUN if of_step is None else PASSES, of_step, of_run]


def _spent(arm: ArmResults) -> float:
    return fmean(run.final.generated_tokens for run in arm.runs)


def _verified_gate(results: Results, arm: ArmResults) -> list[Cell]:
    reference = results.arms.get(results.reference)
    gain = difference(arm, reference, results.benchmarks) if reference else None
    if reference is None or gain is None:
        return [NOT_RUN, None]
    if gain.is_withheld:
        return [INCONCLUSIVE, None]
    others = {run.seed: run for run in reference.runs}
    pairs = [(run, others[run.seed]) for run in arm.runs if run.seed in others]
    totals = [[_verified_C(results, run)[-1] for run in pair] for pair in pairs]
    own, usual = np.sum(totals, axis=0)
    ratio = float(own / usual) if usual else None
    if gain.estimate.mean <= 0:
        return ["no gain", ratio]
    if ratio is not None and ratio <= 1 + GATE_TOLERANCE:
        return [PASSES, ratio]
    if not gain.is_clear:
        return [INCONCLUSIVE, ratio]
    tables = [
        np.stack(
            [
                _accuracy_at(results, run, min(total), name)
                - _accuracy_at(results, other, min(total), name)
                for (run, other), total in zip(pairs, totals, strict=True)
            ]
        )
        for name in results.benchmarks
    ]
    left = paired_test(tables)
    mark = FAILS if left.estimate.mean <= 0 else PASSES if left.is_clear else INCONCLUSIVE
    return [mark, ratio]


def _verified_C(results: Results, run: RunResults) -> list[int]:
    """The tokens of all rollouts that were graded up to each checkpoint."""
    assert run.rollouts is not None
    graded = run.rollouts.filter(pl.col("reward").is_not_null())
    return [
        int(graded.filter(pl.col("step") <= each.step)["tokens"].sum())
        for each in results.curve_of(run)
    ]


def _accuracy_at(results: Results, run: RunResults, verified: int, benchmark: str) -> np.ndarray:
    """By problem, on a straight line between the checkpoints."""
    verified_C = _verified_C(results, run)
    weight_C = [np.interp(verified, verified_C, row) for row in np.eye(len(verified_C))]
    accuracy_CP = [each.metrics[benchmark].accuracy_P for each in results.curve_of(run)]
    return np.array(weight_C) @ np.array(accuracy_CP)

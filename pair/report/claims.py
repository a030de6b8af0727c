"""Each claim of the PAIR paper, as its abstract and two summaries give it, beside this study."""

from collections.abc import Iterator
from math import inf
from statistics import fmean

from pair.report.differences import MatchedOn, corrected, difference, measurements
from pair.report.results import AVERAGE, Arm, Results
from pair.report.summary import pool
from pair.report.tables import Column, Row, Table
from pair.report.targets import reach
from pair.report.verdict import in_points

UNTESTED = "not tested at this scale"
# A measured bias is taken for none up to this many noise floors.
FLOORS = 2
# A ratio of costs supports a claimed one if it is at most this much higher.
SLACK = 0.05

ACCURACY: dict[str, tuple[str, str, str, MatchedOn]] = {
    "More accurate than GRPO at equal steps": ("+4.2 points", "pair", "grpo", "steps"),
    "More accurate than DUET at equal tokens": ("+1.2 and +1.4 points", "pair", "duet", "tokens"),
    "The correction raises accuracy": ("+2.1 points", "pair", "pair_no_correction", "tokens"),
}
COSTS = {
    "Half of GRPO's tokens at equal steps": (0.49, "generated_tokens"),
    "Less time than GRPO at equal steps": (0.58, "seconds"),
}
MSE_RATIOS = {
    "Lower MSE than uniform selection": (0.145 / 0.154, "uniform_ht"),
    "Lower MSE than pointwise selection": (0.145 / 0.174, "pointwise_ht"),
    "Lower MSE than marginal weights": (0.145 / 0.195, "marginal_only"),
    "Lower MSE than no correction": (0.145 / 0.218, "unweighted_finished"),
}
AVERAGES = {"Qwen/Qwen3-1.7B": 0.492, "Qwen/Qwen3-4B": 0.571}
BENCHMARKS = {"math500", "aime24", "amc23", "olympiadbench", "livecodebench"}


def claims_table(results: Results) -> Table:
    columns = [Column("paper", "The paper"), Column("ours", "This study"), Column("mark", "Here")]
    parts = (_accuracy, _costs, _gradients, _averages)
    return Table(
        Column("claim", "Claim"), columns, [row for each in parts for row in each(results)]
    )


def _claim(claim: str, paper: str, ours: str | None = None, holds: bool | None = None) -> Row:
    mark = UNTESTED if holds is None else "supported" if holds else "not supported"
    return Row(claim, [paper, ours, mark])


def _arm(results: Results, name: str) -> Arm | None:
    """An arm of that name stands for the paper's only if it runs the paper's method."""
    arm = results.arms.get(name)
    return arm if arm and arm.method == name.partition("_")[0] else None


def _accuracy(results: Results) -> Iterator[Row]:
    differences = corrected(
        {
            claim: difference(arm, other, results.benchmarks, matched_on)
            for claim, (_, first, second, matched_on) in ACCURACY.items()
            if (arm := _arm(results, first)) and (other := _arm(results, second))
        }
    )
    for claim, (paper, *_) in ACCURACY.items():
        if found := differences.get(claim):
            holds = None if found.p is None else found.is_clear and found.estimate.mean > 0
            yield _claim(claim, paper, in_points(found), holds)
        else:
            yield _claim(claim, paper)


def _costs(results: Results) -> Iterator[Row]:
    pair, grpo = _arm(results, "pair"), _arm(results, "grpo")
    own, other = (measurements(arm, "steps") if arm else {} for arm in (pair, grpo))
    seeds = own.keys() & other.keys()
    for claim, (paper, cost) in COSTS.items():
        if seeds:
            spent, full = (fmean(getattr(each[s], cost) for s in seeds) for each in (own, other))
            yield _claim(claim, f"{paper}×", f"{spent / full:.2f}×", spent / full <= paper + SLACK)
        else:
            yield _claim(claim, f"{paper}×")

    claim, paper = "GRPO's accuracy on half of its tokens", 0.49
    if pair and grpo and (found := reach(results, pair, grpo)):
        ratio = found.ratios["generated_tokens"]
        ours = "not reached" if ratio.mean == inf else f"{ratio.mean:.2f}×"
        holds = None if ratio.high is None else ratio.mean <= paper + SLACK and ratio.high < 1
        yield _claim(claim, f"{paper}×", ours, holds)
    else:
        yield _claim(claim, f"{paper}×")


def _gradients(results: Results) -> Iterator[Row]:
    rows = {}
    if audit := results.audit:
        selection = audit.selection.filter(checkpoint=audit.record["checkpoints"][0]["name"])
        if selection["exact_mse"].gt(0).any():
            rows = {row["estimator"]: row for row in selection.to_dicts()}

    for claim, paper, estimator, biased in (
        ("Its gradient is unbiased", "bias 0.0019", "pair", False),
        ("Selection without weights is biased", "bias 0.0227", "unweighted_fixed", True),
    ):
        if row := rows.get(estimator):
            floors = row["bias"] / row["noise_floor"]
            yield _claim(claim, paper, f"{floors:.1f} noise floors", (floors > FLOORS) == biased)
        else:
            yield _claim(claim, paper)
    for claim, (ratio, estimator) in MSE_RATIOS.items():
        if rows and rows[estimator]["mse"]:
            ours = rows["pair"]["mse"] / rows[estimator]["mse"]
            yield _claim(claim, f"{ratio:.2f}×", f"{ours:.2f}×", ours < 1)
        else:
            yield _claim(claim, f"{ratio:.2f}×")


def _averages(results: Results) -> Iterator[Row]:
    study, pair = results.study, _arm(results, "pair")
    sources = {each["source"] for each in study["data"]["benchmarks"].values()}
    for model, paper in AVERAGES.items():
        claim = f"Average accuracy with {model.partition('/')[2]}"
        if pair and (study["model"]["name"], sources) == (model, BENCHMARKS):
            ours = pool([run.final for run in pair.runs], results.columns).accuracy[AVERAGE]
            yield _claim(claim, f"{paper:.1%}", f"{ours.mean:.1%}", (ours.high or 0) >= paper)
        else:
            yield _claim(claim, f"{paper:.1%}")

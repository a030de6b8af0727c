"""A budget in stages: how each arm stood at the end of each, so that a lead that fades is seen."""

from collections.abc import Iterator

from pair.analysis.pages import gap, listed
from pair.analysis.report.comparisons import against
from pair.analysis.report.results import Results
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.statistics import Difference
from pair.analysis.tables import Column, Table

Stages = dict[int, dict[str, Difference]]
"""By the budget at a stage's end, the differences from the reference. Empty with one stage."""


def by_stage(results: Results) -> Stages:
    key = f"budget_{results.budget_unit}"
    return {
        stage.study["training"][key]: against(stage, stage.reference, list(stage.arms))
        for stage in map(Results.without_added_seeds, (*results.earlier_stages, results))
        if results.earlier_stages
    }


def stages_table(results: Results, stages: Stages) -> Table:
    columns = [
        Column(
            f"difference:{budget}", f"Lead in points at {budget:,} {results.budget_unit}", "+z.1%"
        )
        for budget in stages
    ]
    rows = [
        arm_row(results.arms[name], [each[name].estimate for each in stages.values()])
        for name in next(reversed(stages.values()), ())
    ]
    return Table(ARM, columns, rows)


def stage_findings(results: Results, stages: Stages) -> Iterator[str]:
    for budget, differences in stages.items():
        if not differences:
            continue
        name, best = next(iter(differences.items()))
        standing = f"the best of the other arms is {name}, {gap(best.estimate, results.reference)}"
        winners = [arm for arm, each in differences.items() if _is_ahead(each)]
        shown = f"{listed(winners)} {'are' if winners[1:] else 'is'}" if winners else "No arm is"
        yield f"At {budget:,} {results.budget_unit}, {standing}. {shown} shown to be better there."


def _is_ahead(found: Difference) -> bool:
    return found.is_clear and found.estimate.mean > 0

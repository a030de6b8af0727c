"""The contrasts that a study declared in advance, each answered as one of a family.

A contrast claims that an arm's accuracy, less that of another, lies above a bar. The bar is the
margin for superiority, and minus the margin for non-inferiority. A two-sided test against the bar
supports or refutes the claim, so one correction covers wrong answers of both kinds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pair.analysis.pages import counted, gap, listed
from pair.analysis.report.comparisons import (
    INCONCLUSIVE,
    REFUTED,
    SUPPORTED,
    WITHHELD,
    Families,
    difference,
    paired,
)
from pair.analysis.report.results import Results
from pair.analysis.sequential import looks
from pair.analysis.statistics import MIN_SEEDS, Difference, Estimate, corrected
from pair.analysis.tables import Column, Table, TableRow

Contrast = Mapping[str, Any]
"""As the report's job stores it: its `arm`, `against`, `test` and `margin_points`."""


@dataclass(frozen=True)
class Answer:
    name: str
    contrast: Contrast
    found: Difference | None
    """Its `p` is against the bar. None if the two arms have finished no seed in common."""
    token_ratio: float | None
    wants_seeds: int | None = None
    """How many seeds both arms need for its next look. None once it has stopped."""
    seeds_to_decide: int | None = None
    """Roughly how many in all would decide it, if its estimate is true. None if none would."""

    @property
    def mark(self) -> str:
        if self.found is None or not self.found.is_clear:
            return INCONCLUSIVE
        return SUPPORTED if self.found.estimate.mean > _bar(self.contrast) else REFUTED

    @property
    def question(self) -> str:
        arm, other, margin = (self.contrast[key] for key in ("arm", "against", "margin_points"))
        size = f"{margin:g} point{'s' * (margin != 1)}"
        if self.contrast["test"] == "non_inferiority":
            return f"Does {arm} keep the accuracy of {other}, to within {size}?"
        return f"Does {arm} beat {other}{f' by more than {size}' * bool(margin)}?"


def answer_contrasts(results: Results) -> list[Answer]:
    answers = [_uncorrected(results, name, each) for name, each in results.contrasts.items()]
    tested = {each.name: each.found for each in answers if each.found and each.found.p is not None}
    # A contrast that cannot be tested still counts, or a missing run would make the others easier.
    untested = dict.fromkeys(results.contrasts, Difference(Estimate(0), 0, 1.0))
    family = corrected(untested | tested)
    answers = [
        replace(each, found=family[each.name]) if each.name in tested else each for each in answers
    ]
    return [replace(each, wants_seeds=_next_look(results, each)) for each in answers]


def _next_look(results: Results, answer: Answer) -> int | None:
    most, found = results.study.get("max_seeds"), answer.found
    if not most or found is None or found.p is None or found.is_clear:
        return None
    return next((n for n in looks(len(results.study["seeds"]), most) if n > found.seeds), None)


def _uncorrected(results: Results, name: str, contrast: Contrast) -> Answer:
    arm, other = (results.arms.get(contrast[key]) for key in ("arm", "against"))
    if arm is None or other is None:
        return Answer(name, contrast, None, None)
    finals = paired(arm, other, "tokens")
    spent, usual = (sum(each[side].generated_tokens for each in finals) for side in (0, 1))
    found = difference(arm, other, results.benchmarks, null=_bar(contrast))
    return Answer(name, contrast, found, spent / usual if usual else None)


def _bar(contrast: Contrast) -> float:
    sign = -1 if contrast["test"] == "non_inferiority" else 1
    return sign * contrast["margin_points"] / 100


def plain_tests(answers: Sequence[Answer]) -> Families:
    """The contrasts that test for any difference at all, as the page's other tests do."""
    return [
        (each.contrast["against"], {each.contrast["arm"]: each.found})
        for each in answers
        if each.found and not _bar(each.contrast)
    ]


def tally(answers: Sequence[Answer], unit: str) -> str:
    marks = [each.mark for each in answers]
    counts = [
        f"{count} {'is' if count == 1 else 'are'} {mark}"
        for mark in (SUPPORTED, REFUTED, INCONCLUSIVE)
        if (count := marks.count(mark))
    ]
    outcome = listed(counts) if len(answers) > 1 else f"it is {marks[0]}"
    declared = counted(len(answers), "contrast")
    return f"The study declared {declared} in advance. At equal {unit}, {outcome}."


def in_words(answer: Answer, unit: str) -> str:
    found, opening = answer.found, f"{answer.question} {answer.mark.capitalize()}."
    if found is None:
        return f"{opening} The two arms have finished no seed in common."
    if found.is_withheld:
        return f"{opening} The answer is {WITHHELD}."
    text = f"{opening} It ends {gap(found.estimate)}"
    if unit == "steps" and answer.token_ratio is not None:
        text += f", on {answer.token_ratio:.2f} times the tokens"
    if found.p is None:
        return f"{text}. A test needs {MIN_SEEDS} seeds, two problems and no failed run."
    low, high = found.estimate.low, found.estimate.high
    looks_settled = (
        low is not None and high is not None and not low <= _bar(answer.contrast) <= high
    )
    if looks_settled and not found.is_clear:
        return f"{text}. That is not enough after the correction for the number of contrasts."
    return f"{text}."


def contrasts_table(answers: Sequence[Answer]) -> Table:
    columns = [
        Column("question", "Question"),
        *(Column(key, "", is_shown=False) for key in ("arm", "against", "test")),
        Column("bar", "Bar in points", "+z.1%"),
        Column("difference", "Difference in points", "+z.1%", has_interval=True),
        Column("token_ratio", "Ratio of tokens", ".2f"),
        Column("p", "Corrected p", ".3f"),
        Column("seeds", "Seeds", "d"),
        Column("mark", "Result"),
    ]

    def row(answer: Answer) -> TableRow:
        contrast, found = answer.contrast, answer.found
        estimate, p, seeds = (found.estimate, found.p, found.seeds) if found else (None, None, 0)
        declared = [answer.question, *(contrast[key] for key in ("arm", "against", "test"))]
        measured = [_bar(contrast), estimate, answer.token_ratio, p, seeds, answer.mark]
        note = WITHHELD if found and found.is_withheld else None
        return TableRow(answer.name, [*declared, *measured], note=note)

    return Table(Column("contrast", "Contrast"), columns, [row(each) for each in answers])

"""The contrasts that a study declared in advance, each answered as one of a family.

A contrast claims that an arm's accuracy, less that of another, lies above a bar. The bar is the
margin for superiority, and minus the margin for non-inferiority. A saving claims that the arm
passes the other's accuracy before it has spent a given ratio. A two-sided test against the bar
supports or refutes the claim, so one correction covers wrong answers of both kinds.

With `max_seeds`, each contrast is tested at a few numbers of seeds, and stops at its first answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from pair.analysis.pages import counted, gap, listed
from pair.analysis.report.comparisons import (
    INCONCLUSIVE,
    LEFT_OUT,
    REFUTED,
    SUPPORTED,
    WITHHELD,
    WITHIN_MARGIN,
    Families,
    difference,
    paired,
)
from pair.analysis.report.results import ArmResults, Results
from pair.analysis.report.targets import race
from pair.analysis.sequential import levels, looks
from pair.analysis.statistics import (
    COUNTLESS_SEEDS,
    LEVEL,
    MIN_SEEDS,
    Difference,
    Estimate,
    corrected,
)
from pair.analysis.tables import Column, Table, TableRow

Contrast = Mapping[str, Any]
"""As the report's job stores it, with the keys of the study file."""

COST_FIELDS = {"tokens": "generated_tokens", "flops": "flops", "seconds": "seconds"}


@dataclass(frozen=True)
class Answer:
    name: str
    contrast: Contrast
    found: Difference | None
    """In accuracy, with its `p` against the bar. None if the two arms have no seed in common.

    For a saving it is the arm's lead over the target within the cost allowed.
    """
    token_ratio: float | None
    wants_seeds: int | None = None
    """How many seeds both arms need for its next look. None once it has stopped."""
    seeds_to_decide: int | None = None
    """Roughly how many in all would decide it, if its estimate is true. None if none would."""
    cost_ratio: Estimate | None = None
    """What a saving's arm needs, over what the other needs."""
    tie: float = 0.0
    """A difference that is shown to be smaller than this, either way, is within the margin."""

    @property
    def is_saving(self) -> bool:
        return self.contrast["test"] == "saving"

    @property
    def mark(self) -> str:
        if self.found is None or self.found.p is None:
            return INCONCLUSIVE
        estimate = self.found.estimate
        if self.found.is_clear:
            return SUPPORTED if estimate.mean > _bar(self.contrast) else REFUTED
        if estimate.low is None or estimate.high is None:
            return INCONCLUSIVE
        return WITHIN_MARGIN if max(-estimate.low, estimate.high) < self.tie else INCONCLUSIVE

    @property
    def is_decided(self) -> bool:
        return self.mark in (SUPPORTED, REFUTED)

    @property
    def is_open(self) -> bool:
        """Whether it was tested, without an answer."""
        return self.mark == INCONCLUSIVE and self.found is not None and self.found.p is not None

    @property
    def question(self) -> str:
        arm, other, margin = (self.contrast[key] for key in ("arm", "against", "margin_points"))
        size = _points(margin)
        if self.is_saving:
            share, within = self.contrast["margin_share"], f", to within {size}," * bool(margin)
            fewer = f"{f'over {100 * share:g}% ' * bool(share)}fewer {_cost_name(self.contrast)}"
            return f"Does {arm} reach the accuracy of {other}{within} on {fewer}?"
        if self.contrast["test"] == "non_inferiority":
            return f"Does {arm} keep the accuracy of {other}, to within {size}?"
        return f"Does {arm} beat {other}{f' by more than {size}' * bool(margin)}?"


def answer_contrasts(results: Results) -> list[Answer]:
    if results.study.get("max_seeds"):
        return _in_sequence(results)
    answers = [_look(results, name) for name in results.contrasts]
    tested = {each.name: each.found for each in answers if each.found and each.found.p is not None}
    # A contrast that cannot be tested still counts, or a missing run would make the others easier.
    untested = dict.fromkeys(results.contrasts, Difference(Estimate(0), 0, 1.0))
    family = corrected(untested | tested)
    return [
        replace(each, found=family[each.name], seeds_to_decide=family[each.name].seeds_to_decide)
        if each.name in tested
        else each
        for each in answers
    ]


def _in_sequence(results: Results) -> list[Answer]:
    """Each as of the look at which it stopped, or else the last for which it has the runs."""
    first, sharers = len(results.study["seeds"]), len(results.contrasts)
    going, answers, wanted = list(results.contrasts), dict[str, Answer](), dict[str, int]()
    for count in looks(first, results.study["max_seeds"]):
        ready = [name for name in going if _has_runs(results, name, count)]
        wanted |= {name: count for name in going if name not in ready and _can_grow(results, name)}
        answers |= _step_down(results, ready, count, sharers)
        sharers -= sum(answers[name].is_decided for name in ready)
        going = [name for name in ready if answers[name].is_open]
        if lagging := sum(not _is_left_out(results, name) for name in wanted):
            # A contrast waits if the shares of those that lag might yet stop it at this look.
            # So the seeds that a study takes do not depend on the order in which its runs end.
            at_best = _step_down(results, going, count, sharers - lagging)
            wanted |= {name: count for name in going if not at_best[name].is_open}
            going = [name for name in going if name not in wanted]

    def with_outlook(name: str) -> Answer:
        answer = answers.get(name) or _untested(_look(results, name))
        can_decide = answer.is_open and _can_grow(results, name)
        enough = _deciding_look(answer, first, sharers) if can_decide else None
        return replace(answer, wants_seeds=wanted.get(name), seeds_to_decide=enough)

    return [with_outlook(name) for name in results.contrasts]


def _step_down(results: Results, names: list[str], count: int, sharers: int) -> dict[str, Answer]:
    """A contrast that is decided leaves its share of the error to the others.

    It is Holm's procedure for sequential tests (Ye et al., Statistics in Medicine 32, 2013).
    """
    answers = {name: _look_after(results, name, count, sharers) for name in names}
    rest = [name for name in names if not answers[name].is_decided]
    decided = len(names) - len(rest)
    return answers | _step_down(results, rest, count, sharers - decided) if decided else answers


def _look_after(results: Results, name: str, count: int, sharers: int) -> Answer:
    """On the first `count` seeds. A run that fails later takes nothing from it."""
    study, seeds = results.study, set(results.seeds[:count])
    level = levels(len(study["seeds"]), study["max_seeds"], sharers)[count]
    early = {arm.name: _only(arm, seeds) for arm in _arms_of(results, name)}
    answer = _look(replace(results, arms=early), name, level)
    if answer.found is None or answer.found.p is None:
        return answer
    # With a margin of its own, a contrast is supported or refuted before it lies within it.
    is_plain = not answer.is_saving and not _bar(answer.contrast)
    return replace(
        answer,
        found=replace(answer.found, p=min(1, answer.found.p * LEVEL / level)),
        tie=study.get("effect_points", 0) / 100 if is_plain else 0,
    )


def _arms_of(results: Results, name: str) -> list[ArmResults]:
    """Those that have finished a run."""
    names = (results.contrasts[name][key] for key in ("arm", "against"))
    return [results.arms[each] for each in names if each in results.arms]


def _has_runs(results: Results, name: str, count: int) -> bool:
    finished = [{run.seed for run in arm.runs} for arm in _arms_of(results, name)]
    return len(finished) == 2 and len(set(results.seeds[:count]).intersection(*finished)) == count


def _is_left_out(results: Results, name: str) -> bool:
    arms = {results.contrasts[name][key] for key in ("arm", "against")}
    return any(each["name"] in arms and each["state"] == LEFT_OUT for each in results.missing)


def _can_grow(results: Results, name: str) -> bool:
    arms, contrast = _arms_of(results, name), results.contrasts[name]
    # An arm whose runs all failed is not among the results.
    failed = {each["name"] for each in results.missing if each["failed"]}
    is_stuck = any(arm.has_failures or arm.is_mixed_with(arms[0]) for arm in arms)
    return not is_stuck and not failed & {contrast["arm"], contrast["against"]}


def _only(arm: ArmResults, seeds: set[int]) -> ArmResults:
    return replace(arm, runs=[run for run in arm.runs if run.seed in seeds], has_failures=False)


def _untested(answer: Answer) -> Answer:
    found, ratio = answer.found, answer.cost_ratio
    return replace(
        answer,
        found=found and replace(found, estimate=Estimate(found.estimate.mean), p=None, signal=None),
        cost_ratio=ratio and Estimate(ratio.mean),
    )


def _deciding_look(answer: Answer, first: int, sharers: int) -> int | None:
    found = answer.found
    if found is None or found.signal is None:
        return None
    distance = max(found.signal.distance, answer.tie - abs(found.estimate.mean))
    signal, later = (
        replace(found.signal, distance=distance),
        levels(first, COUNTLESS_SEEDS, sharers),
    )
    return next((n for n in later if n > found.seeds and signal.would_show(n, later[n])), None)


def _look(results: Results, name: str, level: float = LEVEL) -> Answer:
    """On all the runs, with an uncorrected `p`."""
    contrast = results.contrasts[name]
    arm, other = (results.arms.get(contrast[key]) for key in ("arm", "against"))
    if arm is None or other is None:
        return Answer(name, contrast, None, None)
    finals = paired(arm, other, "tokens")
    spent, usual = (sum(each[side].generated_tokens for each in finals) for side in (0, 1))
    found = difference(arm, other, results.benchmarks, null=_bar(contrast), level=level)
    answer = Answer(name, contrast, found, spent / usual if usual else None)
    if not answer.is_saving or found is None:
        return answer
    cost, bar = COST_FIELDS[contrast["cost"]], 1 - contrast["margin_share"]
    run = race(results, arm, other, less=contrast["margin_points"] / 100)
    if run is None or cost not in run.costs:
        return _untested(answer)
    return replace(
        answer, found=run.best_lead(cost, bar, level), cost_ratio=run.ratio(cost, level, bar)
    )


def _bar(contrast: Contrast) -> float:
    sign = {"superiority": 1, "non_inferiority": -1, "saving": 0}[contrast["test"]]
    return sign * contrast["margin_points"] / 100


def _points(size: float) -> str:
    return f"{size:g} point{'s' * (size != 1)}"


def _cost_name(contrast: Contrast) -> str:
    return contrast["cost"].replace("flops", "FLOPs")


def plain_tests(answers: Sequence[Answer]) -> Families:
    """The contrasts that test for any difference at all, as the page's other tests do."""
    return [
        (each.contrast["against"], {each.contrast["arm"]: each.found})
        for each in answers
        if each.found and not each.is_saving and not _bar(each.contrast)
    ]


def tally(answers: Sequence[Answer], unit: str) -> str:
    marks = [each.mark for each in answers]
    counts = [
        f"{count} {'is' if count == 1 else 'are'} {mark}"
        for mark in (SUPPORTED, REFUTED, WITHIN_MARGIN, INCONCLUSIVE)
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
    if answer.is_saving:
        if answer.cost_ratio is None:
            return f"{opening} There is no gain to reach, or the two costs were not measured alike."
        text = f"{opening} {_saving_in_words(answer.cost_ratio, answer.contrast)}"
    else:
        text = f"{opening} It ends {gap(found.estimate)}"
        if unit == "steps" and answer.token_ratio is not None:
            text += f", on {answer.token_ratio:.2f} times the tokens"
    if found.p is None:
        seeds = answer.wants_seeds or MIN_SEEDS
        return f"{text}. A test needs {seeds} seeds, two problems and no failed run."
    if answer.mark == WITHIN_MARGIN:
        return f"{text}. The two differ by less than {_points(100 * answer.tie)}."
    low, high = found.estimate.low, found.estimate.high
    looks_settled = (
        low is not None and high is not None and not low <= _bar(answer.contrast) <= high
    )
    if looks_settled and not found.is_clear:
        return f"{text}. That is not enough after the correction for the number of contrasts."
    return f"{text}."


def _saving_in_words(ratio: Estimate, contrast: Contrast) -> str:
    if ratio.mean == inf:
        return "Its runs end before they get there"
    value, span = Column("ratio", "", ".2f").parts(ratio)
    text = f"It needs {value} times the {_cost_name(contrast)}"
    return f"{text} (95% interval {span})" if span else text


def contrasts_table(answers: Sequence[Answer], unit: str) -> Table:
    has_savings = any(each.is_saving for each in answers)
    columns = [
        Column("question", "Question"),
        *(Column(key, "", is_shown=False) for key in ("arm", "against", "test")),
        Column("bar", "Bar in points", "+z.1%", any(_bar(each.contrast) for each in answers)),
        Column("difference", "Difference in points", "+z.1%", has_interval=True),
        Column("cost_ratio", "Ratio of costs needed", ".2f", has_savings, has_interval=True),
        Column("token_ratio", "Ratio of tokens", ".2f", unit == "steps"),
        Column("p", "Corrected p", ".3f"),
        Column("seeds", "Seeds", "d"),
        Column("seeds_to_decide", "Seeds to decide", "d", any(each.is_open for each in answers)),
        Column("mark", "Result"),
    ]

    def row(answer: Answer) -> TableRow:
        contrast, found = answer.contrast, answer.found
        estimate, p, seeds = (found.estimate, found.p, found.seeds) if found else (None, None, 0)
        declared = [answer.question, *(contrast[key] for key in ("arm", "against", "test"))]
        accuracy = [None, None] if answer.is_saving else [_bar(contrast), estimate]
        measured = [*accuracy, answer.cost_ratio, answer.token_ratio, p, seeds]
        outcome = [answer.seeds_to_decide, answer.mark]
        note = WITHHELD if found and found.is_withheld else None
        return TableRow(answer.name, [*declared, *measured, *outcome], note=note)

    return Table(Column("contrast", "Contrast"), columns, [row(each) for each in answers])

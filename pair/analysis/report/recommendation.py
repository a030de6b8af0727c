"""The report's first screen: what to use, what it saves, how sure that is, and what to run next.

It recommends an arm only on a test that has passed. Every other figure in it is a description.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Self

from pair.analysis.pages import UNCORRECTED, counted, excludes_zero, gap, listed, number, points
from pair.analysis.report.comparisons import SUPPORTED, against, difference, on_first_seeds
from pair.analysis.report.contrasts import Answer, answer_contrasts, plain_tests
from pair.analysis.report.diagnostics import Flags, collapses, find_flags
from pair.analysis.report.next_step import NextStep, more_evidence, repair, unfinished_runs
from pair.analysis.report.results import ArmResults, Results
from pair.analysis.report.stages import Stages, by_stage
from pair.analysis.report.targets import reach
from pair.analysis.statistics import MIN_SEEDS, Difference

COST_WORDS = {"generated_tokens": "tokens", "flops": "FLOPs", "seconds": "seconds"}


@dataclass(frozen=True)
class Recommendation:
    paragraphs: list[str]
    next_step: NextStep | None

    @property
    def text(self) -> str:
        return " ".join([*self.paragraphs, *([self.next_step.text] if self.next_step else [])])


@dataclass(frozen=True)
class Evidence:
    results: Results
    differences: Mapping[str, Difference]
    """From the reference, best first."""
    answers: Sequence[Answer]
    flags: Flags
    stages: Stages

    @classmethod
    def of(cls, results: Results) -> Self:
        planned = results.without_added_seeds()
        differences = against(planned, results.reference, list(planned.arms))
        answers = answer_contrasts(results)
        return cls(results, differences, answers, find_flags(results), by_stage(results))

    def shown(self, name: str) -> Difference:
        """An arm's difference from the reference. A contrast that asks for it has the last word."""
        declared = (
            family[name]
            for other, family in plain_tests(self.answers)
            if other == self.results.reference and name in family
        )
        return next(declared, self.differences[name])

    def supported(self, name: str) -> Iterator[Answer]:
        for each in self.answers:
            arms = each.contrast["arm"], each.contrast["against"]
            if each.mark == SUPPORTED and arms == (name, self.results.reference):
                yield each


def recommend(evidence: Evidence) -> Recommendation:
    results, reference = evidence.results, evidence.results.reference
    comparable = {name: each for name, each in evidence.differences.items() if not each.is_withheld}
    reasons = {name: why for name in comparable if (why := _reason_to_use(evidence, name))}
    chosen = next(iter(reasons), None)
    subject = chosen or next(iter(comparable), None)
    featured = _featured(results)

    if chosen:
        also = [name for name in reasons if name != chosen]
        opening = f"Use {_named(results, chosen)}: {reasons[chosen]}."
        details = [_saving(results, chosen)]
        if also:
            passed = f"{listed(also, 3)} also improve{'s' * (not also[1:])} on {reference}"
            details.append(f"{passed}, and no test puts {chosen} first.")
    else:
        opening, details = _no_choice(evidence, comparable), []
        if subject:
            details = [f"The best of the others is {_standing(evidence, subject)}"]
    if subject:
        details += [*_trend(evidence, subject), *_collapses(evidence, subject, reference)]
    if missing := len(unfinished_runs(results)):
        opening = f"Provisional, with {counted(missing, 'run')} missing. {opening}"

    others = []
    if featured and featured.name not in (subject, reference) and reference in results.arms:
        others += [_standing(evidence, featured.name), *_collapses(evidence, featured.name)]
    if subject and (controls := _controls(results, chosen or reference, subject)):
        others.append(controls)
    paragraphs = [opening, *map(" ".join, (details, others, _certainty(evidence)))]
    step = repair(results)
    if not step and not chosen:
        step = more_evidence(results, comparable, evidence.answers)
    return Recommendation([each for each in paragraphs if each], step)


def _reason_to_use(evidence: Evidence, name: str) -> str | None:
    results, found = evidence.results, evidence.shown(name)
    reference, unit = results.reference, results.budget_unit
    claims = {each.contrast["test"]: each for each in evidence.supported(name)}
    if "superiority" in claims:
        found = claims["superiority"].found or found
    if found.is_clear and found.estimate.mean > 0:
        return f"at equal {unit} it ends {_gap(evidence, name, found)}"
    kept = claims.get("non_inferiority")
    # Equal accuracy is a reason to change only if it comes for less.
    if kept and unit == "steps" and kept.token_ratio and kept.token_ratio < 0.95:
        margin = points(kept.contrast["margin_points"] / 100)
        return (
            f"at equal steps it keeps the accuracy of {reference} to within {margin}, on "
            f"{kept.token_ratio:.2f}× the tokens"
        )
    if saving := claims.get("saving"):
        cost, short = saving.contrast["cost"], saving.contrast["margin_points"] / 100
        within = f", to within {points(short)}," * bool(short)
        fewer = cost.replace("flops", "FLOPs")
        return f"it is confirmed to reach the accuracy of {reference}{within} on fewer {fewer}"
    return None


def _no_choice(evidence: Evidence, comparable: Mapping[str, Difference]) -> str:
    results, reference = evidence.results, evidence.results.reference
    if reference not in results.arms:
        return f"Nothing can be recommended: the reference, {reference}, has no finished run."
    if not evidence.differences:
        return f"Nothing can be recommended: no other arm has finished a seed of {reference}."
    if not comparable:
        return "The verdict is withheld, since different versions of the code made the runs."
    if all(each.p is None for each in comparable.values()):
        seeds = max(each.seeds for each in comparable.values())
        return "Nothing can be recommended yet: " + (
            f"a test takes {MIN_SEEDS} seeds, not {seeds}."
            if seeds < MIN_SEEDS
            else "a test takes two problems and no failed run."
        )
    # Advice to keep the reference would go against the evidence, such as it is.
    if ahead := [name for name in comparable if _seems_ahead(evidence.shown(name))]:
        return (
            f"No winner is confirmed yet: at equal {results.budget_unit}, {listed(ahead, 3)} "
            f"seem{'s' * (not ahead[1:])} better than {reference}."
        )
    beats_all = all(evidence.shown(name).is_clear for name in evidence.differences)
    return f"Keep {_named(results, reference)}: at equal {results.budget_unit}, " + (
        "it beats every other arm." if beats_all else "no arm is shown to be better."
    )


def _seems_ahead(found: Difference) -> bool:
    return found.p is not None and found.estimate.mean > 0 and excludes_zero(found.estimate)


def _featured(results: Results) -> ArmResults | None:
    """The arm that is closest to the method as it was published."""
    arms = [arm for arm in results.arms.values() if arm.featured_as and not arm.is_control]
    return min(arms, key=lambda arm: (arm.name != arm.method, len(arm.changes)), default=None)


def _named(results: Results, name: str) -> str:
    arm = results.arms[name]
    if arm is _featured(results):
        return f"{arm.featured_as} ({name})"
    return f"{name} (a simple control)" if arm.is_control else name


def _standing(evidence: Evidence, name: str) -> str:
    results, named = evidence.results, _named(evidence.results, name)
    if name not in evidence.differences:
        return f"{named} has finished no seed of {results.reference}."
    found = evidence.shown(name)
    if found.is_withheld:
        return f"The verdict on {named} is withheld, since different code made the runs."
    return f"{named}: {_gap(evidence, name, found)}, {_reading(found)}."


def _gap(evidence: Evidence, name: str, found: Difference) -> str:
    is_declared = found is not evidence.differences[name]
    which = "" if is_declared else on_first_seeds(evidence.results)
    return gap(found.estimate, evidence.results.reference) + which


def _reading(found: Difference) -> str:
    if found.p is None:
        return "untested"
    if found.is_clear:
        return "which is confirmed"
    if excludes_zero(found.estimate):
        return UNCORRECTED
    return "so no difference is shown"


def _saving(results: Results, name: str) -> str:
    reference = results.reference
    found = reach(results, results.arms[name], results.arms[reference])
    if found is None:
        return f"No saving can be measured, since {reference} shows no gain to match."
    if found.ratios["generated_tokens"].mean == inf:
        return f"It does not reach the final accuracy of {reference}, so no saving is measured."
    ratios = {COST_WORDS[cost]: ratio for cost, ratio in found.ratios.items()}
    shares = [f"{ratio.mean:.2f}× the {cost}" for cost, ratio in ratios.items()]
    text = f"It reaches the final accuracy of {reference} on about {listed(shares)}."
    saved = [cost for cost, ratio in ratios.items() if ratio.high is not None and ratio.high < 1]
    if len(saved) < len(ratios):
        which = f"a saving only in {listed(saved)}" if saved else "no sure saving"
        text += f" The intervals show {which}."
    if unknown := [cost for cost in COST_WORDS.values() if cost not in ratios]:
        text += f" The runs' {listed(unknown)} do not compare."
    return text


def _trend(evidence: Evidence, name: str) -> Iterator[str]:
    leads = [number(100 * each[name].estimate.mean, "+z.1f") for each in evidence.stages.values()]
    if leads:
        which = on_first_seeds(evidence.results)
        yield f"Stage by stage{which}, the lead of {name} is {listed(leads)} points."


def _collapses(evidence: Evidence, *names: str) -> Iterator[str]:
    if counts := [
        f"{count} of the {counted(len(evidence.results.arms[name].runs), 'run')} of {name}"
        for name in names
        if (count := collapses(evidence.flags).get(name))
    ]:
        yield f"{listed(counts)} collapsed."


def _controls(results: Results, used: str, subject: str) -> str:
    """How they did against the arm to use. It adds no chance of a false winner."""
    arm = results.arms[used]
    controls = [each for each in results.arms.values() if each.is_control and each is not arm]
    if not controls:
        return "" if arm.is_control else "No simple control ran, such as smaller groups."
    gaps = {
        control.name: found.estimate
        for control in controls
        if (found := difference(control, arm, results.benchmarks)) and not found.is_withheld
    }
    if not gaps:
        return f"No simple control has runs that compare with those of {used}."
    name = max(gaps, key=lambda name: gaps[name].mean)
    if name == subject:
        return ""
    best = gaps[name]
    text = f"The best simple control, {name}, ends {points(best.mean)} "
    text += f"{'below' if best.mean < 0 else 'above'} {used}"
    may_match = used == subject and (best.high is None or best.high >= 0)
    return text + (", and may be as good." if may_match else ".")


def _certainty(evidence: Evidence) -> Iterator[str]:
    results = evidence.results
    tested = [evidence.shown(name) for name in evidence.differences]
    tested += [each.found for each in evidence.answers if each.found]
    if not (seeds := sorted({each.seeds for each in tested if each.p is not None})):
        return
    problems = sum(len(results.any_metrics[name].correct_P) for name in results.benchmarks)
    span = f"{seeds[0]} to {seeds[-1]}" if seeds[1:] else seeds[0]
    yield f"This rests on {span} seeds and {problems:,} problems."
    # One who stops as soon as a partial report shows a winner runs a higher risk.
    is_whole = not unfinished_runs(results)
    if is_whole:
        yield "The risk of a false winner is at most 5%."
    if marks := Counter(each.mark for each in evidence.answers):
        tally = listed([f"{count} {mark}" for mark, count in marks.items()])
        yield f"Declared contrasts, which are tested apart: {tally}."
    if any(
        run.final.ungraded(results.benchmarks) for arm in results.arms.values() for run in arm.runs
    ):
        yield "The grader failed on some responses, and the tests allow for their being right."

"""The findings behind the recommendation, in words: each contrast, and each arm's gap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pair.analysis.pages import UNCORRECTED, counted, excludes_zero, gap, interval, listed, points
from pair.analysis.report.comparisons import difference, on_first_seeds
from pair.analysis.report.contrasts import Answer, answer_contrasts, in_words, tally
from pair.analysis.report.results import Results
from pair.analysis.statistics import MIN_SEEDS, Difference

REMEDY = (
    "To get one, run the study again with --config rerun=outdated. If you know that the change in "
    "the code does not matter, set allow_mixed_code: true instead."
)

MOST_IN_HEADLINE = 3
MOST_LISTED = 6

Differences = Mapping[str, Difference]


@dataclass(frozen=True)
class Verdict:
    main: list[str]
    """The answers to the declared contrasts, or else who won."""
    further: list[str]

    @property
    def sentences(self) -> list[str]:
        return [*self.main, *self.further]


def verdict(results: Results, differences: Differences) -> Verdict:
    found, answers = _findings(results, differences), answer_contrasts(results)
    if answers:
        found = _led_by_contrasts(results, answers, found)
    if any(arm.mixed_with for arm in results.everyone) and REMEDY not in found.main:
        others = "Some verdicts are withheld, because different code trained or sampled the runs."
        if any(each.found and each.found.is_withheld for each in answers):
            found.main.insert(1, f"{others} {REMEDY}")
        elif REMEDY not in found.further:
            found.further.append(f"{others} {REMEDY}")
    return found


def _led_by_contrasts(results: Results, answers: Sequence[Answer], exploratory: Verdict) -> Verdict:
    unit = results.budget_unit
    main = [tally(answers, unit), *(in_words(each, unit) for each in answers)]
    apart = (
        f"The findings in this list were not declared. They compare every arm with "
        f"{results.reference}{on_first_seeds(results)} in a separate test, which may disagree "
        "with a contrast."
    )
    return Verdict(main, [apart, *exploratory.sentences])


def _findings(results: Results, differences: Differences) -> Verdict:
    reference = results.reference
    if reference not in results.arms:
        return Verdict([f"The reference, {reference}, has no finished run to compare with."], [])
    learning = list(_learning(results))
    if not differences:
        alone = f"No other arm has a finished run on a seed of {reference}, so none is compared."
        return Verdict([alone], learning)
    withheld = list(_withheld(results, differences))
    differences = {name: each for name, each in differences.items() if not each.is_withheld}
    if not differences:
        return Verdict(withheld, learning)
    tested = {name: each for name, each in differences.items() if each.p is not None}
    if not tested:
        return Verdict([*withheld, *_untested(results, differences)], learning)

    winners = {name: each for name, each in tested.items() if _wins(each)}
    main = [*(_winners(results, winners, tested) if winners else _no_winner(results, tested))]
    further = [*_others(results, tested), *_declared(results, tested)]
    if untested := [name for name in differences if name not in tested]:
        further.append(f"Too few seeds or a failed run prevent a test of {listed(untested)}.")
    return Verdict([*withheld, *main], [*further, *learning])


def _withheld(results: Results, differences: Differences) -> Iterator[str]:
    if names := [name for name, each in differences.items() if each.is_withheld]:
        yield (
            f"The verdict on {listed(names, MOST_LISTED)} against {results.reference} is withheld. "
            "Different versions of the shared code trained or sampled their runs, which alone may "
            "explain a gap."
        )
        yield REMEDY


def _wins(found: Difference) -> bool:
    return found.is_clear and found.estimate.mean > 0


def _featured(results: Results, differences: Differences) -> str:
    """The arm that the study is about, or else the one that ends highest."""
    candidate = results.candidate or ""
    return candidate if candidate in differences else next(iter(differences))


def _untested(results: Results, differences: Differences) -> Iterator[str]:
    seeds = max(each.seeds for each in differences.values())
    yield "No winner is named, because " + (
        f"{counted(seeds, 'seed')} cannot tell a real difference from chance. "
        f"That takes at least {MIN_SEEDS} seeds."
        if seeds < MIN_SEEDS
        else "runs have failed, or each benchmark has only one problem."
    )
    name, best = next(iter(differences.items()))
    yield (
        f"At equal {results.budget_unit}, the best of the other arms is {name}, which ends "
        f"{gap(best.estimate, results.reference)} in accuracy."
    )


def _winners(results: Results, winners: Differences, tested: Differences) -> Iterator[str]:
    reference, (name, best) = results.reference, next(iter(winners.items()))
    yield (
        f"{name} beats {reference} by {points(best.estimate.mean)} of accuracy at equal "
        f"{results.budget_unit}{interval(best.estimate)}."
    )
    if others := [
        f"{n} ({points(each.estimate.mean)})" for n, each in winners.items() if n != name
    ]:
        yield (
            f"So {'do' if others[1:] else 'does'} {listed(others, MOST_IN_HEADLINE)}. "
            "The winners are not tested against each other."
        )
    if higher := [n for n, each in tested.items() if each.estimate.mean > best.estimate.mean]:
        lead = f"{points(tested[higher[0]].estimate.mean)} above {reference}"
        yield f"{name} may not be the best arm. " + (
            f"{len(higher)} arms end higher, led by {higher[0]} at {lead}, but the test confirms "
            "none of their leads."
            if higher[1:]
            else f"{higher[0]} ends higher, at {lead}, but the test does not confirm its lead."
        )


def _no_winner(results: Results, tested: Differences) -> Iterator[str]:
    reference, unit, name = results.reference, results.budget_unit, _featured(results, tested)
    estimate = tested[name].estimate
    if tested[name].is_clear:
        yield (
            f"{reference} beats {name} by {points(estimate.mean)} of accuracy at equal "
            f"{unit}{interval(estimate)}."
        )
        if len(tested) > 1:
            yield f"No arm is shown to be better than {reference}."
    else:
        yield f"There is no winner. At equal {unit}, no arm is shown to be better than {reference}."
        yield f"{name} ends {gap(estimate, reference)} in accuracy, {_doubt(tested[name])}."


def _doubt(found: Difference) -> str:
    return (
        f"which is {UNCORRECTED}" if excludes_zero(found.estimate) else "which chance can explain"
    )


def _others(results: Results, tested: Differences) -> Iterator[str]:
    reference = results.reference
    if len(tested) == 1:
        return
    if losers := [
        f"{name} (by {points(each.estimate.mean)})"
        for name, each in tested.items()
        if each.is_clear and not _wins(each)
    ]:
        yield f"{reference} beats {listed(losers)}."
    unclear = {name: each.estimate for name, each in tested.items() if not each.is_clear}
    if narrow := [name for name, each in unclear.items() if excludes_zero(each)]:
        yield (
            f"For {listed(narrow, MOST_LISTED)}, the interval excludes zero, but the gap from "
            f"{reference} is {UNCORRECTED}."
        )
    if wide := [name for name in unclear if name not in narrow]:
        yield f"No difference from {reference} is shown for {listed(wide, MOST_LISTED)}."


def _declared(results: Results, tested: Differences) -> Iterator[str]:
    if len(tested) > 1 and (found := tested.get(results.candidate or "")):
        yield (
            f"The study declared one comparison in advance. In it, {results.candidate} ends "
            f"{gap(found.estimate, results.reference)}, "
            f"{'which is more than chance' if found.is_clear else _doubt(found)}."
            + " A declared comparison needs less evidence than the others."
            * (len(tested) > 2)
        )


def _learning(results: Results) -> Iterator[str]:
    reference, start = results.arms[results.reference], results.untrained
    if (
        start
        and (gain := difference(reference, start, results.benchmarks))
        and not gain.is_withheld
    ):
        yield f"For scale, {reference.name} ends {gap(gain.estimate, 'the untrained model')}."

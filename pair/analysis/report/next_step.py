"""What to run next when a study has not reached an answer, and what that would cost."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from math import inf
from statistics import fmean

from pair.analysis.pages import counted
from pair.analysis.report.comparisons import INCONCLUSIVE, LEFT_OUT
from pair.analysis.report.contrasts import Answer
from pair.analysis.report.results import Measurement, Results
from pair.analysis.statistics import MIN_SEEDS, Difference

# A gap that needs more seeds than this is too small to chase.
MOST_SEEDS = 40
# The number of seeds that would decide a question is rough, and unused ones cost nothing.
SPARE_SEEDS = 1.5
# This halves the part of an interval that comes from the problems.
MORE_PROBLEMS = 4


@dataclass(frozen=True)
class NextStep:
    purpose: str
    config: list[str]
    """The words to add to the study's `--config`. With none, the command stays as it is."""
    cost: str
    seeds: float = inf
    """The most that it gives an arm, if it adds seeds to a contrast."""

    @property
    def command(self) -> str:
        return shlex.join(["--config", *self.config]) if self.config else ""

    @property
    def text(self) -> str:
        action = f"add `{self.command}` to the" if self.config else "repeat the"
        return f"{self.purpose}, {action} study's command. {self.cost}"


def repair(results: Results) -> NextStep | None:
    """The step that a study needs before any other: runs to finish, or to redo."""
    if unfinished := unfinished_runs(results):
        has_failed = any(each["failed"] for each in results.missing)
        purpose = "Fix the failure below. Then, to finish" if has_failed else "To finish"
        return NextStep(purpose, [], f"That is {_cost(results, unfinished)}.")
    if results.reference not in results.arms:
        runs = [each["name"] for each in results.missing if each["name"] in results.study["arms"]]
        return NextStep("To train it", ["only=null"], f"That is {_cost(results, runs)}.")
    if any(arm.mixed_with for arm in results.arms.values()):
        cost = _cost(results, [name for name, arm in results.arms.items() for _ in arm.runs])
        purpose = "To have one version of the code make every run"
        return NextStep(purpose, ["rerun=outdated"], f"That is at most {cost}.")
    return None


def unfinished_runs(results: Results) -> list[str]:
    """The arm of each. Those that `only` left out were not asked for."""
    return [
        each["name"]
        for each in results.missing
        if each["name"] in results.study["arms"] and each["state"] != LEFT_OUT
    ]


def more_evidence(
    results: Results, differences: Mapping[str, Difference], answers: Sequence[Answer]
) -> NextStep | None:
    """For a study that has found nothing better than its reference."""
    if not differences:
        return None
    if len(results.study["seeds"]) < MIN_SEEDS and not results.study.get("max_seeds"):
        return _under_one_code(results, _enough_for_a_test(results))
    steps = (_declared(results, answers), _leader(results, differences, answers))
    step = min(filter(None, steps), key=lambda step: step.seeds, default=None) or _longer(results)
    return step and _under_one_code(results, step)


def _under_one_code(results: Results, step: NextStep) -> NextStep:
    """New runs beside outdated ones would get no verdict, so those are redone too."""
    stays = any(word.startswith(("study=", "data=")) for word in step.config)
    if stays or not results.code_notes or results.study["allow_mixed_code"]:
        return step
    redone = _cost(results, [name for name, arm in results.arms.items() for _ in arm.runs])
    cost = f"{step.cost} The outdated runs are redone too, which adds at most {redone}."
    return replace(step, config=[*step.config, "rerun=outdated"], cost=cost)


def _enough_for_a_test(results: Results) -> NextStep:
    seeds = results.study["seeds"]
    added = _new_seeds(results, MIN_SEEDS - len(seeds))
    cost = _cost(results, [name for name in results.arms for _ in added])
    return NextStep("To test the gaps", [_word("seeds", [*seeds, *added])], f"That is {cost}.")


def _declared(results: Results, answers: Sequence[Answer]) -> NextStep | None:
    """More seeds for the open contrasts that they can decide."""
    needed = {
        each.name: _cap(each.seeds_to_decide) for each in answers if each.mark == INCONCLUSIVE
    }
    most = max(filter(None, needed.values()), default=0)
    if most <= (results.study.get("max_seeds") or len(results.study["seeds"])):
        return None
    arms = {
        each.contrast[key] for each in answers if each.name in needed for key in ("arm", "against")
    }
    runs = [
        name
        for name, arm in results.arms.items()
        if name in arms
        for _ in range(most - len(arm.runs))
    ]
    purpose = f"To settle the open contrast{'s' * (len(needed) > 1)}"
    return NextStep(
        purpose, [_word("max_seeds", most)], f"That is at most {_cost(results, runs)}.", most
    )


def _leader(
    results: Results, differences: Mapping[str, Difference], answers: Sequence[Answer]
) -> NextStep | None:
    """A test of the arm that ends highest."""
    study, (name, lead) = results.study, next(iter(differences.items()))
    mean, low = lead.estimate.mean, lead.estimate.low
    arms, asked = (
        [name, results.reference],
        [{e.contrast["arm"], e.contrast["against"]} for e in answers],
    )
    if mean <= 0 or low is None:
        return None
    if not (most := _cap(lead.seeds_to_decide)):
        return _more_problems(results, name) if mean > -low else None
    if set(arms) in asked:
        return None
    purpose, words = f"To test {name}", [_word("contrast", arms), _word("max_seeds", most)]
    words += ["contrasts=null"] * bool(study["contrasts"])
    if len(differences) == 1 or name == results.candidate:
        if most <= lead.seeds:
            return None
        cost = _cost(results, arms * (most - lead.seeds))
        return NextStep(purpose, words, f"That is at most {cost}.", most)
    # It was picked for its luck on these seeds, so only other seeds test it fairly.
    fresh = [
        _word("study", f"{study['study']}-next"),
        _word("only", arms),
        _word("seeds", _new_seeds(results, MIN_SEEDS)),
    ]
    words += ["audit={enabled: false}"] * bool(study["audit"]["enabled"])
    words += [_word("reuse", [f"results/{study['study']}"])] * bool(results.searches)
    cost = f"That is at most {_cost(results, arms * most)}."
    return NextStep(f"{purpose} on new seeds", [*fresh, *words], cost, most)


def _more_problems(results: Results, name: str) -> NextStep | None:
    limits = {
        benchmark: {"limit": MORE_PROBLEMS * each["limit"]}
        for benchmark, each in results.study["data"]["benchmarks"].items()
        if each["limit"] == len(results.any_metrics[benchmark].correct_P)
    }
    if not limits:
        return None
    return NextStep(
        f"More seeds would not confirm the lead of {name}. To test it on more problems",
        [_word("data", {"benchmarks": limits})],
        f"That evaluates every run again, at up to {MORE_PROBLEMS} times the cost.",
    )


def _longer(results: Results) -> NextStep | None:
    training, key = results.study["training"], f"budget_{results.budget_unit}"
    if results.earlier_stages or not results.settings.get("is_extendable"):
        return None
    runs = [name for name, arm in results.arms.items() for _ in arm.runs]
    return NextStep(
        "To see whether the arms part in runs twice as long",
        [_word("training", {key: [training[key], 2 * training[key]]})],
        f"That continues {_cost(results, runs)}.",
    )


def _cap(needed: int | None) -> int | None:
    if needed is None or needed > MOST_SEEDS:
        return None
    return round(SPARE_SEEDS * max(MIN_SEEDS, needed))


def _new_seeds(results: Results, number: int) -> list[int]:
    free = (n for n in count(max(results.seeds) + 1) if n not in results.study["search"]["seeds"])
    return list(islice(free, number))


def _word(key: str, value: object) -> str:
    """Plain names lose their quotes, which a reader would have to type."""
    text = re.sub(r'"([A-Za-z][\w./+-]*)"', r"\1", json.dumps(value))
    return f"{key}={text.replace(', ', ',')}"


def _cost(results: Results, runs: Iterable[str]) -> str:
    """`runs` has the arm of each. One with no finished run is taken to cost the average."""

    def finals(name: str) -> list[Measurement]:
        arms = [results.arms[name]] if name in results.arms else results.arms.values()
        return [run.final for arm in arms for run in arm.runs]

    each_run = [finals(name) for name in runs]
    seconds = sum(fmean(each.seconds for each in run) for run in each_run)
    return f"{counted(len(each_run), 'run')}, or about {_duration(seconds)} of training"


def _duration(seconds: float) -> str:
    unit, size = next(
        (each for each in (("hour", 3600), ("minute", 60)) if seconds >= 1.5 * each[1]),
        ("second", 1),
    )
    return counted(max(1, round(seconds / size)), unit)

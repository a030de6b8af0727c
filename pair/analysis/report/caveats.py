"""What makes a comparison unfair or incomplete, in words."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from statistics import fmean, mode

from pair.analysis.pages import listed
from pair.analysis.report.results import COSTS, ArmResults, Results, shared_seeds

# Arms compare if other work took mean shares of their machine that differ by no more than this.
# Load that varies between one arm's runs is noise, which the intervals over seeds already hold.
MAX_LOAD_GAP = 0.15


def comparison_warnings(results: Results) -> list[str]:
    warnings = [flop_warning(results), _too_long_warning(results), *_rate_warnings(results)]
    return [each for each in warnings if each]


def run_warnings(results: Results) -> list[str]:
    given_by = defaultdict(list)
    for arm in results.everyone:
        for run in arm.runs:
            for warning in run.warnings:
                given_by[warning].append(f"{arm.name} (seed {run.seed})")
    return [f"{', '.join(names)}: {warning}" for warning, names in given_by.items()]


def missing_by_cause(results: Results) -> dict[tuple[str, tuple[int, ...]], list[str]]:
    """The names that miss the same seeds for the same cause. The audit has no seeds."""
    seeds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in results.missing:
        seeds[each["name"], each["state"]] += [each["seed"]] * (each["seed"] is not None)
    names = defaultdict(list)
    for (name, state), missed in seeds.items():
        names[state, tuple(missed)].append(name)
    return names


def charted_costs(results: Results) -> dict[str, list[str]]:
    """By cost, the arms whose figures compare with the reference's, as they do in the savings."""
    arms, reference = results.arms, _baseline(results)
    obstacles = {"flops": flop_obstacle, "seconds": timing_obstacle}
    charted = {
        cost: [
            name
            for name, arm in arms.items()
            if cost not in obstacles or not obstacles[cost]([arm, reference])
        ]
        for cost in COSTS
    }
    return {cost: names for cost, names in charted.items() if len(names) >= min(2, len(arms))}


def timing_warning(results: Results) -> str | None:
    timed = charted_costs(results).get("seconds", [])
    if not (left_out := [name for name in results.arms if name not in timed]):
        return None
    reference = _baseline(results)
    causes = (timing_obstacle([results.arms[name], reference]) for name in left_out)
    whose = f"The seconds of {listed(left_out, 6)}" if timed else "Seconds"
    return f"{whose} are not compared. {next(filter(None, causes))}"


def timing_obstacle(arms: Collection[ArmResults]) -> str | None:
    """Why the seconds of these arms' runs do not compare. None if they do."""
    # A saving rests on the seeds that both arms have.
    shared, loads = shared_seeds(*arms), []
    for arm in arms:
        runs = [run for run in arm.runs if run.seed in shared] or arm.runs
        known = [run.other_load for run in runs if run.other_load is not None]
        if len(known) < len(runs):
            return f"A run of {arm.name} did not record what else its machine was doing."
        loads.append((fmean(known), arm.name))
    if len(arms_on := _arms_by("machine", arms)) > 1:
        places = "; ".join(f"{names} on {machine}" for machine, names in arms_on.items())
        return f"The runs had different machines: {places}."
    (least, quietest), (most, busiest) = min(loads), max(loads)
    if most - least > MAX_LOAD_GAP:
        return (
            f"Other work took {least:.0%} of the machine during the runs of {quietest}, and "
            f"{most:.0%} during those of {busiest}. To time all runs alike, run the study with "
            "--cores 1 on a quiet machine, or on nodes that no other job shares."
        )
    return None


def flop_warning(results: Results) -> str | None:
    return flop_obstacle(results.arms.values())


def flop_obstacle(arms: Collection[ArmResults]) -> str | None:
    counted = _arms_by("flop_basis", arms)
    if len(counted) < 2:
        return None
    return "FLOPs were counted in different ways, so they do not compare." + "".join(
        f" Runs of {names} counted them {basis}." for basis, names in counted.items()
    )


def _baseline(results: Results) -> ArmResults:
    """The reference, or another arm while that has no finished run."""
    return results.arms.get(results.reference) or next(iter(results.arms.values()))


def _arms_by(field: str, arms: Iterable[ArmResults]) -> dict[str, str]:
    """For each value that a field of the runs takes, the arms that have such a run."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for arm in arms:
        for run in arm.runs:
            names[getattr(run, field)][arm.name] = None
    return {value: ", ".join(each) for value, each in names.items()}


def _too_long_warning(results: Results) -> str | None:
    if left_out := [f"{count:,} of {name}" for name, count in results.too_long.items() if count]:
        return (
            f"The scores leave out problems whose prompts are too long: {', '.join(left_out)}. "
            "So they do not compare with published scores. Raise data.max_prompt_tokens."
        )
    return None


def _rate_warnings(results: Results) -> Iterator[str]:
    at_edge, tied = [], []
    for name, search in results.searches.items():
        rates = [trial["learning_rate"] for trial in search["trials"]]
        at_edge += [name] * (search["learning_rate"] in (rates[0], rates[-1]))
        tied += [name] * bool(search["tied"])
    if at_edge:
        yield (
            f"The chosen learning rate of {', '.join(at_edge)} is at the edge of the search, "
            "so more search.extra_trials may find a better one."
        )
    if tied:
        yield (
            f"The search ended in a tie for {', '.join(tied)}: its trials cannot tell the "
            "chosen learning rate from another. More search.extra_trials or problems may settle it."
        )
    fixed = {name: arm.learning_rate for name, arm in results.arms.items() if not arm.search}
    if 0 < len(fixed) < len(results.arms):
        yield (
            f"Tuning was not equal: {', '.join(fixed)} had a fixed learning rate, and the "
            "other arms had a search."
        )
    if len(set(fixed.values())) > 1:
        usual = mode(fixed.values())
        others = [f"{name} has {rate:g}" for name, rate in fixed.items() if rate != usual]
        yield (
            f"The learning rates differ, which may explain a gap: {', '.join(others)}, where "
            f"the other fixed rates are {usual:g}."
        )

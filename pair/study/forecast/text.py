"""What `pair plan` prints: each figure, then what it rests on."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from math import inf

from pair.analysis.statistics import MIN_SEEDS
from pair.core.storage.disk import shown
from pair.core.storage.hub import cache_folder
from pair.errors import require
from pair.study.config.arms import resolve_arms
from pair.study.config.defaults import described
from pair.study.config.load import benchmark_grading
from pair.study.config.schema import Study
from pair.study.forecast import power, space
from pair.study.forecast.cost import (
    PROBED_RESPONSES,
    REPLAY_COST,
    STAGES,
    TRAINED_SHARE,
    Forecast,
    Work,
)
from pair.study.forecast.downloads import downloads
from pair.study.forecast.pace import PROFILE, measure_core
from pair.study.forecast.power import Design, Target
from pair.study.forecast.sizes import Shape
from pair.study.jobs.job import Job
from pair.study.kinds.train import TrainJob
from pair.study.planning import durations
from pair.study.planning.durations import SetSize
from pair.study.planning.plan import Plan


def describe(study: Study, plan: Plan) -> str:
    forecast = Forecast(plan)
    shape, machine, unknown = forecast.shape, forecast.machine, ["unknown"]
    size = f"{shape.parameters:,} parameters, from" if shape else "size unknown:"
    sections: dict[str, Iterable[str]] = {
        f"Study {study.study}": [f"{study.model.name}: {size} {forecast.shape_origin}"],
        "Defaults that follow from the model and the study": described(study),
        "Jobs": _jobs(plan),
        "Downloads": list(_downloads(plan)),
        "Problems": _problems(forecast),
        "Generated tokens": _tokens(forecast),
        "Peak disk": _disk(forecast, shape) if shape else unknown,
    }
    if machine.has_gpu:
        sections["GPU memory per rank"] = _gpu_memory(forecast, shape) if shape else unknown
        sections["GPU-hours"] = _gpu_hours(forecast) if forecast.is_timed else unknown
        sections["Hours of grading"] = _grading(forecast)
    else:
        sections["Peak main memory"] = _main_memory(forecast, shape) if shape else unknown
        sections["Processor-hours"] = _processor_hours(forecast) if forecast.is_timed else unknown
    sections["Least and most"] = list(_range(forecast)) if plan.waits else []
    sections["Smallest detectable difference"] = _power(study, plan, forecast.benchmarks)
    blocks = [_block(title, lines) for title, lines in sections.items() if lines]
    warnings = [*_warnings(forecast), *_blindness(study, plan, forecast.benchmarks)]
    return "\n\n".join([*blocks, *(f"Warning: {warning}" for warning in warnings)])


def _block(title: str, lines: Iterable[str]) -> str:
    return f"{title}\n" + textwrap.indent("\n".join(lines), "  ")


def _row(label: str, value: str, remark: str = "") -> str:
    return f"{label:<20}{value:>16}  {remark}".rstrip()


def _note(text: str) -> str:
    return textwrap.fill(text, 96)


def _downloads(plan: Plan) -> Iterator[str]:
    found = downloads(plan)
    for name, size in found:
        yield f"{name}: at most {_bytes(size)}" if isinstance(size, int) else f"{name}: {size}"
    if found:
        yield f"They go to {cache_folder()}. HF_HUB_CACHE chooses another folder."


def _left_out(benchmarks: dict[str, SetSize]) -> Iterator[str]:
    if unknown := [name for name, count in benchmarks.items() if not count.problems]:
        yield _note(f"Left out, being of unknown size: {', '.join(unknown)}.")


def _assumed_spreads(study: Study, level: float) -> str:
    return _note(
        f"In accuracy, between {' and '.join(study.contrast) or 'two arms'}: paired, two-sided at "
        f"{100 * level:.2g}%, with {power.POWER:.0%} power. Assumed: the true difference has a "
        f"standard deviation of {power.SEED_SPREAD} over seeds and {power.PROBLEM_SPREAD} over "
        f"problems, and one response's reward has variance {power.RESPONSE_VARIANCE}."
    )


def _bytes(count: float) -> str:
    return f"{count / 2**10:,.1f} KiB" if 0 < count < 2**20 else shown(count)


def _hours(hours: float) -> str:
    """A small amount must not read as none."""
    if 0 < hours < 0.001:
        return "under 0.001"
    return f"{hours:.3f}" if 0 < hours < 1 else f"{hours:,.2f}"


def _duration(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1.5 else f"{60 * hours:.1f} minutes"


def _sum(label: str, amount: float, text: str, lacking: Iterable[str], remark: str = "") -> str:
    """The row of a sum, which says so if some of its terms are unknown."""
    if not (names := ", ".join(dict.fromkeys(lacking))):
        return _row(label, text, remark)
    without = f"without {names}, of unknown size" if amount else f"until {names} is read"
    return _row(
        label, f"at least {text}" if amount else "unknown", f"{without}; {remark}".strip("; ")
    )


def _lacking(works: Iterable[Work]) -> list[str]:
    return [name for work in works for name in work.lacking]


def _stages(forecast: Forecast) -> dict[str, list[Work]]:
    """Those that the study has."""
    stages = {
        stage: [work for work in forecast.works if work.job.kind == kind]
        for kind, stage in (STAGES | {"grade": "grading"}).items()
    }
    return {stage: works for stage, works in stages.items() if works}


def _jobs(plan: Plan) -> Iterator[str]:
    finished = Counter(job.kind for job in plan.jobs.values() if _is_finished(plan, job))
    for kind, count in Counter(job.kind for job in plan.jobs.values()).items():
        yield _row(kind, str(count), f"{finished[kind]} finished")
    yield _row("all", str(len(plan.jobs)), f"{finished.total()} finished")
    if trials := sum(map(_is_trial, plan.jobs.values())):
        search = plan.study.search
        yield _note(
            f"{trials} of the train jobs are trials of the learning-rate search, each with "
            f"{100 * search.budget_share:g}% of a run's budget."
        )


def _range(least: Forecast) -> Iterator[str]:
    for label, forecast in (("least", least), ("most", Forecast(least.plan.at_most()))):
        works, runs = forecast.works, forecast.plan.of_kind(TrainJob)
        trials = sum(map(_is_trial, runs))
        firsts = sum(run.labels.stage == 1 for run in runs) - trials
        costs = [f"{sum(work.tokens for work in works):,.0f} tokens"]
        if forecast.is_timed:
            costs.append(f"{_hours(forecast.total_hours(works))} {forecast.machine.unit}")
        if forecast.shape:
            disk = sum(space.peak_disk(forecast, forecast.shape).values())
            costs.append(f"{_bytes(disk)} of disk")
        yield _row(
            label, f"{firsts} runs", f"and {trials} trials; " * bool(trials) + ", ".join(costs)
        )
    yield _note(
        "The other figures are the least. The most is spent if every search uses all its "
        "search.extra_trials, and no contrast is decided before max_seeds."
    )


def _is_trial(job: Job) -> bool:
    return isinstance(job, TrainJob) and job.labels.trial


def _is_finished(plan: Plan, job: Job) -> bool:
    return not plan.planned[job.folder].due


def _problems(forecast: Forecast) -> Iterator[str]:
    sets = dict(forecast.benchmarks)
    for job in forecast.plan.jobs.values():
        if job.kind == "generate" and job.folder not in forecast.plan.links.values():
            sets["the search's"] = next(iter(forecast.sets_of(job).values()))
    for name, size in sets.items():
        yield _row(name, f"{size.problems:,}" if size.problems else "unknown", size.origin)


def _tokens(forecast: Forecast) -> Iterator[str]:
    study, pace = forecast.study, forecast.pace
    stages = _stages(forecast) | {"all": forecast.works}
    stages.pop("grading", None)
    in_trials = sum(work.tokens for work in forecast.works if _is_trial(work.job))
    remarks = {"training": f"of which {in_trials:,.0f} in trials"} if in_trials else {}
    for stage, works in stages.items():
        tokens = sum(work.tokens for work in works)
        yield _sum(stage, tokens, f"{tokens:,.0f}", _lacking(works), remarks.get(stage, ""))
    spending = (
        "Each step is counted as full groups, though a method may spend more or less"
        if study.training.budget_steps
        else "A run overshoots its budget by less than a step"
    )
    yield _note(
        f"Responses average {pace.response_tokens:,.0f} tokens ({pace.length_origin}). "
        f"Checkpoints "
        f"evaluated per run: up to {durations.snapshots_per_run(study)}. {spending}. "
        "Shared heads count once."
        + f" The probe is taken to need {PROBED_RESPONSES} responses."
        * ("probe" in stages)
    )
    if study.environment:
        yield _note(
            "These leave out the tokens that tools return. Until a run has been measured, the "
            "hours also leave out the time that tools take, and that of reading their results."
        )


def _disk(forecast: Forecast, shape: Shape) -> Iterator[str]:
    sizes, bound = space.peak_disk(forecast, shape), forecast.study.max_disk_gb
    sizes["all"] = sum(sizes.values())
    lacking = {"responses": _lacking(forecast.works), "problem sets": space.unsized_sets(forecast)}
    lacking["all"] = lacking["problem sets"]
    remarks = {
        "resume checkpoints": f"runs at once: {space.runs_at_once(forecast)}",
        "all": f"max_disk_gb: {bound:g}" if bound else "",
    }
    for name, size in sizes.items():
        yield _sum(name, size, _bytes(size), lacking.get(name, ()), remarks.get(name, ""))
    yield _note(
        "At worst: every running job holds two checkpoints "
        "(weights and two Adam moments), as it does during a save. Final models are float32; "
        "snapshots have the precision of sampling. Left out: the hub's cache, compile caches, "
        "and results of earlier settings, which `pair clean` lists."
    )


def _gpu_phases(forecast: Forecast, shape: Shape) -> dict[str, float]:
    runs = (work.job for work in forecast.works if work.job.kind == "train")
    longest = max((forecast.pool_of(run).longest_prompt for run in runs), default=0)
    return asdict(space.gpu_memory(shape, forecast.study, longest, forecast.machine.card_bytes))


def _gpu_memory(forecast: Forecast, shape: Shape) -> Iterator[str]:
    study, machine = forecast.study, forecast.machine
    for phase, size in _gpu_phases(forecast, shape).items():
        yield _row(phase, _bytes(size))
    card = machine.card or "assumed, since the study's GPUs cannot be seen from here"
    yield _row("a card has", _bytes(machine.card_bytes), card)
    compute = study.compute
    engine = (
        f"vLLM takes {compute.engine_memory:.0%} of the card, and sleeps during the update"
        if study.generation.engine == "vllm"
        else "The engine holds a bfloat16 model and a full cache"
    )
    yield _note(
        f"By formula, for compute.ranks = {compute.ranks}. Float32 weights, gradients and Adam "
        "moments are shared out between ranks. Sharding or LoRA adds a whole bfloat16 copy, KL "
        f"another, and a sync one more. {engine}. Activations are those of the longest "
        f"micro-batch, {'with' if compute.activation_checkpointing else 'without'} checkpointing. "
        "CUDA's own memory and fragmentation are left out."
    )


def _main_memory(forecast: Forecast, shape: Shape) -> Iterator[str]:
    for stage, works in _stages(forecast).items():
        if stage != "grading":
            size = max(space.main_memory(forecast, shape, work.job) for work in works)
            yield _row(stage, _bytes(size), "for one job")
    peak, jobs = space.peak_main_memory(forecast, shape)
    yield _row("all", _bytes(peak), f"jobs at once: {jobs}")
    yield _row("this machine has", _bytes(forecast.machine.memory_bytes))
    yield _note(
        "By formula, with the largest jobs running together: float32 weights, gradients and Adam "
        "moments, the engine's cache, one micro-batch and the libraries."
    )


def _hours_by_stage(forecast: Forecast) -> Iterator[str]:
    for stage, works in _stages(forecast).items():
        hours = sum(work.hours or 0 for work in works)
        yield _sum(stage, hours, _hours(hours), _lacking(works))
    others = [work for work in forecast.works if work.job.kind not in (*STAGES, "grade")]
    if others:
        yield _row("other jobs", _hours(sum(work.hours or 0 for work in others)))
    yield _row("start-up", _hours(sum(work.start_hours for work in forecast.works)))
    if forecast.preflight_hours:
        yield _row("preflight", _hours(forecast.preflight_hours))
    hours, left = forecast.total_hours(forecast.works), forecast.total_hours(_unfinished(forecast))
    remark = f"{_hours(left)} in unfinished jobs"
    yield _sum("all", hours, _hours(hours), _lacking(forecast.works), remark)


def _unfinished(forecast: Forecast) -> list[Work]:
    return [work for work in forecast.works if not _is_finished(forecast.plan, work.job)]


def _gpu_hours(forecast: Forecast) -> Iterator[str]:
    study, pace = forecast.study, forecast.pace
    yield from _hours_by_stage(forecast)
    compiling = (
        f", and {durations.VLLM_COMPILE} more in the preflight and the first job of each kind, "
        "where vLLM compiles"
    )
    yield _note(
        f"A GPU generates {pace.speed:,.0f} tokens a second, updates included ({pace.origin}). "
        "A method that has been measured keeps its own speed. Speed is taken to grow in step with "
        "ranks, and to hold for evaluation too. The audit replays its population once for each "
        f"arm, in {REPLAY_COST:.0%} of the time that generating it took. Assumed: each attempt at "
        f"a job takes {durations.start_seconds(study, compiles=False):g} seconds to start"
        f"{compiling * (study.generation.engine == 'vllm')}."
    )


def _processor_hours(forecast: Forecast) -> Iterator[str]:
    yield from _hours_by_stage(forecast)
    pace, core, left = forecast.pace, measure_core(), _unfinished(forecast)
    hours, cores = forecast.elapsed_hours(left), forecast.machine.cores
    remark = f"for the unfinished jobs, with --cores {cores} and no other work on this machine"
    yield _sum("wall-clock time", hours, _duration(hours), _lacking(left), remark)
    training = (
        f"A core trains on {pace.speed:,.0f} generated tokens a second ({pace.origin})."
        if pace.is_measured
        else f"Training is taken to differentiate {TRAINED_SHARE:.0%} of its tokens."
    )
    yield _note(
        f"The study uses no GPU. One core here multiplies at {core.flops / 1e9:,.0f} GFLOP/s and "
        f"reads {core.bytes_per_second / 1e9:,.0f} GB/s, from which the model's size gives the "
        f"times. {training} Speed is taken to grow in step with compute.threads."
    )
    yield _assumed_grading(forecast.study)


def _grading(forecast: Forecast) -> Iterator[str]:
    hours, lacking = forecast.grading_hours, _lacking(forecast.works)
    workers = f"workers: {durations.grading_workers(forecast.study)}"
    yield _sum("longest job", max(hours), _hours(max(hours)), lacking, workers)
    yield _sum("all", sum(hours), _hours(sum(hours)), lacking, "with no GPU")
    yield f"Each job is assumed to take {durations.LOADING} seconds to start."
    yield _assumed_grading(forecast.study)


def _assumed_grading(study: Study) -> str:
    has_own = study.grading.own_rewards() or benchmark_grading(study).own_rewards()
    return _note(
        f"Assumed, in seconds: {durations.ANSWER} to grade an answer. A program takes "
        f"{durations.SANDBOX_START} for its sandbox, {durations.CASE} for each of "
        f"{durations.CASES} cases and {durations.PROGRAM:g} to run, and "
        f"{durations.TIMEOUT_SHARE:.0%} of programs time out."
        + " The time of your own reward is unknown, and is taken to be the same."
        * bool(has_own)
    )


def _detectable_points(study: Study, plan: Plan, benchmarks: dict[str, SetSize]) -> float | None:
    known = {name: count.problems for name, count in benchmarks.items() if count.problems}
    if not known:
        return None
    seeds, samples = (
        power.last_look(plan)[0],
        [study.evaluation.samples_of(*each) for each in known.items()],
    )
    return 100 * power.detectable_difference(
        seeds, [*known.values()], samples, power.last_look(plan)[1]
    )


def _power(study: Study, plan: Plan, benchmarks: dict[str, SetSize]) -> Iterator[str]:
    rows = {name: {name: count} for name, count in benchmarks.items() if count.problems}
    for name, covered in (rows | {"average": benchmarks}).items():
        points = _detectable_points(study, plan, covered)
        yield _row(name, f"{points:.1f} points" if points else "unknown")
    seeds, level = power.last_look(plan)
    yield _assumed_spreads(study, level)
    if seeds == 1:
        yield "With one seed, this compares two trained models, not two methods."
    if seeds < MIN_SEEDS:
        yield f"With fewer than {MIN_SEEDS} seeds, the report names no winner."
    yield from _left_out(benchmarks)


def _blindness(study: Study, plan: Plan, benchmarks: dict[str, SetSize]) -> Iterator[str]:
    points = _detectable_points(study, plan, benchmarks)
    if len(study.seeds) < MIN_SEEDS:
        least, shortfall = inf, f"the report tests nothing with fewer than {MIN_SEEDS} seeds"
    elif points:
        least, shortfall = points, f"this study reliably detects only {points:.1f} or more"
    else:
        return
    # An arm that truly equals its rival lies one margin above the bar of non-inferiority.
    sizes = [
        (each.margin_points, f"contrasts.{name} has a margin of {each.margin_points:g} points")
        for name, each in study.contrasts.items()
        if each.test == "non_inferiority"
    ]
    superior = [name for name, each in study.contrasts.items() if each.test == "superiority"]
    if subject := " against ".join(study.contrast) or ", ".join(superior):
        effect, each = study.effect_points, "each of " * (len(superior) > 1)
        sizes.append((effect, f"{each}{subject} is about {effect:g} points (effect_points)"))
    for size, claim in sizes:
        if size < least:
            yield f"{claim}, but {shortfall}; add --detect {size:g} to see what would."


def _warnings(forecast: Forecast) -> Iterator[str]:
    study, machine = forecast.study, forecast.machine
    if forecast.shape:
        yield from _memory_warnings(forecast, forecast.shape)
    longest = {"grade": max(forecast.grading_hours)}
    for work in forecast.works:
        longest[work.job.kind] = max(work.elapsed_hours, longest.get(work.job.kind, 0))
    jobs = {job.kind: job for job in forecast.plan.jobs.values()}
    for kind, hours in longest.items() if machine.is_cluster else ():
        if hours > (allowed := machine.hours_allowed(jobs[kind])):
            yield (
                f"a {kind} job takes about {hours:,.1f} hours, but on Slurm its time limit and "
                f"the retries in {PROFILE} allow {allowed:,g}; raise cluster.hours.{kind}."
            )
    rollouts = max(arm.settings.prompts * arm.settings.group_size for arm in resolve_arms(study))
    training, length = study.training, forecast.pace.response_tokens
    steps = training.budget_steps or training.budget_tokens / rollouts / length
    if steps < 20:
        key = "budget_steps" if training.budget_steps else "budget_tokens"
        yield (
            f"the budget lasts about {steps:.0f} full-group steps, too few to rank methods; "
            f"raise training.{key}."
        )


def _memory_warnings(forecast: Forecast, shape: Shape) -> Iterator[str]:
    machine = forecast.machine
    if machine.has_gpu:
        if (peak := max(_gpu_phases(forecast, shape).values())) > machine.card_bytes:
            yield (
                f"a rank needs {_bytes(peak)}, more than a card of {_bytes(machine.card_bytes)}; "
                "raise compute.ranks, lower compute.engine_memory or use activation checkpointing."
            )
        return
    largest = max(space.main_memory(forecast, shape, work.job) for work in forecast.works)
    peak, jobs = space.peak_main_memory(forecast, shape)
    has = f"this machine has {_bytes(machine.memory_bytes)}"
    if largest > machine.memory_bytes:
        yield (
            f"one job needs {_bytes(largest)}, and {has}; set training.lora_rank or "
            "compute.activation_checkpointing, or lower compute.cache_tokens."
        )
    elif peak > machine.memory_bytes:
        cores = int(machine.memory_bytes // largest) * forecast.study.compute.threads
        yield f"{jobs} jobs at once need {_bytes(peak)}, and {has}; run with --cores {cores}."


class Price:
    """The whole study's cost under another design: hours, or tokens if no speed is known."""

    def __init__(self, forecast: Forecast) -> None:
        study, is_timed = forecast.study, forecast.is_timed
        self.unit = forecast.machine.unit if is_timed else "generated tokens"
        self._fixed = is_timed * forecast.preflight_hours
        self._per_seed = self._per_response = 0.0
        for work in forecast.works:
            job, share = work.job, 1 / len(study.seeds)
            if job.kind == "grade":
                job = forecast.plan.jobs[job.inputs["generate"]]
            busy, start = (work.hours or 0, work.start_hours) if is_timed else (work.tokens, 0)
            is_seeded = job.kind in ("heads", "train", "generate")
            if not is_seeded or job.cache_key["seed"] not in study.seeds:
                self._fixed += start + busy
            elif job.kind == "generate":
                self._per_seed += share * start
                responses = sum(each.responses for each in forecast.evaluated(job))
                self._per_response += share * busy / max(1, responses)
            else:
                self._per_seed += share * (start + busy)

    def __call__(self, design: Design) -> float:
        return self._fixed + design.seeds * (self._per_seed + self._per_response * design.responses)


def describe_design(study: Study, plan: Plan, points: float) -> str:
    forecast = Forecast(plan)
    benchmarks = forecast.benchmarks
    problems = {name: count.problems for name, count in benchmarks.items() if count.problems}
    require(
        bool(problems),
        "no benchmark's size is known yet; give each a limit, or run snakemake --until prepared",
    )
    is_greedy = study.evaluation.temperature == 0 or study.evaluation.top_k == 1
    target = Target(points / 100, power.level_of(plan), 1 if is_greedy else power.MOST_SAMPLES)
    lines = [
        *_answer(study, target, problems, Price(forecast)),
        _assumed_spreads(study, target.level),
        *_left_out(benchmarks),
    ]
    return _block(f"To detect {points:g} points", lines)


def _answer(study: Study, target: Target, problems: dict[str, int], price: Price) -> Iterator[str]:
    search = partial(power.cheapest, target, cost=price)
    if design := search(problems):
        yield from _design(design, price)
        seeds = ",".join(map(str, _seeds(study, design.seeds)))
        samples = ", ".join(f"{name}: {count}" for name, count in design.samples.items())
        yield f"--config 'seeds=[{seeds}]' 'evaluation={{samples_by_benchmark: {{{samples}}}}}'"
        return

    counts = list(problems.values())
    most = [target.most_samples] * len(counts)
    best = power.detectable_difference(power.MOST_SEEDS, counts, most, target.level)
    yield _note(
        f"No seeds and samples can. On these problems, {power.MOST_SEEDS} seeds with "
        f"{target.most_samples} samples would detect {100 * best:.2f} points."
    )
    least = power.fewest_problems(target, problems)
    if least is None:
        yield "No number of problems would either, since the spread over seeds is too large."
        return
    yield _note(
        f"It takes at least {least:,} problems in each benchmark. With twice as many, the "
        "cheapest design is:"
    )
    if design := search(power.grown(problems, 2 * least)):
        yield from _design(design, price)


def _seeds(study: Study, count: int) -> list[int]:
    """The study's own come first, so that its finished runs still count."""
    taken = {*study.seeds, *study.search.seeds}
    unused = (seed for seed in range(count + len(taken)) if seed not in taken)
    return [*study.seeds, *unused][:count]


def _design(design: Design, price: Price) -> Iterator[str]:
    yield _row("seeds", str(design.seeds))
    for name, count in design.problems.items():
        yield _row(name, str(design.samples[name]), f"samples of {count:,} problems")
    yield _row(price.unit, f"{price(design):,.1f}", "for the whole study")

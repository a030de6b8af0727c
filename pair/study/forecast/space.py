"""The most disk and memory that a study takes, in bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pair.core.settings import CACHE_TOKENS_ON_CPU
from pair.core.storage.disk import free_bytes, shown
from pair.errors import UserError, require
from pair.study.config.arms import resolve_arms
from pair.study.config.schema import Study
from pair.study.forecast.cost import STAGES, Forecast
from pair.study.forecast.pace import PROFILE
from pair.study.forecast.sizes import Shape, local_bytes
from pair.study.jobs.job import Job
from pair.study.kinds.data import DataJob
from pair.study.kinds.replay import ReplayJob
from pair.study.kinds.train import TrainJob
from pair.study.planning.durations import declared_size, snapshots_per_run
from pair.study.planning.plan import Plan
from pair.tasks.loading.locations import RELEASE_ROWS

GIB = 2**30

_PROBLEM = 2**10
_LIVECODEBENCH_PROBLEM = 14 * 10**6
_ROLLOUT_ROW = 40
_STEP_ROW = 2**10
_RESPONSE_TOKEN = 4
_FROZEN_TOKEN = 24
_SKETCH = 4 * 4093
_JOB_RECORDS = 2**15
_CODE_AND_REPORT = 3 * 2**20

_LOGITS_PER_CHUNK, _CARD_BYTES_PER_LOGIT = 2**26, 256
_LIBRARIES = GIB / 2


def check_disk(plan: Plan) -> None:
    """Refuse a plan that is not known to keep within `max_disk_gb`."""
    bound = plan.study.max_disk_gb
    if bound is None or not plan.due:
        return
    forecast = Forecast(plan.at_most() if plan.waits else plan)
    if forecast.shape is None:
        raise UserError(
            f"max_disk_gb cannot be checked, since the model's size is unknown "
            f"({forecast.shape_origin}); remove max_disk_gb to run with no bound"
        )
    sizes = peak_disk(forecast, forecast.shape)
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    require(
        total <= bound * GIB,
        f"the study may take {total / GIB:,.4g} GiB of disk "
        f"({sizes[largest] / GIB:,.4g} for {largest}), and "
        f"max_disk_gb is {bound:g}; keep fewer models with "
        "evaluation.fractions, evaluation.matched_steps, seeds or arms, and fewer or smaller "
        f"checkpoints with extendable: false, jobs in {PROFILE} or training.lora_rank",
    )


def check_free_disk(plan: Plan) -> None:
    """Refuse a plan whose new runs may keep more than its disk has free."""
    forecast = Forecast(plan.at_most() if plan.waits else plan)
    due = (forecast.plan.planned[folder] for folder in forecast.plan.due)
    jobs = (each.job for each in due if not each.has_begun and not each.job.reused_from)
    runs, shape = [job for job in jobs if isinstance(job, TrainJob)], forecast.shape
    if shape is None:
        return
    free = free_bytes(plan.root)
    kept = _models(forecast, shape, runs) + _state(forecast, shape, runs)
    # An earlier stage keeps its state in any case, for the next one.
    last = [run for run in runs if run.labels.stage >= len(plan.study.stages)]
    optional = _state(forecast, shape, last)
    remedy = "keep fewer models with evaluation.fractions, seeds, max_seeds or arms"
    if kept - optional <= free:
        remedy = f"set extendable: false, which saves {shown(optional)}"
    require(
        kept <= free,
        f"the study's new runs may keep {shown(kept)} in {plan.root}, which has "
        f"{shown(free)} free; {remedy}, or set max_disk_gb to the space that you will "
        "provide (with extendable: true, if you may extend the runs)",
    )


def peak_disk(forecast: Forecast, shape: Shape) -> dict[str, float]:
    """By what takes it."""
    works, jobs = forecast.works, forecast.plan.jobs.values()
    runs = forecast.plan.of_kind(TrainJob)
    checkpoint = resume_bytes(shape, forecast.study.training.lora_rank)
    evaluated = sum(work.tokens for work in works if work.job.kind == "generate")
    return {
        "models": 4 * shape.parameters + _models(forecast, shape, runs),
        "resume checkpoints": 2 * runs_at_once(forecast) * checkpoint,
        "state kept to extend runs": _state(forecast, shape, runs),
        "rollouts": sum(_rollouts(forecast, run) for run in runs),
        "responses": _RESPONSE_TOKEN * evaluated,
        "problem sets": sum(_stored_set(job) or 0 for job in forecast.plan.of_kind(DataJob)),
        "audit": sum(_audited(forecast, job) for job in jobs if job.kind in ("freeze", "replay")),
        "logs and report": _JOB_RECORDS * len(jobs) + _CODE_AND_REPORT,
    }


def unsized_sets(forecast: Forecast) -> list[str]:
    """The problem sets that `peak_disk` leaves out."""
    sets = forecast.plan.of_kind(DataJob)
    return sorted({job.set.source for job in sets if _stored_set(job) is None})


def runs_at_once(forecast: Forecast) -> int:
    machine = forecast.machine
    runs = [work for work in forecast.works if work.job.kind == "train"]
    if machine.is_cluster or not runs:
        return min(len(runs), machine.most_jobs or len(runs))
    # Local jobs take turns on the GPUs.
    return 1 if machine.has_gpu else min(len(runs), machine.cores // runs[0].devices)


def resume_bytes(shape: Shape, lora_rank: int | None) -> int:
    """One checkpoint: float32 weights and Adam's two moments."""
    return 12 * shape.trainable(lora_rank)


def _state(forecast: Forecast, shape: Shape, runs: Sequence[TrainJob]) -> int:
    """What these runs keep once finished, so that they can be extended."""
    checkpoint = resume_bytes(shape, forecast.study.training.lora_rank)
    return checkpoint * sum(run.keeps_state for run in runs)


def _models(forecast: Forecast, shape: Shape, runs: Sequence[TrainJob]) -> int:
    """Each run's final model in float32, and earlier snapshots at the precision of sampling."""
    precision = forecast.study.generation.precision
    halved = precision == "bfloat16" or (precision == "auto" and forecast.machine.has_gpu)
    # A trial of the search keeps only its final model.
    earlier = (snapshots_per_run(forecast.study) - 1) * sum(not run.labels.trial for run in runs)
    return shape.parameters * (4 * len(runs) + earlier * (2 if halved else 4))


def _rollouts(forecast: Forecast, run: TrainJob) -> float:
    tokens = forecast.tokens_of(run)
    rollouts = tokens / forecast.pace.response_tokens
    steps = rollouts / (run.training.prompts * run.training.group_size)
    texts = min(forecast.study.compute.response_megabytes * 2**20, _RESPONSE_TOKEN * tokens)
    return _ROLLOUT_ROW * rollouts + _STEP_ROW * steps + texts


def _stored_set(data: DataJob) -> float | None:
    if data.manifest.exists():
        return sum(path.stat().st_size for path in data.folder.iterdir() if path.is_file())
    problems = data.set
    if on_disk := local_bytes(problems):
        return on_disk
    count = declared_size(problems).problems
    if problems.source == "livecodebench":
        return _LIVECODEBENCH_PROBLEM * (count or max(RELEASE_ROWS.values()))
    return count and _PROBLEM * count


def _audited(forecast: Forecast, job: Job) -> float:
    prompts = forecast.audited_prompts(job)
    if isinstance(job, ReplayJob):
        return prompts * len(job.variants) * _SKETCH
    rollouts = prompts * forecast.study.audit.group_size
    return rollouts * (_SKETCH + _FROZEN_TOKEN * forecast.pace.response_tokens)


@dataclass(frozen=True)
class GpuMemory:
    """The peak of one rank of a training job, in each phase of a step."""

    sampling: float
    update: float
    sync: float


def gpu_memory(shape: Shape, study: Study, longest_prompt: int, card_bytes: int) -> GpuMemory:
    compute, training, half = study.compute, study.training, 2 * shape.parameters
    # Float32 master weights, gradients and Adam's two moments.
    state = 16 * shape.trainable(training.lora_rank) / compute.ranks
    has_copy = compute.ranks > 1 or training.lora_rank is not None
    held = state + half * (has_copy + _has_reference(study))

    tokens = max(compute.micro_batch_tokens, longest_prompt + study.generation.max_tokens)
    # With no copy, the forward pass casts the master weights as it goes.
    update = held + _activations(shape, study, tokens, card_bytes) + (0 if has_copy else half)

    if study.generation.engine == "vllm":
        # It sleeps through the update, and wakes to take the gathered weights.
        sampling = held + compute.engine_memory * card_bytes
        return GpuMemory(sampling, update, sampling + half)
    # By default the cache fits itself to what is free, so it needs room for little.
    cache = 2 * (compute.cache_tokens or tokens) * 2 * shape.cached_numbers
    return GpuMemory(held + half + cache, update + half, held + 2 * half)


def main_memory(forecast: Forecast, shape: Shape, job: Job) -> float:
    """The peak of a job that uses no GPU."""
    if job.kind not in STAGES:
        return _LIBRARIES
    study, weights = forecast.study, 4 * shape.parameters
    compute, lora_rank = study.compute, study.training.lora_rank
    batches = forecast.batches_of(job)
    longest = max((each.size.longest_prompt + each.max_tokens for each in batches), default=0)
    # The rows that are being decoded, and then the prompts and prefixes that are remembered.
    rows = sum(each.responses for each in batches)
    prompts = sum(each.prompts * each.size.longest_prompt / 2 for each in batches)
    most = compute.cache_tokens or CACHE_TOKENS_ON_CPU
    cached = min(most, rows * longest) + min(most, prompts)
    # The engine keeps a fused copy of the weights.
    sampling = weights + 4 * shape.cached_numbers * cached
    if job.kind in ("probe", "generate", "heads"):
        return _LIBRARIES + weights + sampling

    # A CPU takes smaller micro-batches, and float32 activations.
    enough = max(256, 10_000_000 // (shape.layers * shape.hidden))
    tokens = max(min(compute.micro_batch_tokens, enough), longest)
    working = max(sampling, 2 * _activations(shape, study, tokens))
    if not job.is_sharded:
        return _LIBRARIES + 2 * weights + working
    has_copy = compute.ranks > 1 or lora_rank is not None
    copies = has_copy + _has_reference(study) + (lora_rank is not None)
    return 16 * shape.trainable(lora_rank) + compute.ranks * (
        _LIBRARIES + copies * weights + working
    )


def peak_main_memory(forecast: Forecast, shape: Shape) -> tuple[float, int]:
    """With the largest jobs running together, and how many of them the cores hold."""
    sizes = [(main_memory(forecast, shape, work.job), work.devices) for work in forecast.works]
    total, jobs, free = 0.0, 0, forecast.machine.cores
    for size, cores in sorted(sizes, reverse=True):
        if cores <= free:
            total, jobs, free = total + size, jobs + 1, free - cores
    return total, jobs


def _has_reference(study: Study) -> bool:
    default = study.training.kl_weight
    return any([arm.training.get("kl_weight", default) for arm in resolve_arms(study)] or [default])


def _activations(shape: Shape, study: Study, tokens: int, card_bytes: int = 0) -> float:
    """Of a micro-batch in bfloat16, with one chunk of logits, its log-softmax and its gradient."""
    layer = 20 * shape.hidden + 12 * (shape.query_width + shape.key_width) + 8 * shape.intermediate
    kept = 4 * shape.hidden if study.compute.activation_checkpointing else layer
    logits = min(
        max(_LOGITS_PER_CHUNK, card_bytes // _CARD_BYTES_PER_LOGIT), tokens * shape.vocabulary
    )
    return tokens * (shape.layers * kept + layer) + 3 * 4 * logits

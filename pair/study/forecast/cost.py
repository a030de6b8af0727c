"""The tokens and the time that each job of a study will take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path

from pair.core.settings import CACHE_TOKENS_ON_CPU
from pair.methods.base import Method
from pair.methods.registry import method_class
from pair.study.forecast.pace import Core, Pace, find_machine, find_pace, measure_core
from pair.study.forecast.sizes import Shape, set_size, study_shape
from pair.study.jobs.job import Job
from pair.study.kinds.data import DataJob
from pair.study.kinds.heads import HeadsJob
from pair.study.kinds.replay import ReplayJob
from pair.study.kinds.train import TrainJob
from pair.study.planning import durations
from pair.study.planning.durations import SetSize
from pair.study.planning.plan import Plan

STAGES = {
    "probe": "probe",
    "train": "training",
    "heads": "heads",
    "generate": "evaluation",
    "freeze": "audit population",
    "replay": "audit replays",
}
"""The kinds of job that generate tokens."""
REPLAY_COST = 0.5
"""On a GPU, the time to differentiate a stored token over that to generate and train on one."""
TRAINED_SHARE = 0.7
"""The share of a run's tokens that are differentiated. A group whose rewards agree is not."""
PROBED_RESPONSES = 64
"""Two rounds of 32. The probe takes from one to eight."""

# Seconds of one core.
_IMPORTS = 8
_JOB_START = 2
_OTHER_JOBS = {"audit": 10, "report": 15}
_SAVED_BYTES_PER_SECOND = 2e8
# A batch is decoded until its longest response ends.
_LONGEST_OVER_MEAN = 2


@dataclass(frozen=True)
class Batch:
    """Responses that are asked of the engine together."""

    prompts: float
    responses: float
    size: SetSize
    max_tokens: int


@dataclass(frozen=True)
class Work:
    job: Job
    tokens: float
    devices: int
    """The GPUs that it holds, or the cores if the study uses no GPU."""
    hours: float | None
    """Of all its devices, without start-up. None if no speed is known."""
    start_hours: float
    lacking: tuple[str, ...] = ()
    """The benchmarks of unknown size, which its tokens and hours leave out."""

    @property
    def elapsed_hours(self) -> float:
        return ((self.hours or 0) + self.start_hours) / self.devices


class Forecast:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.study = plan, plan.study
        self.shape, self.shape_origin = study_shape(self.study, plan)
        self.machine = find_machine(self.study)
        self._sizes: dict[tuple[Path, int | None], SetSize] = {}

    @cached_property
    def pace(self) -> Pace:
        return find_pace(self.study, self.plan, self.shape, self.machine)

    @cached_property
    def works(self) -> list[Work]:
        """Each job after its inputs. On a machine with a GPU, only the jobs that hold one."""
        jobs = self.plan.jobs.values()
        firsts = {job.kind: job for job in reversed(jobs)}
        if self.machine.has_gpu:
            return [
                self._on_gpu(job, job is firsts[job.kind]) for job in jobs if job.kind in STAGES
            ]
        return [self._on_cpu(job, job is firsts["model"]) for job in jobs]

    @property
    def is_timed(self) -> bool:
        return all(work.hours is not None for work in self.works)

    @cached_property
    def benchmarks(self) -> dict[str, SetSize]:
        """Those of the report, and so not the search's."""
        untrained = self.plan.root / f"responses/untrained/seed-{self.study.seeds[0]}"
        return self.sets_of(self.plan.jobs[self.plan.links[untrained]])

    def sets_of(self, generate: Job) -> dict[str, SetSize]:
        return {name: self.size(each) for name, each in generate.inputs_of("benchmark").items()}

    def size(self, data: Path, enough: int | None = None) -> SetSize:
        if (data, enough) not in self._sizes:
            job = self.plan.jobs[data]
            assert isinstance(job, DataJob)
            self._sizes[data, enough] = set_size(job, enough)
        return self._sizes[data, enough]

    def pool_of(self, job: Job) -> SetSize:
        """The problems that a job samples from, counted only as far as the audit can use them."""
        return self.size(job.inputs["data"], 2 * self.study.audit.prompts)

    def audited_prompts(self, job: Job) -> int:
        pool, wanted = self.pool_of(job).problems, self.study.audit.prompts
        return min(wanted, pool // 2) if pool else wanted

    def checkpoints_of(self, generate: Job) -> int:
        is_reported = "train" in generate.inputs and generate.folder in self.plan.link_to
        return durations.snapshots_per_run(self.study) if is_reported else 1

    def evaluated(self, generate: Job) -> list[Batch]:
        """One checkpoint's responses to each benchmark of known size."""
        evaluation = self.study.evaluation
        cap = evaluation.max_tokens or self.study.generation.max_tokens
        return [
            Batch(
                size.problems, size.problems * evaluation.samples_of(name, size.problems), size, cap
            )
            for name, size in self.sets_of(generate).items()
            if size.problems
        ]

    def batches_of(self, job: Job) -> list[Batch]:
        """A typical request of the job to its engine."""
        if job.kind == "generate":
            return self.evaluated(job)
        pool, cap = self.pool_of(job), self.study.generation.max_tokens
        if job.kind == "probe":
            return [Batch(PROBED_RESPONSES / 2, PROBED_RESPONSES / 2, pool, cap)]
        if isinstance(job, HeadsJob):
            # Its rounds are of groups of four, and shrink as the budget runs out.
            responses = min(1024, max(1, job.budget_tokens / cap / 2))
            return [Batch(ceil(responses / 4), responses, pool, cap)]
        if job.kind == "freeze":
            prompts = max(1, min(16, self.audited_prompts(job)))
            return [Batch(prompts, prompts * self.study.audit.group_size, pool, cap)]
        training = job.training if isinstance(job, TrainJob) else self.study.training
        return [Batch(training.prompts, training.prompts * training.group_size, pool, cap)]

    def tokens_of(self, job: Job) -> float:
        length, audit = self.pace.response_tokens, self.study.audit
        if job.kind == "probe":
            return PROBED_RESPONSES * length
        if isinstance(job, HeadsJob):
            return job.budget_tokens
        if isinstance(job, TrainJob):
            # A trial of the search may have a smaller budget than the study's.
            before = self.plan.jobs[job.inputs["train"]] if "train" in job.inputs else None
            if isinstance(before, TrainJob):
                return self._budget(job) - self._budget(before)
            heads = None if job.training.budget_steps else job.inputs.get("heads")
            return self._budget(job) - (self.tokens_of(self.plan.jobs[heads]) if heads else 0)
        if job.kind == "generate":
            batches = self.evaluated(job)
            tokens = sum(each.responses * min(length, each.max_tokens) for each in batches)
            return self.checkpoints_of(job) * tokens
        if job.kind == "freeze":
            return audit.head_tokens + self._population_tokens(job)
        if isinstance(job, ReplayJob):
            # An upper bound, since variants may share a warm-up.
            method = method_class(job.method)
            warm_up = max(
                audit.head_tokens, method.remembers_prompts * self._population_tokens(job)
            )
            warms_up = method.state_dict is not Method.state_dict
            return warms_up * len(job.variants) * warm_up
        return 0

    def grading_seconds(self, grade: Job) -> float:
        """Of one worker, without start-up."""
        generate = self.plan.jobs[grade.inputs["generate"]]
        responses = ((each.size, each.responses) for each in self.evaluated(generate))
        return self.checkpoints_of(generate) * durations.grading_seconds(self.study, responses)

    @cached_property
    def grading_hours(self) -> list[float]:
        """How long each `grade` job lasts."""
        jobs = [job for job in self.plan.jobs.values() if job.kind == "grade"]
        return [
            durations.grade_job_seconds(self.study, self.grading_seconds(job)) / 3600
            for job in jobs
        ]

    @property
    def preflight_hours(self) -> float:
        if not (self.machine.has_gpu and self.machine.is_cluster):
            return 0
        return self.study.compute.ranks * durations.preflight_seconds(self.study) / 3600

    def total_hours(self, works: Sequence[Work]) -> float:
        busy = sum((work.hours or 0) + work.start_hours for work in works)
        return busy + self.preflight_hours if works else 0

    def elapsed_hours(self, works: Sequence[Work]) -> float:
        """On this machine's cores: an even share of the work, or else the longest chain of jobs."""
        ends: dict[Path, float] = {}
        # Sampling waits for the probe, though it does not read it.
        probed = sum(work.elapsed_hours for work in works if work.job.kind == "probe")
        for work in works:
            start = max((ends.get(each, 0) for each in work.job.inputs.values()), default=0)
            if work.job.kind in STAGES and work.job.kind != "probe":
                start = max(start, probed)
            ends[work.job.folder] = start + work.elapsed_hours
        # Cores that are too few for one more job stay idle.
        cores, threads = self.machine.cores, self.study.compute.threads
        return max(
            [self.total_hours(works) / (cores - cores % min(cores, threads)), *ends.values()]
        )

    def _budget(self, run: TrainJob) -> float:
        """In tokens, from the start of the first stage."""
        training = run.training
        rollouts = (training.budget_steps or 0) * training.prompts * training.group_size
        return rollouts * self.pace.response_tokens or training.budget_tokens

    def _population_tokens(self, job: Job) -> float:
        return self.audited_prompts(job) * self.study.audit.group_size * self.pace.response_tokens

    def _lacking(self, job: Job) -> tuple[str, ...]:
        return tuple(name for name, size in self.sets_of(job).items() if size.problems is None)

    def _reward_seconds(self, job: Job) -> float:
        """One worker's time to grade what a job samples. Evaluation has a job of its own."""
        if job.kind == "generate":
            return 0
        each = durations.response_seconds(self.pool_of(job), self.study.grading.test_seconds)
        return each * self.tokens_of(job) / self.pace.response_tokens

    def _seconds_at_speed(self, job: Job) -> float | None:
        speed = self.pace.by_method.get(getattr(job, "method", ""), self.pace.speed)
        if speed is None:
            return None
        tokens = self.tokens_of(job)
        if isinstance(job, ReplayJob):
            tokens += REPLAY_COST * len(job.variants) * self._population_tokens(job)
        return tokens / speed

    def _on_gpu(self, job: Job, compiles: bool) -> Work:
        study, seconds = self.study, self._seconds_at_speed(job)
        gpus = study.compute.ranks if job.is_sharded else 1
        # A measured speed already includes the wait for the sandbox.
        is_code = job.kind != "generate" and self.pool_of(job).kind == "code"
        if seconds is not None and is_code and not self.pace.is_measured:
            seconds += self._reward_seconds(job) / durations.grading_workers(study)
        start = durations.start_seconds(study, compiles)
        if self.machine.is_cluster:
            attempts = ceil((seconds or 0) / gpus / (60 * job.resources["runtime"]))
            start += max(0, attempts - 1) * durations.start_seconds(study, compiles=False)
        hours = None if seconds is None else seconds / 3600
        return Work(job, self.tokens_of(job), gpus, hours, gpus * start / 3600, self._lacking(job))

    def _on_cpu(self, job: Job, is_first: bool) -> Work:
        compute, seconds = self.study.compute, None
        if job.kind not in STAGES:
            seconds = self.grading_seconds(job) if job.kind == "grade" else 0
            seconds += _OTHER_JOBS.get(job.kind, 0)
        elif self.shape and not (job.kind == "train" and self.pace.is_measured):
            seconds = self._core_seconds(job, self.shape, measure_core())
            seconds += self._reward_seconds(job)
        else:
            seconds = self._seconds_at_speed(job)

        # Jobs of one thread are forked from a server that imports the libraries once.
        is_forked = compute.threads == compute.ranks == 1
        start: float = _JOB_START + _IMPORTS * (is_first or not is_forked)
        if self.shape and job.kind in (*STAGES, "model"):
            saved = durations.snapshots_per_run(self.study) if job.kind == "train" else 1
            start += saved * 4 * self.shape.parameters / _SAVED_BYTES_PER_SECOND
        cores = min(self.machine.cores, job.resources["cpus_per_task"])
        hours = None if seconds is None else seconds / 3600
        # Start-up keeps one core busy, and the job's others wait.
        lacking = self._lacking(job) if job.kind in ("generate", "grade") else ()
        return Work(job, self.tokens_of(job), cores, hours, cores * start / 3600, lacking)

    def _core_seconds(self, job: Job, shape: Shape, core: Core) -> float:
        def sampling(batch: Batch) -> float:
            length = min(self.pace.response_tokens, batch.max_tokens)
            prompt = batch.size.longest_prompt / 2
            cache_tokens = self.study.compute.cache_tokens or CACHE_TOKENS_ON_CPU
            rows = max(1, cache_tokens // (prompt + batch.max_tokens))
            longest = min(batch.max_tokens, _LONGEST_OVER_MEAN * length)
            return (
                batch.prompts * prompt * core.read_token(shape, prompt / 2)
                + ceil(batch.responses / rows) * longest * core.decoding_pass(shape)
                + batch.responses * length * core.decoded_token(shape, prompt + longest / 2)
            )

        if job.kind == "generate":
            return self.checkpoints_of(job) * sum(map(sampling, self.evaluated(job)))
        (batch,), length = self.batches_of(job), self.pace.response_tokens
        prompt = batch.size.longest_prompt / 2
        batches = self.tokens_of(job) / (batch.responses * length)
        seconds = batches * sampling(batch)
        differentiating = 3 * core.read_token(shape, (prompt + length) / 2)
        if job.kind == "train":
            # A group's prompt is differentiated once, and a run finishes its last step.
            tokens = batch.responses * length + batch.prompts * prompt
            return ceil(batches) * (sampling(batch) + TRAINED_SHARE * tokens * differentiating)
        if job.kind == "freeze":
            # Each response has a gradient of its own, so its prompt is read again.
            return seconds + self._population_tokens(job) * (1 + prompt / length) * differentiating
        return seconds

"""What the kinds of job that sample from a model have in common."""

from dataclasses import dataclass
from pathlib import Path

from pair.core.settings import Generation, Training
from pair.study.config.schema import Study
from pair.study.jobs.job import HOURS, Job
from pair.study.planning import durations


@dataclass(frozen=True, kw_only=True)
class SamplingJob(Job):
    uses_gpu = True

    generation: Generation

    def hours(self, study: Study) -> float:
        if self.generation.engine != "vllm":
            return HOURS
        return HOURS + durations.start_seconds(study, compiles=True) / 3600

    @property
    def starting_model(self) -> Path:
        return self.inputs["model"] / "model"


def nominal_tokens(training: Training, generation: Generation) -> float:
    """The token budget. One in steps is estimated as full groups at half the length cap."""
    if not training.budget_steps:
        return training.budget_tokens
    rollouts = training.budget_steps * training.prompts * training.group_size
    return rollouts * generation.max_tokens / 2

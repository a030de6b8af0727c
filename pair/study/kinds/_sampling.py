"""What the kinds of job that sample from a model have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pair.core.environment import Environment
from pair.core.problems import Prompt
from pair.core.settings import EnvironmentSettings, Generation, Prompting, Training
from pair.core.storage.documents import read_document
from pair.study.config.schema import Study
from pair.study.jobs.job import HOURS, TOOL_LIMITS, Job, without
from pair.study.planning import durations


@dataclass(frozen=True, kw_only=True)
class SamplingJob(Job):
    uses_gpu = True

    generation: Generation
    environment: EnvironmentSettings | None = None
    """None without tools."""

    def deciding_settings(self) -> dict[str, Any]:
        settings = super().deciding_settings()
        if self.environment:
            settings["environment"] = without(settings["environment"], *TOOL_LIMITS)
        return settings

    def hours(self, study: Study) -> float:
        if self.generation.engine != "vllm":
            return HOURS
        return HOURS + durations.start_seconds(study, compiles=True) / 3600

    @property
    def starting_model(self) -> Path:
        return self.inputs["model"] / "model"

    def load_environment(self) -> Environment | None:
        """What answers the tool calls in responses to the job's problems."""
        if not self.environment:
            return None
        from pair.backends.models.loading import end_tokens
        from pair.tasks.tools.prompting import ToolPrompter

        model, prompting = self.starting_model, Prompting(**self._sets()[0]["prompting"])
        prompter = ToolPrompter(model, self.environment, prompting, end_tokens(model))
        return prompter.environment(self.prompt_room(()))

    def prompt_room(self, prompts: Iterable[Prompt]) -> int:
        """The longest prompt that the engine must take, with what an environment may add."""
        if self.environment:
            return max(summary["prompt_room"] for summary in self._sets())
        return max(len(prompt.tokens) for prompt in prompts)

    def _sets(self) -> list[dict[str, Any]]:
        """The summaries of the problem sets that it samples."""
        folders = self.inputs_of("benchmark").values() or [self.inputs["data"]]
        return [read_document(folder / "summary.json") for folder in folders]


def nominal_tokens(training: Training, study: Study) -> float:
    """The token budget. One in steps is estimated as full groups at half the length cap.

    With tools, half of that is taken for observations.
    """
    if not training.budget_steps:
        return training.budget_tokens
    rollouts = training.budget_steps * training.prompts * training.group_size
    return rollouts * study.generation.max_tokens / (4 if study.environment else 2)

"""What the jobs that both generate and differentiate have in common."""

from collections.abc import Sequence
from pathlib import Path

from pair.config.schema import Compute, Generation, Training
from pair.tasks.problem import Prompt
from pair.training.assembly import Rig
from pair.workflow.job import Job


def load_rig(job: Job, prompts: Sequence[Prompt], checkpoint: Path | None = None) -> Rig:
    return Rig(
        checkpoint or job.inputs["model"] / "model",
        job.section("generation", Generation),
        job.section("compute", Compute),
        job.section("training", Training) if "training" in job.settings else Training(),
        longest_prompt=max(len(prompt.tokens) for prompt in prompts),
        seed=job.settings["seed"],
    )

"""What the jobs that generate from the starting model have in common."""

from pair.config.schema import Compute, Generation
from pair.training.assembly import Rig
from pair.workflow.job import Job


def load_rig(job: Job) -> Rig:
    return Rig(
        job.inputs["model"] / "model",
        job.section("generation", Generation),
        job.section("compute", Compute),
    )

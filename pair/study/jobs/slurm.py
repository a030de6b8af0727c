"""What a job asks of Slurm from within its allocation."""

import os


def job_id() -> str | None:
    """The id of the Slurm allocation that this process runs in."""
    return os.environ.get("SLURM_JOB_ID")


def on_every_node(nodes: int, command: list[str]) -> list[str]:
    """One task on each node, with all that the job holds there. If one fails, all are ended."""
    tasks = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--cpu-bind=none"]
    return ["srun", *tasks, "--kill-on-bad-exit=1", "--export=ALL", *command]

"""Where the workflow's files are (a wheel holds them in a folder), and where results go."""

from pathlib import Path

_TOP = Path(__file__).parents[2]
WORKFLOW_HOME = _TOP / "pair_workflow" if (_TOP / "pair_workflow").is_dir() else _TOP
RULES = str(WORKFLOW_HOME / "workflow" / "study.smk")
# Studies are stored here, under the folder in which a command runs.
RESULTS = Path("results")

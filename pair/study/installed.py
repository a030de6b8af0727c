"""Where the package and the workflow's files are installed, and where results go."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_TOP = PACKAGE.parent
WORKFLOW_HOME = _TOP / "pair_workflow" if (_TOP / "pair_workflow").is_dir() else _TOP
RULES = str(WORKFLOW_HOME / "workflow" / "study.smk")
# Studies are stored here, under the folder in which a command runs.
RESULTS = Path("results")

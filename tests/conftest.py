import gc
import os
from pathlib import Path
from unittest.mock import patch

import pytest

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
    VLLM_NO_USAGE_STATS="1",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
)

pytest.register_assert_rewrite("support")

# These need vLLM's own environment, where test_vllm.py runs them.
collect_ignore = ["real_vllm"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of published problem files, which are not ours to ship."""
    from support import missing

    folder = os.environ.get("PAIR_TEST_DATA")
    if not folder:
        missing("PAIR_TEST_DATA")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make many lasting objects, which the garbage collector need not visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    """Triton reports whatever is still frozen at exit as a leak."""
    gc.unfreeze()


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left to finish one alone."""
    longest = (
        "test_slurm.py",
        "test_workflow.py",
        "test_released_folder.py",
        "test_qwen3.py",
        "test_resume.py",
        "test_vllm.py",
        "test_trl.py",
        "test_stages.py",
        "test_audit_command.py",
        "test_formats.py",
        "test_random_histories.py",
        "test_contract.py",
    )
    quick = Path(__file__).with_name("unit")
    items.sort(key=lambda item: (item.path.name not in longest, item.path.is_relative_to(quick)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _nothing_pinned(monkeypatch):
    """A step that runs in this process pins its user's files, as a job's own process would."""
    monkeypatch.setattr("pair.core.usercode._pinned", {})


@pytest.fixture
def jobs_in_this_process(tmp_path, monkeypatch):
    """For commands that run their own jobs, in an empty folder."""
    from pair.study.jobs.manifest import write_manifest

    def run_job(job):
        job.resolved().run()
        write_manifest(job, "test", 0)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pair.study.local.run_job", run_job)


@pytest.fixture(scope="module")
def empty_pdfs():
    """Most of a report's time goes to laying out its PDFs. The page still gets every figure."""
    from matplotlib.figure import Figure

    draw = Figure.savefig

    def savefig(figure, target, **options):
        if isinstance(target, Path) and target.suffix == ".pdf":
            return target.touch()
        return draw(figure, target, **options)

    with patch.object(Figure, "savefig", savefig):
        yield

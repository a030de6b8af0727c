"""The Qwen3 studies: as they ship, and with a tiny model and local files swapped in."""

import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import polars as pl
import pytest
import transformers
import yaml
from snakemake.utils import update_config
from support.models import tiny_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from pair.core import usercode
from pair.core.storage.documents import read_document
from pair.core.storage.trees import read_tree
from pair.study.config.arms import resolve_arms
from pair.study.config.load import load_study
from pair.study.forecast.cost import Forecast
from pair.study.forecast.pace import find_pace
from pair.study.forecast.sizes import QWEN3
from pair.study.forecast.space import gpu_memory, peak_disk
from pair.study.forecast.text import describe
from pair.study.jobs.manifest import write_manifest
from pair.study.jobs.source import PACKAGE
from pair.study.planning.durations import snapshots_per_run
from pair.study.planning.plan import plan_study

ROOT = PACKAGE.parent
STUDIES = ["qwen3-pilot", "qwen3-1.7b", "qwen3-4b"]
PAPER_ARMS = {"pair", "grpo", "dppo", "vip", "hora", "vigor", "duet"}
BENCHMARKS = {
    "math500": "math500/test.jsonl",
    "aime24": "aime24/test.jsonl",
    "amc23": "amc23/test.jsonl",
    "olympiadbench": "olympiadbench/test.jsonl",
    "livecodebench": "livecodebench/rebuilt.jsonl",
}
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<end>{% endfor %}assistant: "
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)
# A random model solves nothing, and without mixed rewards no update would be tested.
REWARD = "def reward(problem, response):\n    return float(sum(response.encode()) % 2)\n"


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def shipped(name, *overrides):
    raw = yaml.safe_load((ROOT / f"config/{name}.yaml").read_text())
    for override in overrides:
        update_config(raw, override)
    return raw


def snakemake(folder, *arguments):
    offline = {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(folder)}
    result = subprocess.run(
        [sys.executable, "-m", "snakemake", "--cores", "2", "-s", ROOT / "Snakefile", *arguments],
        cwd=folder,
        env=os.environ | offline,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def save_tiny_qwen3(folder):
    symbols = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    tiny_model(vocab_size=len(symbols), tie_word_embeddings=True).save_pretrained(folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory, real_data):
    """What is swapped into a study, so that a full-group arm takes two steps."""
    folder = tmp_path_factory.mktemp("qwen3")
    model = folder / "model"
    save_tiny_qwen3(model)
    (folder / "reward.py").write_text(REWARD)
    pl.read_parquet(real_data / "dapo_math_17k/dapo-math-17k.parquet", n_rows=40).write_parquet(
        folder / "train.parquet"
    )
    benchmarks = {
        name: {"path": str(real_data / file), "limit": 2} for name, file in BENCHMARKS.items()
    }
    benchmarks["livecodebench"] |= {"release": None, "start_date": None}
    return {
        "study": "small",
        "seeds": [0],
        "arms": {
            "vip": {"embedder": str(model)},
            "small_groups": {"method": "rloo", "prompts": 8, "group_size": 4},
        },
        "model": {"name": str(model)},
        "data": {
            "train": {"path": str(folder / "train.parquet"), "limit": 8},
            "benchmarks": benchmarks,
        },
        "grading": {"reward": f"{folder / 'reward.py'}:reward"},
        "generation": {"engine": "transformers", "max_tokens": 16},
        "training": {"budget_tokens": 800, "prompts": 2},
        "heads": {"budget_share": 0.25},
        "evaluation": {
            "fractions": [0.25, 1.0],
            "matched_steps": 2,
            "samples": 1,
            "samples_by_benchmark": {"aime24": 1, "amc23": 2},
            "grading": {"reward": None},
        },
        "audit": {"prompts": 2, "group_size": 4, "head_tokens": 200, "draws": 100, "sweep": False},
        "compute": {"device": "cpu", "ranks": 1, "threads": 1},
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("project")
    (folder / "small.yaml").write_text(yaml.safe_dump(small))
    files = [ROOT / "config/qwen3-1.7b.yaml", "small.yaml"]
    snakemake(folder, "--configfile", *files, "--config", "only=pair,duet")
    return folder


@pytest.fixture(scope="module")
def finished(project, small):
    study = load_study(shipped("qwen3-1.7b", small, {"only": "pair,duet"}))
    return study, plan_study(study, project / "results")


@pytest.mark.parametrize(("name", "runs"), list(zip(STUDIES, [8, 36, 36], strict=True)))
def test_a_dry_run_needs_no_network_or_gpu(tmp_path, name, runs):
    output = snakemake(tmp_path, "--dry-run", "--configfile", ROOT / f"config/{name}.yaml")
    assert ["train", str(runs)] in [line.split() for line in output.splitlines()]
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_fits_its_cards_and_treats_arms_alike(name):
    study = load_study(shipped(name, {"ablations": True}))
    arms = resolve_arms(study)
    assert {arm.name for arm in arms} >= PAPER_ARMS
    assert study.data.benchmarks.keys() == BENCHMARKS.keys()
    shared = {(arm.learning_rate, arm.settings.prompts * arm.settings.group_size) for arm in arms}
    assert len(shared) == 1
    card = 80 * 2**30
    phases = gpu_memory(QWEN3[study.model.name], study, 2048, card)
    assert max(asdict(phases).values()) < 0.9 * card


@pytest.mark.parametrize("name", STUDIES[1:])
def test_the_budget_reaches_the_matched_step_at_the_length_cap(name):
    study = load_study(shipped(name))
    largest = study.training.prompts * study.training.group_size * study.generation.max_tokens
    spendable = study.training.budget_tokens * (1 - study.heads.budget_share)
    assert 40 <= study.evaluation.matched_steps <= spendable / largest


def test_the_pilot_has_the_ranks_and_the_batch_of_the_real_study():
    pilot, real = (load_study(shipped(name)) for name in STUDIES[:2])
    assert (pilot.model, pilot.generation) == (real.model, real.generation)
    assert (pilot.compute, pilot.training.prompts) == (real.compute, real.training.prompts)
    assert pilot.cluster.memory_gb == real.cluster.memory_gb


def test_the_first_study_sees_its_effect_within_100_gpu_hours(tmp_path):
    study, pilot = load_study(shipped("qwen3-first")), load_study(shipped("qwen3-pilot"))
    for key in ("model", "generation", "compute"):
        assert getattr(study, key) == getattr(pilot, key)
    plan = plan_study(study, tmp_path)
    forecast = Forecast(plan)
    assert forecast.total_hours(forecast.works) <= 100
    text = describe(study, plan)
    assert "Warning" not in text
    assert "unknown" not in text


def test_the_workflow_reports_on_all_five_benchmarks(project):
    results = project / "results/small"
    summary = pl.read_csv(results / "report/summary.csv")
    assert set(summary["arm"]) == {"untrained", "pair", "duet"}
    assert set(summary["benchmark"]) == {*BENCHMARKS, "average", "maths_average"}
    assert set(summary["matched_on"]) == {"tokens", "steps"}
    assert "pair" in pl.read_csv(results / "audit/audit.csv")["estimator"]


@pytest.mark.parametrize("name", STUDIES)
def test_every_arm_trains_for_two_steps(project, small, name):
    # Runs whose settings are equal once the model is swapped share a folder, and so run once.
    study = load_study(shipped(name, small, {"ablations": True}))
    plan = plan_study(study, project / "results")
    for job in plan.jobs.values():
        if job.kind in ("embed", "heads", "train") and not job.manifest.exists():
            job.folder.mkdir(parents=True)
            job.write()
            usercode.pin(job.user_code)
            job.resolved().run()
            write_manifest(job, "test", 0)
    for arm in resolve_arms(study):
        steps = pl.read_parquet(plan.links[plan.root / f"runs/{arm.name}/seed-0"] / "steps.parquet")
        assert steps.height >= 2, arm.name
        assert steps["gradient_norm"].max() > 0, arm.name


def test_the_forecast_agrees_with_a_real_run(project, finished):
    study, plan = finished
    forecast = Forecast(plan)
    pace = forecast.pace
    assert {size.problems for size in forecast.benchmarks.values()} == {2}
    assert forecast.benchmarks["livecodebench"].kind == "code"
    assert f"{len(plan.jobs)} finished" in describe(study, plan)

    for work in forecast.works:
        folder = work.job.folder
        if work.job.kind == "heads":
            spent = read_tree(folder / "heads.safetensors")["ledger"]["generated_tokens"]
            assert work.tokens - study.generation.max_tokens < spent <= work.tokens
        elif work.job.kind == "generate":
            responses = pl.read_parquet(folder / "responses.parquet")
            assert responses.height <= round(work.tokens / pace.response_tokens)
            assert responses["tokens"].sum() == pytest.approx(work.tokens, rel=0.45)
        elif work.job.kind == "train":
            steps = pl.read_parquet(folder / "steps.parquet")
            record = read_document(folder / "checkpoints.json")
            spent_S = steps["generated_tokens"] - record["pretraining"]["generated_tokens"]
            assert spent_S[-2] < work.tokens <= spent_S[-1]
            seconds = steps["seconds"][-1] - record["pretraining"]["seconds"]
            assert 3600 * work.hours == pytest.approx(seconds * work.tokens / spent_S[-1])
            assert len(record["checkpoints"]) <= snapshots_per_run(study)


def test_the_disk_forecast_agrees_with_a_real_study(finished):
    _, plan = finished
    whole = Forecast(plan)
    forecast = peak_disk(whole, whole.shape)

    def stored(pattern, *kinds):
        folders = [folder for folder, job in plan.jobs.items() if job.kind in kinds or not kinds]
        files = (path for folder in folders for path in folder.glob(pattern) if path.is_file())
        return sum(path.stat().st_size for path in files)

    assert stored("**/model.safetensors") == pytest.approx(forecast["models"], rel=0.05)
    assert stored("*.safetensors", "freeze", "replay") == pytest.approx(forecast["audit"], rel=0.3)
    code = sum(path.stat().st_size for path in plan.root.glob("versions/code/**/*.py"))
    left = sum(forecast.values()) - forecast["resume checkpoints"]
    assert 0.5 < (stored("**/*") + code) / left < 1.1


def test_a_like_study_lends_its_speed_in_proportion_to_model_size(tmp_path, small, finished):
    study, plan = finished
    own = Forecast(plan)
    shutil.copytree(plan.root, tmp_path / "any-name", symlinks=True)
    deeper = replace(own.shape, layers=3 * own.shape.layers)

    def pace(study=study, shape=deeper, machine=own.machine):
        return find_pace(study, plan_study(study, tmp_path), shape, machine)

    assert pace().speed == pytest.approx(own.pace.speed * own.shape.parameters / deeper.parameters)
    assert "any-name" in pace().origin

    for change in ({"generation": {"max_tokens": 32}}, {"data": {"train": {"source": "gsm8k"}}}):
        assert not pace(load_study(shipped("qwen3-1.7b", small, change))).is_measured
    assert not pace(shape=QWEN3["Qwen/Qwen3-4B"]).is_measured


def test_the_probe_gives_the_length_until_a_run_does(finished):
    study, plan = finished
    own, found = Forecast(plan), read_document(plan.probe.folder / "probe.json")
    pace = find_pace(study, plan, own.shape, replace(own.machine, has_gpu=True))
    assert pace.response_tokens == found["tokens"] / found["responses"]


def test_runs_on_a_cpu_say_nothing_of_a_gpus_speed(finished):
    study, plan = finished
    own = Forecast(plan)
    assert own.pace.is_measured
    assert not find_pace(study, plan, own.shape, replace(own.machine, has_gpu=True)).is_measured

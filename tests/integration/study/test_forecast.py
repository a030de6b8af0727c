"""`pair plan`. `test_qwen3.py` checks its tokens, disk and hours against a real run."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers
from snakemake.utils import update_config
from support.models import tiny_model
from typer.testing import CliRunner

from pair.analysis.statistics import Difference, corrected, paired_test
from pair.cli import app
from pair.core.settings import Compute, Generation, Training
from pair.errors import UserError
from pair.study.config.files import read_study
from pair.study.config.load import load_study
from pair.study.config.schema import Study
from pair.study.forecast import cost, pace, power
from pair.study.forecast.pace import find_machine
from pair.study.forecast.power import Design, Target, cheapest, fewest_problems
from pair.study.forecast.sizes import QWEN3, shape_of
from pair.study.forecast.space import gpu_memory, resume_bytes
from pair.study.forecast.text import describe
from pair.study.jobs.source import PACKAGE
from pair.study.kinds.grade import GradeJob
from pair.study.planning.plan import plan_study
from pair.study.schedule import Schedule

STUDY = str(PACKAGE.parent / "config/qwen3-1.7b.yaml")
TWO_ARMS = "only=pair,duet"


@pytest.fixture(autouse=True)
def empty_folder_and_no_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def plan(*overrides, file=STUDY, detect=None):
    arguments = ["plan", "--configfile", STUDY, "--configfile", file]
    arguments += ["--config", *overrides] if overrides else []
    arguments += ["--detect", detect] if detect else []
    return " ".join(CliRunner().invoke(app, arguments, catch_exceptions=False).output.split())


def figure(output, pattern):
    """The number that follows."""
    return float(re.search(pattern + r" ([\d,.]+)", output)[1].replace(",", ""))


@pytest.mark.parametrize("family", ["qwen3", "qwen2", "llama"])
@pytest.mark.parametrize("tied", [True, False])
def test_parameters_are_those_of_the_real_model(family, tied):
    model = tiny_model(family, tie_word_embeddings=tied)
    shape = shape_of(model.config.to_dict())
    assert shape.parameters == model.num_parameters()
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules="all-linear"))
    assert shape.trainable(3) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize("name", QWEN3)
def test_the_table_gives_the_sizes_that_the_names_promise(name):
    shape = QWEN3[name]
    config = transformers.Qwen3Config(
        hidden_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        intermediate_size=shape.intermediate,
        tie_word_embeddings=shape.tied,
    )
    with torch.device("meta"):
        assert transformers.Qwen3ForCausalLM(config).num_parameters() == shape.parameters
    billions = float(name.removeprefix("Qwen/Qwen3-").removesuffix("B"))
    assert shape.parameters == pytest.approx(billions * 1e9, rel=0.06)


def test_a_checkpoint_is_the_size_of_the_weights_and_adams_state():
    model = tiny_model()
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.tensor([[1, 2]])).logits.sum().backward()
    optimiser.step()
    moments = [each for state in optimiser.state.values() for each in state.values() if each.dim()]
    held = sum(each.nbytes for each in [*model.parameters(), *moments])
    assert resume_bytes(shape_of(model.config.to_dict()), None) == held


def test_memory_answers_to_each_setting():
    def memory(kl_weight=0.0, lora_rank=None, **compute):
        study = Study(
            generation=Generation(max_tokens=8192, engine="vllm"),
            training=Training(kl_weight=kl_weight, lora_rank=lora_rank),
            compute=Compute(**compute),
        )
        return gpu_memory(QWEN3["Qwen/Qwen3-4B"], study, 1024, 80 * 2**30)

    weights, base = 4_022_468_096, memory()
    assert base.sampling == pytest.approx(16 * weights + 36 * 2**30)
    assert memory(ranks=4).sampling == pytest.approx(6 * weights + 36 * 2**30)
    assert base.sync - base.sampling == pytest.approx(2 * weights)
    for phase, size in asdict(memory(kl_weight=0.01)).items():
        assert size - getattr(base, phase) == pytest.approx(2 * weights)
    assert memory(lora_rank=16).sampling < memory(ranks=8).sampling
    assert memory(activation_checkpointing=True).update < base.update - 40e9


@pytest.mark.parametrize(
    ("seeds", "problems", "samples"), [(3, [100, 30, 40], [2, 16, 8]), (8, [200], [4])]
)
def test_the_report_finds_the_detectable_difference_as_often_as_stated(seeds, problems, samples):
    draws, trials = np.random.default_rng(0), 600
    difference = power.detectable_difference(seeds, problems, samples, 0.025)
    other, detected = Difference(None, seeds, 0.5), 0
    for _ in range(trials):
        shift_S = difference + draws.normal(0, power.SEED_SPREAD, (seeds, 1))
        tables = [
            shift_S
            + draws.normal(0, power.PROBLEM_SPREAD, count)
            + draws.normal(0, power.RESPONSE_VARIANCE**0.5, (seeds, count, each, 2)).mean(2)
            @ [1, -1]
            for count, each in zip(problems, samples, strict=True)
        ]
        family = corrected({"main": paired_test(tables), "other": other}, "main")
        detected += family["main"].is_clear
    # Three standard errors.
    assert detected / trials == pytest.approx(power.POWER, abs=0.05)


@pytest.mark.parametrize("per_seed", [50, 5000])
def test_no_design_is_much_cheaper_than_the_one_found(per_seed):
    target, problems = Target(0.05, 0.05, most_samples=8), {"large": 200, "small": 40}

    def cost(design):
        return design.seeds * (per_seed + design.responses)

    designs = (
        Design(seeds, problems, {"large": large, "small": small})
        for seeds, large, small in product(range(3, 16), range(1, 9), range(1, 9))
    )
    best = next(each for each in sorted(designs, key=cost) if target.is_met_by(each))
    found = cheapest(target, problems, cost)
    assert target.is_met_by(found)
    assert cost(found) <= 1.02 * cost(best)


def test_the_fewest_problems_suffice_and_one_less_does_not():
    target = Target(0.012, 0.025)
    least = fewest_problems(target, {"large": 5000, "small": 30})
    for small, is_found in [(least, True), (least - 1, False)]:
        design = cheapest(target, {"large": 5000, "small": small}, lambda each: each.seeds)
        assert bool(design) == is_found


def test_the_printed_design_ends_the_warning_at_the_printed_cost():
    assert "pair against duet is about 3 points" in plan(TWO_ARMS, "effect_points=3")
    advice = plan(TWO_ARMS, detect="3")
    overrides = shlex.split(re.search(r"--config ('.*')", advice)[1].partition(" In accuracy")[0])
    followed = plan(TWO_ARMS, "effect_points=3", *overrides)
    assert "Warning" not in followed
    assert figure(followed, "GPU-hours .*? all") == pytest.approx(
        figure(advice, "GPU-hours"), rel=0.002
    )


def test_the_printed_design_keeps_the_studys_seeds_and_avoids_the_searchs():
    advice = plan(TWO_ARMS, "seeds=[7,0]", "search={seeds: [1]}", detect="3")
    assert "'seeds=[7,0,2" in advice


def test_a_difference_out_of_reach_is_called_so():
    assert re.search(
        r"No seeds and samples can.* at least \d+ problems", plan(TWO_ARMS, detect="1.2")
    )
    assert "No number of problems" in plan(TWO_ARMS, detect="0.1")
    assert "tests nothing with fewer than 3 seeds" in plan(
        TWO_ARMS, "seeds=[0,1]", "effect_points=100"
    )


def test_two_arms_alone_are_tested_at_the_whole_level():
    assert "two-sided at 5%" in plan(TWO_ARMS)


def test_start_up_is_paid_on_every_gpu_of_every_attempt():
    def start_up(hours):
        overrides = ("only=grpo", "seeds=[0]", "audit={enabled: false}")
        return figure(plan(*overrides, f"cluster={{hours: {{train: {hours}}}}}"), "start-up")

    # A run of six hours on four GPUs; a probe and two evaluations on one. One of a kind compiles.
    assert start_up(8) == pytest.approx((4 * 390 + 2 * 390 + 150) / 3600, abs=0.005)
    assert start_up(4) - start_up(8) == pytest.approx(4 * 150 / 3600, abs=0.01)


def test_grading_is_forecast_and_asked_for():
    overrides = ["evaluation={samples: 16}", "compute={threads: 8}", "grading={memory_mb: 2048}"]
    programs, answers = 4 * 16 * 300, 4 * (16 * (500 + 674) + 32 * (30 + 40))
    hours = (60 + (programs * (0.05 + 40 * 0.005 + 1 + 0.6) + answers * 0.01) / 8) / 3600
    assert figure(plan(TWO_ARMS, *overrides), "longest job") == pytest.approx(hours, abs=0.005)
    asked = grade_resources(read_study([Path(STUDY)], overrides))
    assert asked["runtime"] == pytest.approx(2 * 60 * hours, abs=1)
    assert asked["mem_mb"] == 2048 + 8 * 2048
    assert "raise cluster.hours.grade" in plan(TWO_ARMS, *overrides, "cluster={hours: {grade: 1}}")


def test_a_study_over_its_disk_bound_is_refused_until_it_keeps_less(tmp_path):
    bound = "max_disk_gb=500"
    with pytest.raises(UserError, match=r"max_disk_gb is 500; .*evaluation\.fractions"):
        Schedule(read_study([Path(STUDY)], [bound]), str)
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/config.yaml").write_text("jobs: 5")
    with pytest.raises(UserError, match="for models"):
        plan(bound)
    output = plan(bound, "evaluation={fractions: [1.0], matched_steps: null}")
    assert figure(output, "Peak disk .*? all") < 500
    with pytest.raises(UserError, match="max_disk_gb cannot be checked"):
        plan(bound, "model={name: someone/model}")


def start_with_free_disk(monkeypatch, gib, *overrides):
    usage = SimpleNamespace(total=2**50, free=int(gib * 2**30))
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    few = TWO_ARMS, "evaluation={fractions: [1.0], matched_steps: null}"
    schedule = Schedule(read_study([Path(STUDY)], [*few, *overrides]), str)
    schedule.start(schedule.targets())


def test_runs_that_would_fill_the_disk_are_refused_before_any_job(tmp_path, monkeypatch):
    # Each of six runs keeps 4 bytes for each of 1.72 billion weights, and 12 to be extended.
    refusal = r"keep 153\.8 GiB .* 100\.0 GiB free; set extendable: false, which saves 115\.4 GiB"
    with pytest.raises(UserError, match=refusal):
        start_with_free_disk(monkeypatch, 100)
    with pytest.raises(UserError, match=r"keep 38\.5 GiB .*; keep fewer models"):
        start_with_free_disk(monkeypatch, 38, "extendable=false")
    with pytest.raises(UserError, match=r"keep 115\.4 GiB"):
        start_with_free_disk(monkeypatch, 100, "extendable=false", "max_seeds=9")
    # Each of two stages keeps as much again, and only the first needs its state.
    with pytest.raises(UserError, match=r"keep 307\.7 GiB .* false, which saves 115\.4 GiB"):
        start_with_free_disk(monkeypatch, 200, "training={budget_tokens: [1000000, 2000000]}")
    assert not list(tmp_path.rglob("job.json"))
    start_with_free_disk(monkeypatch, 39, "extendable=false")
    start_with_free_disk(monkeypatch, 1, "max_disk_gb=5000")
    assert list(tmp_path.rglob("job.json"))


def test_planning_needs_no_torch_and_writes_nothing(tmp_path):
    script = (
        "import sys; from pair.cli import app; app(standalone_mode=False)\n"
        "assert not {'torch', 'transformers', 'vllm'} & sys.modules.keys()"
    )
    command = [sys.executable, "-c", script, "plan", "--configfile", STUDY]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "1,720,574,976 parameters" in result.stdout
    assert not any(tmp_path.iterdir())


def test_overrides_merge_as_in_snakemake():
    output = plan("only=pair,grpo", "seeds=[0,1]", "training={budget_tokens: 1000000}")
    assert "train 4 0 finished" in output
    assert "training 3,980,000 heads 20,000" in output
    # The study's batch of 32 × 16 survives the override of its section.
    assert "lasts about 1 full-group" in output
    # Three seeds of twelve arms and five ablations. The sixth, pair_shuffled, is among the arms.
    assert "train 51 0 finished" in plan("ablations=true")


def test_what_is_not_known_is_called_unknown():
    output = plan("model={name: someone/model}", "data={benchmarks: {own: {source: someone/set}}}")
    for section in ("Peak disk", "GPU memory per rank", "GPU-hours", "own"):
        assert f"{section} unknown" in output
    assert "Left out, being of unknown size: own." in output


def write_problems(path, count, **cells):
    rows = ({"question": f"What is {n} + 1?", "answer": str(n + 1)} | cells for n in range(count))
    path.write_text("\n".join(map(json.dumps, rows)))
    return {"source": str(path)}


def local_study(tmp_path, **changes):
    """A model of SmolLM2-135M's shape, on files that no job has read."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(
        **sizes, **heads, num_hidden_layers=30, tie_word_embeddings=True
    )
    config.save_pretrained(tmp_path / "model")
    raw = {
        "arms": {"grpo": {}},
        "model": {"name": str(tmp_path / "model")},
        "data": {
            "train": write_problems(tmp_path / "train.jsonl", 21),
            "benchmarks": {"own": write_problems(tmp_path / "test.jsonl", 301)},
        },
        "generation": {"max_tokens": 1200},
        "training": {"budget_tokens": 50_000},
        "evaluation": {"samples": 3, "fractions": [0.5, 1.0]},
        "audit": {"prompts": 64, "group_size": 16, "head_tokens": 1000},
    }
    update_config(raw, changes)
    return load_study(raw)


def described(study):
    return " ".join(describe(study, plan_study(study)).split())


def on_machine(monkeypatch, **facts):
    monkeypatch.setattr(cost, "find_machine", lambda study: replace(find_machine(study), **facts))


def test_local_files_are_counted_before_any_job_reads_them(tmp_path):
    search = {
        "learning_rates": [1e-6, 1e-5],
        "seeds": [9],
        "problems": write_problems(tmp_path / "validation.jsonl", 7),
    }
    text = described(local_study(tmp_path, search=search))
    assert "own 301 at most" in text
    assert "the search's 7 at most" in text
    # The starting model and two checkpoints, then two trials, with 3 responses of 300 tokens.
    assert figure(text, "Generated tokens .*? evaluation") == (3 * 301 + 2 * 7) * 3 * 300
    # The audit takes half of the 21 training problems.
    assert figure(text, "audit population") == 1000 + 10 * 16 * 300
    assert "unknown" not in text


def test_derived_values_are_shown_and_counted(tmp_path):
    given = local_study(tmp_path)
    data = {"train": vars(given.data.train), "benchmarks": {"own": {"source": "test.jsonl"}}}
    study = load_study({"arms": {"grpo": {}}, "model": vars(given.model), "data": data})
    text = described(study)
    assert f"generation.max_tokens: {study.generation.max_tokens}" in text
    assert "generation.max_tokens:" not in described(given)
    samples, length = study.evaluation.responses // 301, figure(text, "Responses average")
    checkpoints = 1 + len(study.evaluation.fractions)
    assert samples > 1
    assert figure(text, "Generated tokens .*? evaluation") == checkpoints * 301 * samples * length


def test_a_local_set_is_counted_within_its_limit_and_dates(tmp_path):
    write_problems(tmp_path / "old.jsonl", 5, contest_date="2024-01-01")
    new = write_problems(tmp_path / "new.jsonl", 9, contest_date="2025-01-01")
    lines = (tmp_path / "new.jsonl").read_text().splitlines()[5:]
    (tmp_path / "new.jsonl").write_text("\n".join([(tmp_path / "old.jsonl").read_text(), *lines]))
    sets = {"own": {"limit": 1000}, "few": new | {"limit": 2}}
    sets["late"] = new | {"start_date": "2024-06-01"}
    sizes = cost.Forecast(plan_study(local_study(tmp_path, data={"benchmarks": sets}))).benchmarks
    assert {name: size.problems for name, size in sizes.items()} == {
        "own": 301,
        "few": 2,
        "late": 4,
    }


def test_programs_in_a_local_file_are_graded_as_programs(tmp_path):
    row = {"prompt": "def f():", "entry_point": "f", "test": "def check(f): assert f()"}
    (tmp_path / "code.jsonl").write_text(json.dumps(row))
    study = local_study(tmp_path, data={"benchmarks": {"code": {"source": "code.jsonl"}}})
    sizes = cost.Forecast(plan_study(study)).benchmarks
    assert {name: size.kind for name, size in sizes.items()} == {"own": "answers", "code": "code"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_no_total_hides_a_set_of_unknown_size(tmp_path, device):
    hub = {"source": "someone/set"}
    changes = {"compute": {"device": device}, "data": {"benchmarks": {"far": hub}}}
    text = described(local_study(tmp_path, **changes))
    sums = re.findall(r"(evaluation|all) at least [\d,.]+ without far, of unknown size", text)
    assert sums[:4] == ["evaluation", "all", "evaluation", "all"]
    assert re.search(r"all at least [\d.]+ GiB without someone/set", text)

    changes["data"]["benchmarks"] = {"own": hub}
    text = described(local_study(tmp_path, **changes))
    assert text.count("evaluation unknown until own is read") == 2
    assert "evaluation 0" not in text

    search = {"learning_rates": [1e-6, 1e-5], "problems": hub}
    text = described(local_study(tmp_path, compute={"device": device}, search=search))
    assert re.search(r"all at least [\d,]+ without validation", text)


def grade_resources(study):
    return plan_study(study).of_kind(GradeJob)[0].resources


def test_a_grade_job_of_unknown_size_still_gets_time(tmp_path):
    sets = {"own": {"source": "someone/set", "kind": "code"}}
    assert grade_resources(local_study(tmp_path, data={"benchmarks": sets}))["runtime"] > 60


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_a_machine_without_a_gpu_is_forecast_in_its_own_terms(tmp_path, device):
    text = described(local_study(tmp_path, compute={"device": device}))
    assert all(each in text for each in ("Processor-hours", "wall-clock time", "this machine has"))
    assert not any(each in text for each in ("GPU-hours", "GPU memory", "preflight"))


def test_processor_time_follows_the_cores_speed_and_the_wall_clock_their_number(
    tmp_path, monkeypatch
):
    study = local_study(tmp_path, seeds=list(range(8)), audit={"enabled": False})

    def forecast(cores, speed=1):
        on_machine(monkeypatch, cores=cores)
        monkeypatch.setattr(cost, "measure_core", lambda: pace.Core(speed * 7e10, speed * 1.5e10))
        found = cost.Forecast(plan_study(study))
        run = next(work for work in found.works if work.job.kind == "train")
        return run.hours, found.total_hours(found.works), found.elapsed_hours(found.works)

    run, total, elapsed = forecast(cores=2)
    assert elapsed == pytest.approx(total / 2)
    # No core can do a forward pass for each token faster than it multiplies.
    assert 3600 * run > 50_000 * 2 * 135e6 / 7e10
    assert forecast(cores=2, speed=2)[0] == pytest.approx(run / 2, rel=0.02)
    # Spare cores do not shorten a run and its evaluation.
    assert run < forecast(cores=1000)[2] < total / 8


def test_too_little_main_memory_is_met_with_advice_that_fits(tmp_path, monkeypatch):
    study = local_study(tmp_path, seeds=list(range(8)), audit={"enabled": False})
    on_machine(monkeypatch, cores=8, memory_bytes=12 * 2**30)
    cores = int(figure(described(study), "run with --cores"))
    on_machine(monkeypatch, cores=cores, memory_bytes=12 * 2**30)
    assert "--cores" not in described(study).partition("Warning")[2]
    # The weights, their gradients and Adam's moments alone take 2 GiB.
    on_machine(monkeypatch, memory_bytes=2 * 2**30)
    assert "one job needs" in described(study)


def test_a_clusters_time_limits_are_not_held_against_a_local_study(tmp_path, monkeypatch):
    study = local_study(tmp_path, training={"budget_tokens": 10**8})
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "sbatch").touch(0o755)
    assert "cluster.hours" not in described(study)
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/config.yaml").write_text("retries: 1")
    assert "cluster.hours.train" in described(study)
    (tmp_path / "sbatch").unlink()
    assert "cluster.hours" not in described(study)


def test_the_card_is_the_one_at_hand_or_is_called_assumed(tmp_path, monkeypatch):
    def program(name, output):
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '{output}'")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    program("nvidia-smi", "49152, Large\\n24576, Small\\n")
    text = plan("compute={ranks: 1}")
    assert "a card has 24.0 GiB Small" in text
    assert "more than a card of 24.0 GiB" in text
    # A login node's card is not the one that jobs get.
    program("sbatch", "")
    assert "a card has 80.0 GiB assumed" in plan()


def test_retries_count_towards_the_time_allowed(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "short.yaml").write_text("cluster: {hours: {train: 1}}")
    for retries, warned in [(1, True), (9, False)]:
        (tmp_path / "slurm/config.yaml").write_text(f"retries: {retries}\njobs: 5")
        output = plan(file="short.yaml")
        assert ("raise cluster.hours.train" in output) == warned
        assert "runs at once: 5" in output


def test_a_study_that_overflows_a_card_is_warned_of():
    assert "raise compute.ranks" not in plan()
    assert "raise compute.ranks" in plan("model={name: Qwen/Qwen3-8B}", "compute={ranks: 1}")


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", [], "no study file config/config.yaml"),
        ("a: [", ["--configfile", "study.yaml"], "study.yaml, line 1: "),
        ("- a", ["--configfile", "study.yaml"], "study.yaml, line 1: "),
        ("", ["study.yaml"], "must follow --configfile"),
        ("", ["--configfile", STUDY, "--config", "seeds"], "--config: "),
        ("", ["--configfile", STUDY, "--config", "seed=1"], "did you mean seeds"),
        ("", ["--configfile", STUDY, "--config", "effect_points=0"], "effect_points must be"),
        ("", ["--configfile", STUDY, "--config", "max_disk_gb=-1"], "max_disk_gb must be"),
        *[("", ["--detect", bad], "--detect takes") for bad in ("0", "-1", "nan", "101", "1,2")],
    ],
)
def test_bad_input_is_named(tmp_path, content, arguments, message):
    (tmp_path / "study.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, ["plan", *arguments], catch_exceptions=False)

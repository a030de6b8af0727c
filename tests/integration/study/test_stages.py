"""A budget in stages, and runs that are extended by another."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from support.small_studies import run_jobs, small_plan

from pair.analysis.report.loading import load_results
from pair.core.storage.tables import read_table
from pair.errors import UserError
from pair.methods.registry import METHODS
from pair.study import cleaning
from pair.study.config.files import read_study
from pair.study.forecast.cost import Forecast
from pair.study.jobs.job import KEPT_STATE
from pair.study.kinds.report import study_file
from pair.study.planning.plan import plan_study
from pair.study.planning.status import require_whole_inputs, statuses

TRAINING = ("model", "data", "heads", "train")
BATCH = {"prompts": 4, "group_size": 4}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(budget, arm="grpo", unit="budget_steps", training=None, **settings):
    return small_plan(
        arms={arm: {}}, training=BATCH | {unit: budget} | (training or {}), **settings
    )


def run_of(plan, arm="grpo"):
    return plan.links[plan.root / f"runs/{arm}/seed-0"]


def weights(plan, arm="grpo"):
    return (run_of(plan, arm) / "model/model.safetensors").read_bytes()


def due(plan):
    return Counter(plan.jobs[folder].kind for folder in plan.due)


@pytest.mark.parametrize("arm", METHODS)
def test_an_extended_run_has_the_weights_of_one_that_never_stopped(arm):
    short = run_jobs(planned(2, arm), TRAINING)
    assert due(planned([2, 4], arm))["train"] == 1
    extended = run_jobs(planned([2, 4], arm), TRAINING)
    unbroken = run_jobs(planned(4, arm, study="unbroken"), TRAINING)
    assert weights(extended, arm) == weights(unbroken, arm) != weights(short, arm)


def test_heads_and_warm_up_follow_the_first_stage_as_in_a_fresh_study():
    options = {"unit": "budget_tokens", "training": {"lr_warmup_ratio": 0.5}}
    options |= {"arm": "pair", "heads": {"budget_share": 0.3}}
    run_jobs(planned(2500, **options), TRAINING)
    longer = planned([2500, 4000], **options)
    assert (due(longer)["heads"], due(longer)["train"]) == (0, 1)
    fresh = run_jobs(planned([2500, 4000], study="fresh", **options), TRAINING)
    assert weights(run_jobs(longer, TRAINING), "pair") == weights(fresh, "pair")

    steps = read_table(run_of(fresh, "pair") / "steps.parquet")
    rates, spent = steps["learning_rate"], steps["generated_tokens"]
    assert rates.is_sorted() and rates[0] < rates[-1] == 1e-4
    assert spent[-2] < 4000 <= spent[-1]
    tokens = sum(each.tokens for each in Forecast(fresh).works if each.job.kind in TRAINING)
    assert tokens == pytest.approx(4000)


def test_a_stage_that_the_last_step_has_overshot_keeps_those_weights():
    first = run_jobs(planned(100, unit="budget_tokens"), TRAINING)
    assert weights(run_jobs(planned([100, 101], unit="budget_tokens"), TRAINING)) == weights(first)


def test_the_report_has_every_stage_and_repeats_them():
    sampled = (*TRAINING, "generate", "grade")
    evaluation = {"evaluation": {"fractions": [0.5], "samples": 1}}
    run_jobs(planned(2, **evaluation), sampled)
    assert due(planned([2, 6], **evaluation)) == dict.fromkeys(["train", *sampled[4:], "report"], 1)
    plan = run_jobs(planned([2, 6], **evaluation), sampled)
    report = plan.jobs[plan.links[plan.root / "report"]]
    results = load_results(report.stored_settings, report.inputs)

    def steps(results):
        (run,) = results.arms["grpo"].runs
        return {round(share, 2): each.step for share, each in run.at_fraction.items()}

    assert steps(results) == {0.17: 1, 0.33: 2, 0.67: 4, 1: 6}
    assert list(map(steps, results.earlier_stages)) == [{0.5: 1, 1: 2}]
    assert results.arms["grpo"].runs[0].at_matched_steps.step == results.matched_steps == 6
    assert Path("results/small/stage-1/runs/grpo/seed-0/model").is_dir()
    rows = {row.name: row.state for row in statuses(plan.remade())}
    assert rows["grpo seed-0 stage-1"] == rows["grpo seed-0"] == "done"
    assert not [each for each in cleaning.unused(plan.remade()) if each.parent.name == "train"]

    Path("again.yaml").write_text(study_file(report.stored_settings))
    assert due(plan_study(read_study([Path("again.yaml")], []))).keys() <= {"report"}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_run_without_its_state_is_refused_with_the_command_that_extends_it(is_deleted):
    first = run_jobs(planned(1, extendable=is_deleted), TRAINING)
    assert (run_of(first) / KEPT_STATE).exists() == is_deleted
    shutil.rmtree(run_of(first) / KEPT_STATE, ignore_errors=True)
    assert not any(each.damage for each in planned(1).planned.values())
    with pytest.raises(UserError, match=r"cannot be extended.*grpo, seed 0.*rerun=deleted$"):
        require_whole_inputs(planned([1, 2]), str)
    again = planned([1, 2], rerun=["deleted"], extendable=False)
    require_whole_inputs(again, str)
    assert len(read_table(run_of(run_jobs(again, TRAINING)) / "steps.parquet")) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": {"budget_tokens": [9, 5]}}, "training.budget_tokens must rise"),
        ({"training": {"budget_steps": [5, 5]}}, "training.budget_steps must rise"),
        ({"training": {"budget_steps": []}}, "training.budget_steps must list from 1 to 20"),
        ({"training": {"budget_steps": [0, 2]}}, "training.budget_steps must be above zero"),
        ({"training": {"budget_steps": [1, 2], "lr_decay": "cosine"}}, "training.lr_decay must be"),
        (
            {"training": {"budget_tokens": [1, 2]}, "arms": {"grpo": {"lr_decay": "linear"}}},
            "arms.grpo.lr_decay must be none",
        ),
    ],
)
def test_stages_that_cannot_run_are_refused_in_one_line(settings, message):
    with pytest.raises(UserError, match=f"^{message}[^\n]*$"):
        small_plan(**{"arms": {"grpo": {}}} | settings)


def test_a_number_is_a_list_of_one_and_may_decay():
    decay = {"training": {"lr_decay": "linear"}}
    assert planned([3], **decay).links == planned(3, **decay).links

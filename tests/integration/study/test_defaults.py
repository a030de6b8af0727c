"""Defaults follow from the model and the study, and a change to one retrains nothing."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from support.plans import ONE_RUN, due, finish, outdated, plan, report_of, run_of, said, study

from pair.methods.pair_plus.method import PairPlusSettings
from pair.study.config import defaults
from pair.study.config.arms import resolve_arms
from pair.study.config.files import read_study
from pair.study.config.schema import Evaluation, Search
from pair.study.kinds.report import study_file
from pair.study.local import stage
from pair.study.planning import earlier_defaults
from pair.study.planning.plan import plan_study
from pair.study.schedule import study_command

# The published shapes: width, layers and context.
SHAPES = {"smol": (576, 30, 8192), "qwen": (2048, 28, 40960), "short": (768, 12, 1024)}
BOTH = {"pair seed-0", "grpo seed-0"}


@pytest.fixture(autouse=True)
def in_folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = ("hidden_size", "num_hidden_layers", "max_position_embeddings")
    for name, shape in SHAPES.items():
        Path(name).mkdir()
        config = {"model_type": "llama"} | dict(zip(keys, shape, strict=True))
        Path(name, "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("text", "rate", "cap", "budget"),
    [
        ("", 1e-4, 128, 100_000),
        ("model: {name: builtin-two-digit}", 1e-4, 288, 200 * 64 * 72),
        ("model: {name: smol}", 5e-6, 1024, 200 * 64 * 256),
        (
            "{model: {name: smol}, training: {lora_rank: 8, prompts: 8}}",
            5e-5,
            1024,
            200 * 128 * 256,
        ),
        ("model: {name: short}", 6e-6, 512, 200 * 64 * 128),
        ("model: {name: qwen}", 1e-6, 2048, 200 * 64 * 512),
        ("{model: {name: qwen}, data: {thinking: true}}", 1e-6, 8192, 200 * 64 * 2048),
        ("{model: {name: qwen}, generation: {max_tokens: 100}}", 1e-6, 100, 200 * 64 * 25),
        ("{model: {name: qwen}, training: {learning_rate: 1e-4, budget_tokens: 9}}", 1e-4, 2048, 9),
    ],
)
def test_the_rate_cap_and_budget_follow_from_the_model_unless_they_are_set(text, rate, cap, budget):
    loaded = study(text)
    assert loaded.training.learning_rate == rate
    assert (loaded.generation.max_tokens, loaded.training.budget_tokens) == (cap, budget)


@pytest.mark.parametrize("budget", ["", "budget_steps: 120", "budget_steps: 30"])
@pytest.mark.parametrize("problems", [30, 500, 1319])
def test_a_benchmark_costs_less_than_the_training(budget, problems):
    loaded = study(f"{{model: {{name: smol}}, training: {{{budget}}}}}")
    evaluation, trained = loaded.evaluation, 64 * (loaded.training.budget_steps or 200)
    samples = evaluation.samples_of("any", problems)
    assert len(evaluation.fractions) * samples * problems < 0.7 * trained
    assert samples == 16 if problems == 30 else samples >= 1


def test_the_mismatch_of_vllm_is_corrected_unless_the_user_declines():
    Path("loss.py").write_text("def loss(logprob_T, samples, minibatch): ...")

    def caps(text):
        planned = plan(f"{{generation: {{engine: vllm}}, {text}}}")
        runs = (planned.jobs[run_of(planned, arm)] for arm in ("pair", "grpo"))
        return [job.training.mismatch_cap for job in runs]

    assert study().training.mismatch_cap is None
    assert caps("") == [2.0, 2.0]
    assert caps("training: {mismatch_cap: null}") == [None, None]
    assert caps("training: {loss_function: 'loss.py:loss'}") == [2.0, 2.0]
    assert caps("arms: {pair: , grpo: {mismatch_cap: null}}") == [2.0, None]


def test_a_study_takes_its_files_name():
    Path("my study.v2.yaml").write_text("arms: {grpo: }")
    assert read_study([Path("my study.v2.yaml")], []).study == "my-study.v2"
    assert read_study([Path("my study.v2.yaml")], ["study=other"]).study == "other"


def test_a_changed_rate_outdates_its_runs_and_a_new_arm_takes_the_new_one(monkeypatch):
    smol = "model: {name: smol}\n"
    first = finish(plan(smol))
    monkeypatch.setattr(defaults, "BUILTIN_WEIGHTS", 1e6)
    kept = plan(smol)
    assert due(kept) == {"report": 1} and outdated(kept) == BOTH
    assert "earlier defaults (training.learning_rate: 5e-06)" in said(kept)
    assert report_of(kept).arms["grpo"]["learning_rate"] == 5e-6
    assert not report_of(kept).mixed_code

    grown = plan(smol + "arms: {pair: , grpo: , rloo: }")
    assert due(grown) == ONE_RUN
    assert grown.jobs[run_of(grown, "rloo")].training.learning_rate == 9e-6
    assert report_of(grown).mixed_code == [["pair", "rloo"], ["grpo", "rloo"]]

    assert due(plan(smol + "training: {learning_rate: 9e-6}"))["train"] == 2, "the user's own edit"
    assert not outdated(plan(smol + "training: {learning_rate: 5e-6}"))
    assert due(finish(plan(smol + "rerun: outdated")))["train"] == 2
    assert not plan(smol).due and not said(plan(smol))
    assert run_of(first).exists()


def test_a_rate_that_the_user_stops_setting_is_an_edit():
    finish(plan("{model: {name: smol}, training: {learning_rate: 1e-4}}"))
    assert due(plan("model: {name: smol}"))["train"] == 2


def test_a_changed_cap_is_kept_by_the_whole_study_until_it_is_redone(monkeypatch):
    smol = "model: {name: smol}\naudit: {}\n"
    finish(plan(smol))
    monkeypatch.setattr(defaults, "SMALL_CAP", 512)
    kept = finish(plan(smol))
    assert due(kept) == {"report": 1} and outdated(kept) == {*BOTH, "untrained seed-0", "audit"}
    assert "generation.max_tokens: 1024" in said(kept)

    grown = plan(smol + "seeds: [0, 1]")
    assert due(grown)["train"] == 2 and "new runs also take the earlier defaults" in said(grown)
    runs = [job for job in grown.jobs.values() if job.kind == "train"]
    assert {job.generation.max_tokens for job in runs} == {1024}

    edited = finish(plan(smol + "training: {kl_weight: 0.1}"))
    assert edited.study.generation.max_tokens == 512 and not outdated(edited)
    assert not plan(smol).due, "undoing the edit finds the first runs"

    redo = plan(smol + "rerun: outdated")
    stage(redo, [redo.jobs[folder] for folder in redo.due])
    assert plan(smol).due == redo.due, "the plain command carries on"
    finish(redo)
    assert not plan(smol).due and not said(plan(smol))


def test_a_finished_search_stands_and_a_new_one_takes_the_new_defaults(monkeypatch):
    searched = "ablations: true\nsearch: {learning_rates: [1e-4, 2e-4]}"
    earlier = {"seeds": [1000], "rule": "best", "ablations_inherit": False}

    def before(text):
        loaded = study(text)
        loaded.search = Search(**vars(loaded.search) | earlier)
        return finish(plan_study(loaded))

    before("study: plain")
    assert plan("study: plain\n" + searched).study.search.rule == "stable"
    first = before(searched)
    kept = plan(searched)
    assert due(kept) == {"report": 1} and run_of(kept) == run_of(first)
    assert "search.rule: best" in said(kept)
    redo = plan(searched + "\nrerun: outdated")
    assert (due(redo)["tune"], due(redo)["train"]) == (2, 4 + 8), "the first trials are kept"


def test_a_changed_setting_of_a_method_outdates_only_the_arms_that_left_it_unset(monkeypatch):
    chosen = "{method: pair_plus, history: true, candidates: 3}"
    text = f"audit: {{}}\narms: {{plus: {{method: pair_plus}}, set: {chosen}}}"
    with monkeypatch.context() as before:
        resolve = PairPlusSettings.__post_init__

        def without_history(settings):
            settings.history = bool(settings.history)
            resolve(settings)

        before.setattr(PairPlusSettings, "__post_init__", without_history)
        before.setattr(
            earlier_defaults, "method_defaults", earlier_defaults.method_defaults.__wrapped__
        )
        first = finish(plan(text))
    kept = plan(text)
    assert due(kept) == {"report": 1} and outdated(kept) == {"plus seed-0", "audit"}
    assert run_of(kept, "plus") == run_of(first, "plus") != run_of(kept, "set")
    assert report_of(kept).arms["plus"]["settings"]["history"] is False
    redo = finish(plan(text + "\nrerun: outdated"))
    assert due(redo) == ONE_RUN | {"replay": 1, "audit": 1}
    assert not said(plan(text))


def test_the_reports_study_file_repeats_the_study_after_its_defaults_change(monkeypatch):
    text = "{model: {name: smol}, arms: {pair_plus: , few: {method: rloo, group_size: 4}}, audit: }"
    first = finish(plan(text))
    Path("again.yaml").write_text(study_file(report_of(first).stored_settings))
    for name in ("BUILTIN_WEIGHTS", "SMALL_CAP", "STEPS"):
        monkeypatch.setattr(defaults, name, 99)
    again = read_study([Path("again.yaml")], ["probe=false"])
    assert not plan_study(again).due and not said(plan_study(again))
    assert again.evaluation != Evaluation()
    assert [asdict(arm.settings) for arm in resolve_arms(again)] == [
        asdict(arm.settings) for arm in resolve_arms(first.study)
    ]


def test_an_earlier_prompt_limit_stays_with_the_training_set_and_not_with_a_new_benchmark():
    sets = "data: {train: {source: gsm8k}, benchmarks: {a: {source: amc23}%s}}"
    before = study(sets % "")
    before.data.max_prompt_tokens = 1024
    finish(plan_study(before), kind="math")
    assert due(plan(sets % "")) == {"report": 1}
    grown = plan(sets % ", b: {source: aime24}")
    jobs = (job for job in grown.jobs.values() if job.kind == "data")
    limits = {job.title: job.max_prompt_tokens for job in jobs}
    assert limits == {"benchmark a": None, "benchmark b": None, "training problems": 1024}
    assert "train" not in due(grown)


@pytest.mark.parametrize(
    ("first", "edit", "kind"),
    [
        ("", "evaluation: {responses: 4000}", "generate"),
        ("evaluation: {responses: 4000}", "", "generate"),
        ("audit: {}", "audit: {run: grpo, checkpoints: [0.5]}", "train"),
        ("audit: {}", "audit: {group_size: 8}", "freeze"),
    ],
)
def test_a_default_that_moves_with_the_users_edit_is_part_of_that_edit(first, edit, kind):
    model = "builtin" if kind == "generate" else "smol"
    common = f"model: {{name: {model}}}\ntraining: {{budget_steps: 30}}\n"
    finish(plan(common + first))
    edited = plan(common + edit)
    assert due(edited)[kind] and not edited.planner.kept


def test_only_a_job_that_may_have_scored_a_failure_depends_on_what_is_done_about_one():
    finish(plan())
    assert not due(plan("grading: {concurrency: 3}"))
    assert due(plan("grading: {on_error: 0, reward_seconds: 900}")) == {"report": 1}
    finish(plan("{study: lenient, grading: {on_error: 0}}"))
    for grading in ("{}", "{on_error: -1}", "{on_error: 0, reward_seconds: 900}"):
        assert due(plan(f"{{study: lenient, grading: {grading}}}"))["train"] == 2


@pytest.mark.parametrize(
    ("given", "advised"),
    [
        ("--profile slurm", "--profile slurm --config rerun=outdated"),
        ("-n -c4 --config only=pair a=1 -k", "-c4 --config a=1 rerun=outdated -k"),
        ("--config=a=1 --profile slurm", "--config a=1 rerun=outdated --profile slurm"),
    ],
)
def test_the_advice_is_the_users_own_command(given, advised):
    assert study_command(given.split())("rerun=outdated") == f"run: snakemake {advised}"

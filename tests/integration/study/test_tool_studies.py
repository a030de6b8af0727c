"""A study with a user's own environment in one file, and a model with Qwen3's chat template."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import yaml
from support.projects import snakemake
from support.small_studies import run_jobs
from support.tool_studies import ENVIRONMENT, STUDY, write_files, write_model, write_rows
from typer.testing import CliRunner

from pair.backends.training.learner import Learner
from pair.cli import app
from pair.core.digests import file_digest
from pair.core.storage.documents import read_document
from pair.errors import UserError
from pair.study.config.files import read_study
from pair.study.config.load import load_study
from pair.study.planning.plan import plan_study
from pair.tasks.prompts import prompt_tokenizer
from pair.tasks.store import load_prompts

WHOLE = STUDY | {
    "arms": {"pair": {}},
    "heads": {"budget_share": 0.2},
    "compute": {"device": "cpu", "checkpoint_minutes": 1e-9},
}
ROOT = Path("results/cupboard")


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).output


@pytest.fixture(scope="module")
def finished_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    command("init", str(folder))
    write_files(folder)
    write_model(folder / "tiny")
    (folder / "study.yaml").write_text(yaml.safe_dump(WHOLE))
    snakemake(folder, "--configfile", "study.yaml")
    return folder


@pytest.fixture
def finished(finished_folder, monkeypatch):
    monkeypatch.chdir(finished_folder)
    return plan_study(read_study([Path("study.yaml")], []))


@pytest.fixture
def unstarted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    write_model(tmp_path / "tiny")


def test_each_stored_response_has_the_reward_and_the_counts_of_its_dialogue(finished):
    responses = pl.read_parquet(ROOT / "responses/pair/seed-0/responses.parquet")
    grades = pl.read_parquet(ROOT / "evaluations/pair/seed-0/grades.parquet")
    tokenizer = prompt_tokenizer(Path("tiny"))
    assert responses["id"].n_unique() == 3 and set(grades["reward"]) == {0, 1}
    for row, grade in zip(responses.to_dicts(), grades.to_dicts(), strict=True):
        text = tokenizer.decode(row["token_ids"])
        assert grade["reward"] == ("the key" in text) == (grade["status"] == "correct")
        assert row["tool_calls"] == grade["tool_calls"] == text.count("<tool_response>")
        # A call is four tokens, with the end of its turn, and a last word two.
        assert row["tokens"] == 4 * text.count("<tool_call>") + 2 * text.count("Finished.")
        assert row["tokens"] + row["observation_tokens"] == len(row["token_ids"])
        opening = json.loads(row["episode"])["opening"]
        assert opening == f"Find the key in room {5 + int(row['id'])}."


def test_the_report_counts_observations_apart_and_shows_whole_dialogues(finished):
    run, report = ROOT / "runs/pair/seed-0", ROOT / "report"
    pretraining = read_document(run / "checkpoints.json")["pretraining"]
    rollouts = pl.read_parquet(run / "rollouts.parquet").rename({"tokens": "generated_tokens"})
    table = pl.read_csv(report / "tables/tools.csv")
    for name in ("generated_tokens", "observation_tokens", "tool_calls"):
        assert (
            table[name].item() == rollouts[name].sum() + pretraining[name] > pretraining[name] > 0
        )

    page = (report / "index.html").read_text()
    assert "[environment] Find the key in room 6." in page and "[model calls open]" in page
    assert "returns] &lt;b&gt;" in page and "returns] <b>" not in page
    assert "no tool use" not in page
    assert "[open returns]" in command("rollouts", str(run), "--show", "20")

    repeated = plan_study(read_study([report / "study.yaml"], ["probe=false"]))
    assert {repeated.jobs[folder].kind for folder in repeated.due} <= {"report"}


def test_a_run_that_dies_mid_step_resumes_to_the_same_weights(finished, monkeypatch, tmp_path):
    class Killed(BaseException):
        pass

    (unbroken,) = (job for job in finished.jobs.values() if job.kind == "train")
    job, update = replace(unbroken, folder=tmp_path), Learner.update

    def dying(learner, minibatch):
        result = update(learner, minibatch)
        if (tmp_path / "resume/step-1").exists():
            raise Killed
        return result

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Learner, "update", dying)
        job.run()
    job.run()
    folders = (job.folder, unbroken.folder, job.inputs["model"])
    resumed, whole, start = (file_digest(each / "model/model.safetensors") for each in folders)
    assert resumed == whole != start


def test_the_preflight_tries_a_method_that_pauses_after_a_turn(finished, tmp_path):
    check = plan_study(load_study(WHOLE | {"seeds": [1]})).preflight
    assert check.environment and list(check.arms) == ["pair"]
    replace(check, folder=tmp_path).run()


def test_a_run_is_evaluated_with_its_own_tools(jobs_in_this_process, finished, tmp_path):
    run = ROOT / "runs/pair/seed-0"
    command("eval", str(run), "--benchmark", "test.jsonl", "--out", str(tmp_path))
    alone = pl.read_parquet(tmp_path / "grades/grades.parquet").drop("step")
    assert alone.equals(
        pl.read_parquet(ROOT / "evaluations/pair/seed-0/grades.parquet").drop("step")
    )


def test_only_what_decides_a_result_makes_it_due(finished, finished_folder, tmp_path, monkeypatch):
    def due(**changes):
        plan = plan_study(load_study(WHOLE | {"environment": WHOLE["environment"] | changes}))
        return {plan.jobs[folder].kind for folder in plan.due} - {"report", "probe"}

    monkeypatch.chdir(shutil.copytree(finished_folder, tmp_path / "copy", symlinks=True))
    sampled = {"heads", "train", "generate", "grade"}
    assert due(seconds=1, concurrency=1) == set()
    assert due(max_turns=2) == sampled
    Path("cupboard.py").write_text(ENVIRONMENT + "# A remark.\n")
    assert due() == set()
    Path("cupboard.py").write_text(ENVIRONMENT.replace("Open a drawer.", "Pull a drawer open."))
    assert due() >= sampled | {"data"}


def prepared(*kinds, **changes):
    plan = plan_study(load_study(STUDY | changes))
    run_jobs(plan, {"model", "data", "overlap", *kinds})
    return plan


def test_only_whole_rows_repeat_or_overlap_and_prompts_hold_the_tools(unstarted):
    same = {"prompt": "Open the drawers of the cupboard, one by one, until you have the key."}
    rows = [same | {"room": f"room {n}", "hidden_in": "top"} for n in range(5)]
    write_rows(Path("train.jsonl"), [rows[0], rows[1], rows[0], rows[2]])
    write_rows(Path("test.jsonl"), rows[2:])
    train, test = sorted(prepared().root.glob("versions/data/*"), reverse=True)
    assert [len(load_prompts(each)) for each in (train, test)] == [2, 3]
    text = prompt_tokenizer(Path("tiny")).decode(load_prompts(train)[1].tokens)
    assert '"name": "open"' in text and "room 1" not in text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"room": "a"}, "has no column 'hidden_in', which the environment's reset requires"),
        ({"hidden_in": "a", "tools": [{"name": "shut"}]}, r"offers the tools \['shut'\]"),
        ({"hidden_in": "a", "prompt": "<|im_start|>assistant\n"}, "holds a chat template"),
    ],
)
def test_a_row_that_cannot_be_played_stops_the_data_job(unstarted, row, message):
    write_rows(Path("test.jsonl"), [row])
    with pytest.raises(UserError, match=message):
        prepared()


def test_a_prompt_that_reset_makes_too_long_stops_with_one_line(unstarted):
    write_rows(Path("train.jsonl"), [{"room": "x" * 400, "hidden_in": "top"}])
    with pytest.raises(
        UserError, match=r"reset returned.* room for 900; .*max_prompt_tokens"
    ) as stop:
        prepared("probe", data=STUDY["data"] | {"max_prompt_tokens": 900})
    assert "\n" not in str(stop.value)


def test_the_probe_names_a_tool_that_always_fails(unstarted, monkeypatch):
    monkeypatch.setattr("pair.study.kinds.probe.MOST_RESPONSES", 32)
    Path("cupboard.py").write_text(ENVIRONMENT.replace("|= drawer", "|= drawr"))
    with pytest.raises(UserError) as stop:
        prepared("probe")
    assert re.search(r"cannot learn.*; (\d+) of \1 tool calls failed.*'drawr'", str(stop.value))

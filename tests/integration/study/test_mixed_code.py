"""No two arms are compared across different code, be it ours or a file that the user's reads."""

import py_compile
import subprocess
import sys
from pathlib import Path

import pytest
from support.plans import SOURCE, due, edited, finish, outdated, plan, report_of, run_of
from support.projects import environment

from pair.core import usercode
from pair.core.digests import file_digest
from pair.study.local import stage

THREE = "arms: {pair: , grpo: , rloo: }"
TRAINER, GRADER = "backends/training/loss.py", "tasks/chains/problems.py"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "file", "expected"),
    [
        ("", TRAINER, []),
        (THREE, "methods/pair/heads.py", []),
        ("rerun: grpo", "methods/grpo.py", []),
        ("rerun: grpo", "analysis/report/page.py", []),
        ("evaluation: {samples: 3}", "backends/engines/transformers/engine.py", []),
        (THREE + "\nallow_mixed_code: true", TRAINER, []),
        ("rerun: grpo", TRAINER, ["pair grpo"]),
        (THREE, TRAINER, ["pair rloo", "grpo rloo"]),
        (THREE, "methods/losses.py", ["pair rloo", "grpo rloo"]),
        (THREE, "study/kinds/generate.py", ["untrained rloo", "pair rloo", "grpo rloo"]),
        ("seeds: [0, 1]", "methods/grpo.py", ["grpo grpo"]),
        (
            "arms: {grpo: , few: {method: grpo, prompts: 2}}",
            "methods/grpo.py",
            ["grpo few"],
        ),
    ],
)
def test_the_report_is_told_which_arms_differ_in_shared_code(text, file, expected):
    finish(plan())
    planned = plan(text, edited(file))
    assert [" ".join(each) for each in report_of(planned).mixed_code] == expected
    finish(planned)
    assert not plan(text.replace("rerun: grpo", ""), edited(file)).due


@pytest.mark.parametrize("rest", ["", "only: pair"])
def test_once_any_arm_is_graded_by_new_code_all_are(rest):
    first = finish(plan())
    source = edited(GRADER)
    assert due(plan(source=source)) == {"report": 1}
    (run_of(first, "pair", "evaluations") / "manifest.json").unlink()
    (run_of(first, "pair", "evaluations") / ".manifest.json").unlink()
    again = finish(plan(rest, source))
    assert due(again) == {"grade": 3, "report": 1}
    assert not report_of(again).mixed_code
    assert not plan(rest, source).due


def test_the_trials_of_a_search_are_graded_alike_only_until_it_has_chosen():
    search = "search: {learning_rates: [1e-4, 2e-4], seeds: [9]}\narms: {grpo: }\n"
    finish(plan(search))
    source = edited(GRADER)
    assert due(plan(search + "seeds: [0, 1]", source))["train"] == 1
    assert due(plan(search.replace("2e-4]", "2e-4, 3e-4]"), source))["grade"] == 3 + 2


REWARD = """
import importlib, json, pathlib, polars, sys
sys.path.append("lib")
WEIGHT = json.loads(pathlib.Path(__file__).with_name("weights" + ".json").read_text())
def reward(problem, response):
    with open("calls.jsonl", "a") as log:
        log.write("1")
    pathlib.Path("calls.jsonl").read_text(), pathlib.Path(".env").read_text()
    return polars.read_csv("table.csv").height * importlib.import_module("ru" + "les").VALUE
"""


def test_a_file_that_the_users_code_reads_outdates_its_results():
    Path("lib").mkdir()
    read = {"weights.json": "1", "table.csv": "a\n1\n", "lib/rules.py": "VALUE = 1\n"}
    for name, text in (read | {"reward.py": REWARD, ".env": "KEY=1", "other.csv": ""}).items():
        Path(name).write_text(text)
    py_compile.compile("lib/rules.py")
    text = "grading: {reward: 'reward.py:reward'}"
    planned = plan(text)
    grading = planned.jobs[run_of(planned, top="evaluations")]
    stage(planned, [grading])
    call = "from pair.core.usercode import load; load('reward.py:reward')(0, 0); open('other.csv')"
    variables = environment(Path.cwd()) | {usercode.READS_VARIABLE: str(grading.reads)}
    subprocess.run([sys.executable, "-c", call], env=variables, check=True)
    assert usercode.files_read(grading.reads) == {name: file_digest(Path(name)) for name in read}

    for job in planned.jobs.values():
        if job.kind == "grade":
            job.folder.mkdir(exist_ok=True)
            job.reads.write_bytes(grading.reads.read_bytes())
    finish(planned)
    Path("calls.jsonl").unlink()
    assert not outdated(plan(text, SOURCE))
    Path("lib/rules.py").write_text("VALUE = 2\n")
    assert len(outdated(plan(text))) == 3 and due(plan(text)) == {"report": 1}
    assert due(plan(f"{text}\n{THREE}"))["grade"] == 4

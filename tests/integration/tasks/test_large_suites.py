"""Suites stay on disk until they are used, and a grade job carries on from its saved parts."""

import json
import pickle
import subprocess
import sys
import time
from contextlib import closing
from weakref import WeakValueDictionary

import polars as pl
import pytest
from support.jobs import job_of

from pair.core.problems import Problem, Prompt
from pair.core.retries import GradingError
from pair.core.settings import Grading, ProblemSet
from pair.core.storage.tables import read_table, write_table
from pair.errors import UserError
from pair.study.kinds import grade
from pair.tasks.code import grader
from pair.tasks.code.suite import Suite
from pair.tasks.grading import make_grader
from pair.tasks.sources import load_set
from pair.tasks.store import load_prompts, same_problems, save_prompts

PADDING = " " * 20_000
ECHO = "```python\nprint(input())\n```"


def code_problem(name, expected="1"):
    suite = Suite("stdin", [[f"1\n{name}{PADDING}", expected]])
    return Problem(name, f"Echo {name}.", suite.dumps(), "code", columns={"tests": PADDING})


def stored(folder, problems):
    folder.mkdir(parents=True, exist_ok=True)
    save_prompts(folder, [Prompt(problem, (1,)) for problem in problems])
    return [prompt.problem for prompt in load_prompts(folder)]


def holds_no_tests(problems):
    return all(PADDING not in repr(vars(problem)) for problem in problems)


def test_a_file_s_suites_are_told_apart_without_being_held(tmp_path):
    def row(name, output):
        tests = [{"input": PADDING, "output": output}]
        return {"id": name, "prompt": "Echo.", "test_cases": tests}

    rows = [row("a", "1"), row("b", "é"), row("repeat", "1")]
    (path := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loaded = load_set(ProblemSet(str(path)))
    assert holds_no_tests(loaded.problems) and loaded.repeats == {"repeat": "a"}
    assert [each.columns for each in loaded.problems] == rows[:2]
    for problems in (loaded.problems, pickle.loads(pickle.dumps(loaded.problems))):
        cases = [Suite.loads(each.gold).cases for each in problems]
        assert cases == [[[PADDING, "1"]], [[PADDING, "é"]]]
    with pytest.raises(UserError, match=r"large tests are kept in .*cannot be written"):
        load_set(ProblemSet(str(path)), scratch=path / "folder")


@pytest.mark.parametrize("group_characters", [1, 100_000])
def test_stored_suites_are_read_on_use(tmp_path, monkeypatch, group_characters):
    monkeypatch.setattr("pair.tasks.store.GROUP_CHARACTERS", group_characters)
    problems = [code_problem("a"), Problem("m", "1 + 1?", "2"), *map(code_problem, "bcd")]
    loaded = stored(tmp_path, problems)
    assert loaded == problems and set(loaded) == set(problems) and loaded[0] != problems[2]
    assert [each.columns for each in loaded] == [each.columns for each in problems]
    assert holds_no_tests([*loaded, loaded[0].replace(features=(1.0,))])


def test_the_grader_lets_go_of_a_suite_before_it_reads_more(tmp_path, monkeypatch):
    alive, most, loads = WeakValueDictionary(), [], Suite.loads

    def counted(gold):
        suite = alive[gold] = loads(gold)
        most.append(len(alive))
        return suite

    monkeypatch.setattr(Suite, "loads", counted)
    monkeypatch.setattr(grader, "HELD_BYTES", 1)
    monkeypatch.setattr(grader, "usable_cores", lambda: 1)
    problems = stored(tmp_path, [code_problem(str(n), str(n)) for n in range(4)])
    grades = grader.CodeGrader(2, 256).grade(problems * 2, [ECHO] * 8)
    assert [each.reward for each in grades] == [0, 1, 0, 0] * 2
    # The thread that ran the last suite may not have let go of it yet.
    assert len(most) == 4 and max(most) <= 2


def test_a_user_s_reward_sees_a_stored_suite(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "def size(problem, response):\n"
        "    return len(problem.gold) + len(problem.columns['tests'])\n"
    )
    problem = code_problem("a")
    with closing(make_grader(Grading(reward=f"{path}:size"))) as own:
        (graded,) = own.grade(stored(tmp_path, [problem]), [""])
    assert graded.reward == len(problem.gold) + len(PADDING)


def grade_job(root, responses, **grading):
    data, generate, folder = (root / kind / "a" for kind in ("data", "generate", "grade"))
    stored(data, [code_problem("a"), code_problem("b", "2")])
    generate.mkdir(parents=True)
    folder.mkdir(parents=True)
    rows = [{"benchmark": "code", "id": name, "response": text} for name, text in responses]
    table = pl.DataFrame(rows).with_columns(token_ids=pl.lit(None, pl.List(pl.Int32)))
    write_table(generate / "responses.parquet", table)
    inputs = {"benchmark:code": data, "generate": generate}
    return job_of("grade", folder, {"grading": grading}, inputs)


def test_a_killed_grade_job_carries_on(tmp_path, monkeypatch):
    two = "```python\nprint(2)\n```"
    job = grade_job(tmp_path, [("a", ECHO), ("b", ECHO), ("b", two), ("a", "No.")])
    job.write()
    script = (
        "import pathlib, sys, time\n"
        "from pair.study.kinds import grade\n"
        "grade.PROGRAMS_PER_PART = 2\n"
        "from pair.core.storage import tables\n"
        "write = tables.write_table\n"
        "tables.write_table = lambda *part: (write(*part), time.sleep(600))\n"
        "grade.Job.read(pathlib.Path(sys.argv[1])).run()"
    )
    with subprocess.Popen([sys.executable, "-c", script, job.folder]) as process:
        while not job.saved_work and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    (part,) = job.saved_work
    saved = part.stat()
    monkeypatch.setattr(grade, "PROGRAMS_PER_PART", 2)
    job.run()
    assert part.stat().st_mtime_ns == saved.st_mtime_ns
    assert read_table(job.folder / "grades.parquet").drop("benchmark").rows() == [
        ("a", 1.0, "correct", "code"),
        ("b", 0.0, "wrong", "code"),
        ("b", 1.0, "correct", "code"),
        ("a", 0.0, "no_answer", "code"),
    ]


def test_a_grade_job_stops_in_an_outage_and_later_carries_on(tmp_path, monkeypatch):
    (path := tmp_path / "own.py").write_text(
        "def read(problem, response): return float(open(response).read())"
    )
    (first := tmp_path / "first").write_text("1")
    second = tmp_path / "second"
    job = grade_job(tmp_path, [("a", str(first)), ("b", str(second))], reward=f"{path}:read")
    monkeypatch.setattr(grade, "PROGRAMS_PER_PART", 1)
    monkeypatch.setattr("pair.core.retries.PATIENCE_SECONDS", 0)
    with pytest.raises(GradingError, match="problem b: FileNotFoundError"):
        job.run()
    assert not (job.folder / "grades.parquet").exists()
    first.rename(second)
    job.run()
    assert read_table(job.folder / "grades.parquet")["status"].to_list() == ["correct"] * 2


@pytest.mark.parametrize(
    ("names", "same"), [("abc", True), ("ab", False), ("abd", False), ("abcd", False)]
)
def test_stored_sets_are_the_same_only_if_every_row_is(tmp_path, names, same):
    stored(tmp_path / "first", list(map(code_problem, "abc")))
    stored(tmp_path / "second", list(map(code_problem, names)))
    assert same_problems(tmp_path / "first", tmp_path / "second") is same

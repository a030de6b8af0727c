"""No command replaces a file that it did not write, and each replaces its own."""

import json
import shutil
from pathlib import Path

import pytest
from support.samples import samples
from typer.testing import CliRunner

from pair.cli import app
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.links import link, links_on_disk, update_links
from pair.study.local import stage
from pair.study.planning.plan import plan_study
from pair.study.recording import record

EVAL = "eval builtin --benchmark chains/test --limit 2 --max-tokens 4 --out out"
AUDIT = "audit --model builtin --problems chains/train --out out"
STUDY = {"study": "s", "seeds": [0], "arms": {"grpo": {}}, "audit": {"enabled": False}}


pytestmark = pytest.mark.usefixtures("jobs_in_this_process")


def pair(command, *more):
    result = CliRunner().invoke(app, [*command.split(), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def everything():
    return {
        path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in Path().rglob("*")
    }


def assert_refused(cause, *command):
    before = everything()
    with pytest.raises(UserError, match=cause):
        pair(*command)
    assert everything() == before


def staged_study():
    plan = plan_study(load_study(STUDY))
    stage(plan, plan.jobs.values())
    update_links(plan.root, plan.links)
    return plan


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        (EVAL, "out/summary.csv", "benchmark,accuracy\ntest,1\n"),
        (EVAL, "out/summary.csv", "arm,benchmark,accuracy,format_version\ngrpo,test,1,2\n"),
        (EVAL, "out/grades", "mine"),
        (EVAL, "out/responses/mine.txt", "mine"),
        (EVAL, "out/versions/digests.json", "{}"),
        (AUDIT, "out/audit", "mine"),
        (AUDIT, "out/audit/mine.txt", "mine"),
        ("data chains/test --export out.jsonl", "out.jsonl", '{"id": "a", "prompt": "b"}\n'),
        ("init . --upgrade", "Snakefile", "rule all:\n    shell: 'true'\n"),
    ],
)
def test_a_users_file_is_left_as_it_is(command, name, text):
    write(name, text)
    assert_refused("did not write it|is not PAIR's", command)


@pytest.mark.parametrize("command", [EVAL, AUDIT])
@pytest.mark.parametrize("place", ["", "runs/grpo/seed-0", "runs/grpo/seed-0/scores"])
def test_a_study_and_its_jobs_are_no_output_folder(command, place):
    root = staged_study().root
    assert_refused("holds a study|belongs to a stored job", command, "--out", root / place)


def test_eval_repeats_into_its_own_output_even_if_copied_or_trimmed():
    write("out/notes.txt")
    pair(EVAL)
    first = Path("out/summary.csv").read_text()
    pair(EVAL, "--samples", 3)
    assert Path("out/summary.csv").read_text() != first
    shutil.copytree("out", "copy")
    shutil.rmtree("out/versions")
    for folder in ("out", "copy"):
        pair(EVAL, "--out", folder)
        assert Path(folder, "summary.csv").read_text() == first
        assert Path(folder, "grades").is_symlink() and not list(Path(folder).glob("moved-*"))
    assert Path("out/notes.txt").read_text() == "mine"


def test_an_export_replaces_itself_until_the_user_edits_it():
    export, out = "data own.csv --export out.jsonl", Path("out.jsonl")
    for answer in "12":
        write("own.csv", f"question,answer\nOne?,{answer}\n")
        pair(export)
        assert json.loads(out.read_text())["gold"] == answer
    Path(".out.jsonl.exported").unlink()
    pair(export)
    out.write_text(out.read_text().replace("One", "Two"))
    assert_refused("did not write it", export)


def test_a_comparison_replaces_only_a_comparison():
    reports = [next(samples(n).glob("results/sample/versions/report/*")) for n in (1, 2)]
    write("mine.html", "<title>Mine</title>")
    assert_refused("did not write it", "report --out mine.html", *reports)
    for _ in range(2):
        pair("report --out both.html", *reports)


def test_what_stands_in_the_place_of_a_link_is_moved_aside():
    write("results/s/report")
    write("elsewhere/mine.txt")
    Path("results/s/runs/grpo").mkdir(parents=True)
    Path("results/s/runs/grpo/seed-0").symlink_to(Path("elsewhere").absolute())
    root = staged_study().root
    assert (root / "moved-1-report").read_text() == "mine"
    assert (root / "runs/grpo/moved-1-seed-0/mine.txt").exists()
    assert (root / "runs/grpo/seed-0/job.json").exists()


def test_a_study_in_the_folder_of_an_evaluation_gets_working_links():
    scored = Path("results/s/versions/generate/seed-0-0123456789abcdef")
    scored.mkdir(parents=True)
    link(Path("results/s/responses"), scored)
    root = staged_study().root
    assert all((path / "job.json").exists() for path in links_on_disk(root))
    assert (root / "responses/grpo/seed-0/job.json").exists() and not any(scored.iterdir())


def test_a_debugging_run_replaces_all_of_the_last_and_nothing_else(monkeypatch):
    small = {"training": {"budget_tokens": 60, "prompts": 1, "group_size": 2}}
    write("s.json", json.dumps(STUDY | small | {"generation": {"max_tokens": 8}}))
    folder = Path("results/s/debug/grpo/seed-0")
    write(folder / "notes.txt")
    pair("train grpo --configfile s.json")
    assert (folder / "model").is_dir()
    monkeypatch.setattr("pair.study.kinds.train.TrainJob.run", lambda job: None)
    pair("train grpo --configfile s.json")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_a_record_replaces_the_last_one_and_nothing_else():
    root = Path("results/s")
    (root / "runs").mkdir(parents=True)
    for name in ("manifest.json", "job.json", "index.html", "summary.csv", "figures/old.pdf"):
        write(root / "report" / name, "ours")
    write(root / "recorded/summary.csv")
    with pytest.raises(UserError, match=r"summary\.csv exists"):
        record(root)
    (root / "recorded/summary.csv").rename(root / "recorded/mine.csv")
    record(root)
    (root / "report/figures/old.pdf").rename(root / "report/figures/new.pdf")
    record(root)
    found = {path.name for path in (root / "recorded").rglob("[!.]*.*")}
    assert found == {"index.html", "summary.csv", "new.pdf", "mine.csv"}

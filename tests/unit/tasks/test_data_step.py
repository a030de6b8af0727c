import json
import subprocess
import sys

import pytest
from support.characters import TURN, character_tokenizer, rendered
from support.jobs import job_of

from pair.core.problems import Problem, Prompt
from pair.core.storage.documents import read_document
from pair.errors import UserError
from pair.study.kinds import data
from pair.tasks.chains.problems import generate
from pair.tasks.maths.answers import INSTRUCTION
from pair.tasks.prompts import tokenise
from pair.tasks.store import load_prompts, save_prompts


@pytest.mark.parametrize(
    ("frame", "template", "expected"),
    [
        ("<s> $A", None, "<s>Q"),
        ("<s> $A </s>", None, "<s>Q"),
        ("$A", None, "Q"),
        ("<s> $A", "{{ bos_token }}" + TURN, "<s>U:Q A:"),
        ("<s> $A", TURN, "<s>U:Q A:"),
        ("$A", "{{ bos_token }}" + TURN, "<s>U:Q A:"),
        ("$A", TURN, "U:Q A:"),
    ],
)
def test_bos_is_neither_doubled_nor_lost(frame, template, expected):
    tokenizer = character_tokenizer(frame, template)
    (prompt,) = tokenise([Problem("1", "Q", "1", "chain")], tokenizer)
    assert tokenizer.decode(list(prompt.tokens)) == expected


def test_maths_prompts_ask_for_a_box_once():
    tokenizer = character_tokenizer("$A")
    problems = [Problem("1", "Q", "1"), Problem("2", r"Q, in \boxed{}", "1")]
    texts = [tokenizer.decode(list(prompt.tokens)) for prompt in tokenise(problems, tokenizer)]
    assert texts == [f"Q\n\n{INSTRUCTION}", r"Q, in \boxed{}"]


def data_job(tmp_path, source, config, max_prompt_tokens=1000):
    model, folder = tmp_path / "model/a", tmp_path / "data/a"
    character_tokenizer("$A").save_pretrained(model / "model")
    (model / "model/config.json").write_text(json.dumps(config))
    folder.mkdir(parents=True)
    settings = {
        "set": {"source": str(source), "limit": 8},
        "max_prompt_tokens": max_prompt_tokens,
        "max_tokens": 50,
        "prompts": {},
        **{"model_was_unknown": False, "scored": False, "limits": None},
    }
    return job_of("data", folder, settings, {"model": model})


@pytest.fixture
def lengths_file(tmp_path):
    path = tmp_path / "problems.jsonl"
    rows = [{"id": n, "problem": r"\boxed{}".ljust(n, "x"), "answer": 1} for n in (19, 20, 21)]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize(
    ("config", "max_prompt_tokens"),
    [
        ({}, 20),
        ({"max_position_embeddings": 500}, 20),
        ({"max_position_embeddings": 70}, 1000),
        ({"n_positions": 70}, 1000),
    ],
)
def test_long_prompts_are_dropped_and_counted(tmp_path, lengths_file, config, max_prompt_tokens):
    job = data_job(tmp_path, lengths_file, config, max_prompt_tokens)
    job.run()
    assert [len(prompt.tokens) for prompt in load_prompts(job.folder)] == [19, 20]
    summary = read_document(job.folder / "summary.json")
    assert (summary["read"], summary["kept"], summary["too_long_ids"]) == (3, 2, ["21"])


@pytest.mark.parametrize(("context", "cause"), [(60, "every prompt"), (50, "leaves no room")])
def test_a_set_that_cannot_fit_is_refused(tmp_path, lengths_file, context, cause):
    with pytest.raises(UserError, match=cause):
        data_job(tmp_path, lengths_file, {"n_positions": context}).run()


def test_problems_are_stored_whole_without_importing_torch(tmp_path):
    job = data_job(tmp_path, "chains/train", {})
    job.write()
    script = """
import pathlib, sys
from pair.study.jobs.job import Job
Job.read(pathlib.Path(sys.argv[1])).run()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, job.folder], check=True)
    assert [prompt.problem for prompt in load_prompts(job.folder)] == generate("train", 8)


def test_the_instruction_fits_the_prompt():
    asks = 'Q. Put it on its own line after "Answer:".'
    assert rendered(Problem("1", asks, "1")) == asks
    assert rendered(Problem("1", "Q", "1", system=r"Use \boxed{}")) == "Use \\boxed{}\n\nQ"
    assert rendered(Problem("1", r"Q: \boxed{3}+1", "4")).endswith(INSTRUCTION)
    assert rendered(Problem("1", "Q", "1"), instruction="Go.") == "Q\n\nGo."
    assert rendered(Problem("1", "Q", "1"), instruction="") == "Q"


def test_the_template_and_its_thinking_switch():
    problem = Problem("1", "Q", "", "text", system="S")
    template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
        "{% if enable_thinking is false %}quick{% endif %}"
    )
    assert rendered(problem, template) == "system:S;user:Q;"
    assert rendered(problem, template, thinking=False) == "system:S;user:Q;quick"
    assert rendered(problem, template, chat_template=False) == "S\n\nQ"
    with pytest.raises(UserError, match="no such switch"):
        rendered(problem, TURN, thinking=False)


def test_overlapping_problems_are_dropped_before_the_limit(tmp_path, caplog):
    shared = "How many primes are there between one hundred and two hundred?"
    texts = [f"Solve. {shared}", "x" * 2000, *"abcdefghij"]
    path = tmp_path / "train.jsonl"
    path.write_text("\n".join(json.dumps({"problem": text, "answer": 1}) for text in texts))
    job = data_job(tmp_path, path, {})
    save_prompts(tmp_path, [Prompt(Problem("held", shared, "21"), (1,))])
    job_of("overlap", tmp_path, {"set": job.set}, {"benchmark:test": tmp_path}).run()
    assert "holds 1 of the 1 problems of test" in caplog.text
    job.inputs["overlap"] = tmp_path
    job.run()
    assert [prompt.problem.prompt for prompt in load_prompts(job.folder)] == list("abcdefgh")
    summary = read_document(job.folder / "summary.json")
    assert (summary["overlapping_ids"], summary["too_long_ids"]) == (["1"], ["2"])


def test_code_problems_need_the_sandbox_here_only_in_a_local_run(tmp_path, monkeypatch):
    row = {"prompt": "Echo.", "tests": [{"input": "1", "output": "1"}]}
    (path := tmp_path / "code.jsonl").write_text(json.dumps(row))
    job = data_job(tmp_path, path, {})
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="apt install bubblewrap"):
        job.run()
    monkeypatch.setenv(data.ON_CLUSTER, "1")
    job.run()
    assert [prompt.problem.kind for prompt in load_prompts(job.folder)] == ["code"]

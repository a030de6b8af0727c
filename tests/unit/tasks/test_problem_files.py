import json

import pytest

from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.errors import UserError
from pair.tasks.maths.problems import gold_of
from pair.tasks.sources import read_problems

GOOD = b'{"id": "a", "question": "1+1?", "answer": 2}\n'


def read(path, limit=None):
    return read_problems(ProblemSet(str(path), limit))


def test_usual_columns_and_the_files_own_ids(tmp_path):
    rows = [
        {"ID": 0, "Problem": "p", "Answer": 27.0, "Solution": r"\boxed{1}"},
        {"unique_id": "x/1", "question": "q", "final_answer": ["$x$"]},
        {"prompt": "r", "solution": r"Thus $\boxed{\frac12}$."},
    ]
    path = tmp_path / "mine.jsonl"
    path.write_text("\r\n".join(map(json.dumps, rows)) + "\n\n", encoding="utf-8-sig")
    expected = [Problem("0", "p", "27"), Problem("x/1", "q", "$x$"), Problem("3", "r", r"\frac12")]
    assert read(path) == expected
    assert read(path, limit=2) == expected[:2]


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("3 * 4 = 12\n#### 2,125", "2125"),
        ("#### -10", "-10"),
        ("025", "25"),
        ("−１２", "-12"),
        (r"so $\boxed 9$.", "9"),
        ("0", "0"),
        ("100", "100"),
        ("0.05", "0.05"),
        ("1,3,5", "1,3,5"),
    ],
)
def test_golds(answer, gold):
    assert gold_of(answer) == gold


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"question": "cut', "not valid JSON"),
        (b"[1]", "one JSON object"),
        (b'{"question": "caf\xe9", "answer": 1}', "not UTF-8"),
        (b'{"question": "\\ud83d", "answer": 1}', "not UTF-8"),
        (b'{"text": "q", "answer": 1}', "no problem"),
        (b'{"question": "q"}', "no answer"),
        pytest.param(b'{"x": ' + b"[" * 70 + b"]" * 70 + b"}", "nested more than 64", id="deep"),
        pytest.param(b"[" * 10**6, "nested more than 64", id="very deep"),
        (b'{"question": "", "answer": 1}', "problem is empty"),
        (b'{"question": "q", "answer": {"a": 1}}', "'answer' must hold"),
        (b'{"question": "q", "answer": [1, 2]}', "set gold_list"),
        (GOOD.replace(b"1+1", b"0+2"), "also that of row 1"),
    ],
)
def test_a_broken_row_is_named_in_one_line(tmp_path, line, cause):
    path = tmp_path / "mine.jsonl"
    path.write_bytes(GOOD + line)
    with pytest.raises(UserError, match=rf"\A.*mine\.jsonl, row 2: .*{cause}.*\Z"):
        read(path)


def test_missing_and_empty_sources(tmp_path):
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises(UserError, match=r"empty\.jsonl holds no problems"):
        read(tmp_path / "empty.jsonl")
    with pytest.raises(UserError, match=r"absent\.jsonl: no such"):
        read(tmp_path / "absent.jsonl")
    with pytest.raises(UserError, match="chains has no split 'tset'; choose from train"):
        read("chains/tset")


def test_chains():
    assert len(read("chains/test")) == 256
    assert [problem.kind for problem in read("chains/train", limit=2)] == ["chain"] * 2


def test_gsm8k_and_math500_load_unconfigured(real_data):
    gsm8k = read(real_data / "gsm8k/test.jsonl")
    assert len(gsm8k) == 1319
    assert sum(int(problem.gold) < 0 for problem in gsm8k) == 2
    math500 = read(real_data / "math500/test.jsonl")
    assert len(math500) == 500
    assert all(problem.id.endswith(".json") for problem in math500)

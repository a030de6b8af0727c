import json

import pytest

from pair.cli.grade import grade
from pair.errors import UserError


@pytest.fixture
def run(tmp_path, capsys):
    def run(*lines, **options):
        (tmp_path / "rows.jsonl").write_text("\n".join(lines))
        grade(tmp_path / "rows.jsonl", **options)
        return capsys.readouterr().out.splitlines()

    return run


def test_rows_come_back_unchanged(run):
    start = '{"response": "Answer: 63", "gold": 63.0, "X": [1.10, 1e999, {"a": null}, "\\ud800"]'
    assert run(start + ', "correct": 0}') == [start + ', "correct": true, "status": "correct"}']


def test_raw_golds_and_another_prefix(run):
    golds = ["025", ["$25$\n"], 25, "Sum up.\n#### 25", [25.0], 2.5e1, 26]
    rows = [json.dumps({"response": "A: 25", "gold": gold}) for gold in golds]
    printed = run(*rows, '{"response": "Answer: 1", "gold": 1}', answer_prefix="A:")
    assert [json.loads(row)["status"] for row in printed] == [
        *["correct"] * 6,
        "wrong",
        "no_answer",
    ]


def test_ids_may_be_numbers_or_text(run, tmp_path):
    data = tmp_path / "problems.jsonl"
    data.write_text(
        "\n".join(json.dumps({"id": n, "problem": f"{n}?", "answer": n}) for n in (7, 8))
    )
    rows = [json.dumps({"id": name, "response": "Answer: 7"}) for name in (7, "7", 8)]
    printed = map(json.loads, run(*rows, problems=str(data)))
    assert [(row["id"], row["correct"]) for row in printed] == [(7, True), ("7", True), (8, False)]
    with pytest.raises(UserError, match=r"row 1: .* no problem with the id '9'"):
        run('{"id": 9, "response": ""}', problems=str(data))


def test_every_id_of_a_repeated_problem_is_graded_unless_its_golds_differ(run, tmp_path):
    rows = zip("abcde", "PPPQQ", (1, 1, 1, 1, 2), strict=True)
    data = tmp_path / "problems.jsonl"
    data.write_text("\n".join(json.dumps({"id": i, "problem": p, "answer": a}) for i, p, a in rows))
    responses = [json.dumps({"id": name, "response": "Answer: 1"}) for name in "abcde"]
    printed = run(*responses[:3], problems=str(data))
    assert [json.loads(row)["correct"] for row in printed] == [True] * 3
    printed = run(*responses[2:], problems=str(data))
    assert [json.loads(row)["correct"] for row in printed] == [True, None, None]


def test_stock_math_verify_gives_its_own_verdicts(run):
    from math_verify import parse, verify

    texts = ["I get 7", r"<think>\boxed{7}", r"\boxed{8}", "No idea"]
    rows = [json.dumps({"response": text, "gold": 7}) for text in texts]
    printed = [json.loads(row) for row in run(*rows, maths_checker="math-verify")]
    assert [row["correct"] for row in printed] == [verify(parse("$7$"), parse(t)) for t in texts]
    assert [row["status"] for row in printed] == ["correct", "correct", "wrong", "no_answer"]
    with pytest.raises(UserError, match="maths_checker"):
        run(*rows, maths_checker="other")


def test_code_is_graded_against_a_problem_file(run, real_data):
    bodies = ["return len(string)", "return 0"]
    programs = [f"```python\ndef strlen(string):\n    {body}\n```" for body in bodies]
    rows = [json.dumps({"id": "HumanEval/23", "response": program}) for program in programs]
    printed = run(*rows, problems=str(real_data / "humaneval/HumanEval.jsonl.gz"))
    assert [json.loads(row)["correct"] for row in printed] == [True, False]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "each row must be one JSON object"),
        ('{"gold": 1}', "no 'response'"),
        ('{"response": null, "gold": 1}', "'response' must be text"),
        ('{"response": "", "gold": true}', "'gold' must be text"),
        ('{"response": "", "gold": []}', "the gold is empty"),
        ('{"response": "", "id": 1}', "no 'gold'; to grade by id"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
    ],
)
def test_a_bad_row_is_named_before_any_grading(run, capsys, line, cause):
    with pytest.raises(UserError, match=f"rows.jsonl, row 3: {cause}"):
        run('{"response": "", "gold": 1}', "", line)
    assert capsys.readouterr().out == ""


def test_a_row_whose_problem_cannot_be_graded_is_marked_and_the_rest_go_on(tmp_path, capsys):
    in_rust = {"language": "rust", "test_cases": [{"input": "", "output": "1"}]}
    rows = [
        {"text": "Add.", "test_list": []},
        {"problem": "Print 1.", "verification_info": in_rust},
        {"problem": "Print 1.", "verification_info": in_rust | {"language": "python"}},
    ]
    lines = [json.dumps({"id": n, "response": "print(1)"} | row) for n, row in enumerate(rows)]
    (data := tmp_path / "code.jsonl").write_text("\n".join(lines))
    grade(data, problems=str(data))
    printed = capsys.readouterr()
    statuses = [json.loads(line)["status"] for line in printed.out.splitlines()]
    assert statuses == ["error", "error", "correct"]
    assert "no usable test" in printed.err
    assert (
        "row 2: the tests in 'verification_info' cannot be read (they are for rust" in printed.err
    )

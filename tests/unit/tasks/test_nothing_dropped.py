"""The files in problem_files/ are made up, and expected.json is model-labelled."""

import csv
import json
import random
from contextlib import closing

import pytest
from support import SUPPORT
from support.characters import TURN, rendered
from typer.testing import CliRunner

from pair.cli import app
from pair.core.problems import Problem
from pair.core.settings import Grading, ProblemSet
from pair.errors import UserError
from pair.tasks.grading import make_grader
from pair.tasks.maths.answers import INSTRUCTION
from pair.tasks.sources import load_set, read_problems

FILES = SUPPORT / "problem_files"
EXPECTED = json.loads((FILES / "expected.json").read_text())
NEEDS_A_KEY = {
    "choice_text_is_a_letter.jsonl": ("choice_gold", "text"),
    "last_part_only.jsonl": ("doubtful_rows", "keep"),
    "working_kept_as_gold.jsonl": ("gold_marker", "A:"),
    "choices_dropped.jsonl": ("choice_gold", "index_from_0"),
    "semicolon_list.csv": ("decimal_mark", "point"),
    "semicolon_thousands.csv": ("decimal_mark", "comma"),
    "tab_decimal.tsv": ("decimal_mark", "comma"),
}
WHOLE_CHAT = "{{ (tools or '') | string }}{% for m in messages %}<{{ m.content }}>{% endfor %}"
USER = {"role": "user", "content": "Q"}


@pytest.fixture(scope="module")
def is_correct():
    with closing(make_grader(Grading())) as grader:
        yield lambda problem, text: grader.grade([problem], [text])[0].status == "correct"


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.jsonl", **keys):
        if not isinstance(content, str):
            content = "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(content)
        return read_problems(ProblemSet(str(tmp_path / name), **keys))

    return read


@pytest.mark.parametrize("name", [name for name in EXPECTED if "as_maths_gold" not in name])
def test_each_file_is_read_rightly_and_exported_whole(name, tmp_path, is_correct):
    expected, source, out = EXPECTED[name], str(FILES / name), tmp_path / "out.jsonl"
    keys = dict([NEEDS_A_KEY[name]]) if name in NEEDS_A_KEY else {}
    for key in keys:
        with pytest.raises(UserError, match=rf"\A.*{name}, row \d: .*set {key} .*\Z"):
            read_problems(ProblemSet(source))
    problems = read_problems(ProblemSet(source, **keys))
    options = [f"--set={key}={value}" for key, value in keys.items()]
    assert CliRunner().invoke(app, ["data", source, "--export", str(out), *options]).exit_code == 0
    assert read_problems(ProblemSet(str(out))) == problems

    first = problems[0]
    as_json = (json.dumps(rendered(first, template)) for template in (None, WHOLE_CHAT))
    for text in (*as_json, out.read_text()):
        assert "prompt_has" not in expected or expected["prompt_has"] in text
        assert "prompt_lacks" not in expected or expected["prompt_lacks"] not in text
    assert "golds" not in expected or [each.gold for each in problems] == expected["golds"]
    assert "passes" not in expected or is_correct(first, expected["passes"])
    assert "fails" not in expected or not is_correct(first, expected["fails"])


@pytest.mark.parametrize(
    ("cells", "form"),
    [
        ({"choices": ["red", "blue"], "answer": "(b)"}, "auto"),
        ({"options": ["A) red", "B) blue"], "answer": "B"}, "auto"),
        ({"options": {"A": "red", "B": "blue"}, "answer": "B. blue"}, "auto"),
        ({"choices": {"text": ["red", "blue"], "label": ["A", "B"]}, "answerKey": "B"}, "auto"),
        ({"choices": "['red' 'blue']", "answer": "B"}, "auto"),
        ({"A": "red", "B": "blue", "answer": "B"}, "auto"),
        ({"option_1": "red", "option_2": "blue", "answer": 2}, "index_from_1"),
        ({"choices": ["red", "blue"], "answer": 1}, "index_from_0"),
    ],
)
def test_choices_in_every_layout(read, cells, form):
    (problem,) = read([{"question": "Sky?"} | cells], choice_gold=form)
    assert problem.prompt.startswith("Sky?\n\nA. red\nB. blue\n") and problem.gold == "B"


def test_choices_whose_gold_is_their_text_or_that_are_listed_already(read):
    row = {"question": "Prime?", "choices": [21, 37], "answer": 37}
    assert read([row]) == [Problem("1", "Prime?\n\n- 21\n- 37", "37")]
    listed = row | {"question": "Prime? (A) 21 (B) 37", "answer": "B"}
    assert read([listed]) == [Problem("1", listed["question"], "B")]
    assert read([{"question": "2+3?", "a": 2, "b": 3, "answer": 5}])[0].prompt == "2+3?"


def test_context_goes_before_and_input_after(read):
    row = {"instruction": "Add.", "input": "1 2", "context": ["X", "Y"], "output": 3}
    (problem,) = read([row], prompt_column="instruction", gold_column="output")
    assert problem.prompt == "X\n\nY\n\nAdd.\n\n1 2"


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        ({"question": "Q", "image": "cat.png"}, "prompt_template"),
        ({"question": "Q", "table": [[1, 2], [3, 4]]}, "prompt_template"),
        ({"question": "Q", "tools": ["adder"]}, "prompt_template"),
        ({"problem": "Ann has 3 pears.", "question": "How many?"}, "prompt_template"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "prompt_column"),
        ({"prompt": [USER, {"role": "tool", "content": "5"}]}, "prompt_column"),
    ],
)
def test_what_cannot_be_shown_is_refused_with_a_key(read, cells, key):
    rows = [cells | {"answer": 1, "own": "Mine"}]
    with pytest.raises(UserError, match=rf"\A.*a\.jsonl, row 1: .*{key}.*\Z"):
        read(rows)
    assert read(rows, prompt_template="{{own}}")[0].prompt == "Mine"


def test_a_template_leaves_latex_and_cells_alone(read):
    template = r"{{ Setup }} \frac{a}{b}^{{2}} {{a}} \boxed{}"
    (problem,) = read("Setup,a,answer\n{{a}} \\1,x,1\n", "a.csv", prompt_template=template)
    assert problem.prompt == r"{{a}} \1 \frac{a}{b}^{{2}} x \boxed{}"
    with pytest.raises(UserError, match="row 1: no column 'b'"):
        read([{"a": "x", "answer": 1}], prompt_template="{{a}}{{b}}")
    with pytest.raises(UserError, match="must name a column"):
        ProblemSet("a.csv", prompt_template="{question}")


def test_a_reply_is_hidden_and_duplicates_differ_in_nothing(read):
    reply = {"role": "assistant", "content": "1"}
    rows = [
        {"messages": [USER, reply]},
        {"conversations": [{"from": "human", "value": "Q"}]},
        {"messages": [USER], "system": "S"},
        {"messages": [USER], "tools": '[{"name": "f"}]'},
        {"question": "Q", "history": [["Q", "1"]]},
        {"messages": [USER, reply, USER]},
    ]
    assert read([row | {"answer": 1} for row in rows]) == [
        Problem("1", "Q", "1"),
        Problem("3", "Q", "1", system="S"),
        Problem("4", "Q", "1", tools=({"name": "f"},)),
        Problem("5", "Q", "1", turns=(USER, reply)),
    ]


def test_a_chat_template_that_leaves_a_part_out_is_refused():
    with pytest.raises(UserError, match=r"problem 1: .* leaves out its tools"):
        rendered(Problem("1", "Q", "1", tools=({"name": "adder"},)), TURN)
    last_turn = "{{ messages[-1].content }}"
    with pytest.raises(UserError, match="leaves out its system"):
        rendered(Problem("1", "Q", "1", system="Zebra"), last_turn)


def test_dropped_golds_and_unused_columns_are_counted():
    loaded = load_set(ProblemSet(str(FILES / "placeholder_gold.jsonl")))
    assert loaded.empty_ids == ["1"] and loaded.unused_columns[:2] == ["solution", "question_type"]


@pytest.mark.parametrize(
    ("prompt", "marker"),
    [("End with #### and the answer.", "####"), ('Put the result after "OUT:".', "OUT:")],
)
def test_a_marker_counts_only_where_it_is_asked_for(is_correct, prompt, marker):
    asking, heading = Problem("1", prompt, "27"), Problem("2", "#### Answer this\n3^3?", "27")
    assert rendered(asking) == prompt and rendered(heading).endswith(INSTRUCTION)
    assert is_correct(asking, f"So\n{marker} 27") and not is_correct(asking, f"So\n{marker} 28")
    assert not is_correct(heading, f"So\n{marker} 27")


@pytest.mark.parametrize(
    "rows", ["q,1,000\n", "q,12,500\nr,7,easy\n", "q,1,250,\nr,7,2\n", "q,2,048\nr,7,3\n"]
)
def test_a_number_split_at_its_comma_is_refused(read, rows):
    with pytest.raises(UserError, match=r"row 2: .* split at its comma"):
        read("question,answer,note\n" + rows, "a.csv")


def test_neighbouring_numbers_and_joined_files_are_read(read):
    header = "\ufeffquestion,answer,points\n"
    problems = read(f"{header}q,1,100\n{header}r,7,50\r", "a.csv")
    assert [each.gold for each in problems] == ["1", "7"]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ("question,answer\nq,(1200)\nr,2.5", "decimal_mark"),
        ("question,answer\nq,(1)\nr,2", "decimal_mark"),
        ("question,answer\nq,1.000.000", "decimal_mark"),
        ("question,A,B,C,answer\nq,21,33,37,2", "choice_gold"),
        ("question,A,B,C,answer\nq,21,33,37,E", "choice_gold"),
        ("question,choices,answer\nq,21 or 37,1", "choice_gold"),
    ],
)
def test_an_unclear_answer_asks_for_a_key(read, content, key):
    with pytest.raises(UserError, match=f"row 2: .*set {key}"):
        read(content, "a.csv")


def test_the_fuller_of_two_prompts_is_used_unless_it_is_marked_up(read):
    for prompt, used in {"In base 3: 2+2?": "In base 3: 2+2?", "<|user|> 2+2?": "2+2?"}.items():
        assert read([{"question": "2+2?", "prompt": prompt, "answer": 11}])[0].prompt == used


def test_a_repeated_problem_is_graded_under_each_of_its_ids(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nr,2\nq,1\nq,1\nq,1.0\n")
    rows = [{"id": name, "response": "Answer: 1"} for name in (1, 2, 3, 4)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["grade", str(tmp_path / "r.jsonl"), "--problems", str(tmp_path / "a.csv")]
    lines = CliRunner().invoke(app, command).stdout.splitlines()
    assert [json.loads(line)["correct"] for line in lines] == [False, True, True, True]


def test_any_text_survives_a_csv_file(tmp_path):
    rng = random.Random(0)
    awkward = ',;é "\n\r\x0c\u2028\x85'
    texts = [f"q{n} {''.join(rng.choices(awkward, k=9))}?" for n in range(200)]
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([["question", "answer"], *([text, 1] for text in texts)])
    assert [each.prompt for each in read_problems(ProblemSet(str(tmp_path / "a.csv")))] == texts


def test_a_context_that_differs_only_in_a_sign_is_shown(tmp_path):
    row = {"question": "If x - y = 10 and y = 2, find x.", "context": "x + y = 10 and y = 2"}
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(row | {"answer": "12"}))
    assert row["context"] in read_problems(ProblemSet(str(file)))[0].prompt


def test_choices_with_one_label_are_refused(tmp_path):
    row = {"question": "Which?", "choices": {"text": ["x", "y"], "label": ["A", "A"]}}
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(row | {"answer": "A"}))
    with pytest.raises(UserError, match="same label"):
        read_problems(ProblemSet(str(file)))


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": ["w", "x", None, "z"]},
        {"choice_list": ["A) w", "B) x", "", "D) z"]},
        {"candidates": ["w", "x", None, "z", None]},
        {"A": "w", "B": "x", "C": "", "D": "z"},
        {"A": "w", "B": "x", "D": "z"},
    ],
)
def test_an_empty_choice_keeps_its_place(read, cells):
    row = {"question": "Which?", "answer": "D"} | cells
    (problem,) = read([row])
    assert problem.prompt.startswith("Which?\n\nA. w\nB. x\nD. z\n\n") and problem.gold == "D"
    with pytest.raises(UserError, match=r"row 1: .*choice C, which is empty"):
        read([row | {"answer": "C"}])


def test_columns_of_one_kind_all_reach_the_model(read):
    f, g = {"type": "function", "function": {"name": "f"}}, {"name": "g"}
    row = {"question": "Q", "answer": 1, "documents": ["X", "Y"], "hint": "H"}
    row |= {"tools": [f], "functions": [f["function"], g], "system": "S", "system_prompt": "T"}
    assert read([row]) == [Problem("1", "X\n\nY\n\nQ\n\nH", "1", system="S\n\nT", tools=(f, g))]
    with pytest.raises(UserError, match=r"'functions' cannot be shown.*prompt_template"):
        read([row | {"functions": ["adder"]}])
    with pytest.raises(UserError, match=r"'conversation' hold different.*prompt_template"):
        read([row | {"conversation": "Ann: hello"}])


def test_letters_without_choices_are_refused(read):
    rows = [{"question": f"A cat {n}?", "picks": "(A) x (B) y", "answer": n} for n in "AB"]
    rows[1]["question"] = "Which dog?"
    with pytest.raises(UserError, match=r"a\.jsonl: .*show no choices; set prompt_template"):
        read(rows)
    assert len(read(rows, prompt_template="{{question}} {{picks}}")) == 2
    assert len(read(rows, choice_gold="text")) == 2
    assert len(read([*rows, {"question": "2+2?", "answer": 4}])) == 3

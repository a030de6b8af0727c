"""Data is read as written, or refused with a key. The rows are made up, in published layouts."""

import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.characters import character_tokenizer, rendered
from typer.testing import CliRunner

from pair.backends.models.responses import ResponseReader
from pair.cli import app
from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.errors import UserError
from pair.tasks.loading.overlap import find_overlap
from pair.tasks.maths.answers import INSTRUCTION
from pair.tasks.prompts import tokenise
from pair.tasks.sources import load_set, read_problems
from pair.tasks.store import load_prompts, same_problems, save_prompts

CHAT_ML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ '' }}{% endif %}"
)
OPENS_THOUGHT = CHAT_ML.replace("{{ '' }}", "{{ '<think>\\n' }}")
ASKED = "<|im_start|>user\nMake 6 of [2, 3].<|im_end|>\n<|im_start|>assistant\n"
BEGUN = "Step by step.\n<think>"
USER = {"role": "user", "content": "Make 6 of [2, 3]."}


@pytest.fixture
def read(tmp_path):
    """Reads rows, and checks that their export reads as the same problems with no key."""

    def read(rows, name="a.jsonl", **keys):
        path, out = tmp_path / name, tmp_path / "out.jsonl"
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        problems = read_problems(ProblemSet(str(path), **keys))
        options = [f"--set={key}={value}" for key, value in keys.items()]
        command = ["data", str(path), "--export", str(out), *options]
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
        assert read_problems(ProblemSet(str(out))) == problems
        return problems

    return read


def rows_of(*answers):
    return [{"question": f"Q{number}", "answer": each} for number, each in enumerate(answers)]


def golds(problems):
    return [problem.gold for problem in problems]


@pytest.mark.parametrize("column", ["question", "answer"])
@pytest.mark.parametrize(
    "text",
    [
        r"\frac{1}{2}",
        r"\boxed{2}",
        r"2 \times 3",
        r"(x\right)",
        r"\theta",
        r"$x \neq 1$",
        r"$\tan x$",
    ],
)
def test_a_single_backslash_is_refused(read, column, text):
    other = {"question": "answer", "answer": "question"}[column]
    content = f'{{"question": "Q", "answer": 1}}\n{{"{other}": "7", "{column}": "{text}"}}'
    with pytest.raises(
        UserError, match=rf"\A.*a\.jsonl, row 2: column '{column}' .*write \\\\.*\Z"
    ):
        read(content)
    assert len(read(content.replace("\\", "\\\\"))) == len(read(content, doubtful_rows="keep")) == 2
    assert len(read(content, doubtful_rows="drop")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "def f(n):\n\tfrac = 1\n\text = n\n\to = 2\n\treturn ext",
        "x\to\tx\nan\tan\top",
        "It costs $5.\neq 2 says $3.\r\nright?",
        "$\\begin{array}{l}\nu_1 \\\\\ne^t\n\\end{array}$",
    ],
)
def test_honest_tabs_and_newlines_stay(read, text):
    assert read([{"question": text, "answer": 1}])[0].prompt == text


def test_in_parquet_only_a_damaged_gold_is_refused(read):
    assert read([{"question": "\frac{m}{n}", "answer": "1"}], "a.parquet")[0].prompt[0] == "\f"
    with pytest.raises(UserError, match="row 1: column 'answer' has a control character"):
        read(rows_of("\frac{1}{2}"), "a.parquet")


def test_bbh_keeps_every_gold(read):
    targets = ["invalid", "valid", "] ] >", "}", "> )", "(B)", "unknown", " ".join(["word"] * 20)]
    examples = [{"input": f"Q{number}", "target": each} for number, each in enumerate(targets)]
    content = json.dumps({"canary": "", "examples": examples})
    with pytest.raises(UserError, match="prompt_column"):
        read(content, "a.json")
    assert golds(read(content, "a.json", prompt_column="input", gold_column="target")) == targets


def test_college_maths_keeps_its_sentences_and_matrices(read):
    answers = [
        "The matrix is not diagonalizable.",
        "$\\left[\\begin{array}{c}\ne^{t} \\\\\nu_{1}\n\\end{array}\\right]$",
        *("Na", "x = 2\ny = 3", r"\text{None}", "+", "error"),
    ]
    assert golds(read(rows_of(*answers))) == answers


@pytest.mark.parametrize("cell", ["N/A", "nan", "TBD", "Proof.", "notfound", "#REF!", "Err:502"])
def test_a_placeholder_is_dropped_unless_it_is_kept_or_a_choice(read, cell):
    assert golds(read(rows_of(cell, "1"))) == ["1"]
    assert golds(read(rows_of(cell, "1"), doubtful_rows="keep")) == [cell, "1"]
    assert golds(read([{"question": "Q", "choices": ["x", cell], "answer": cell}])) == [cell]


@pytest.mark.parametrize(
    "cell",
    [
        "None",
        "null",
        "NA",
        "-",
        "4-Mar",
        "(a) Answer: 9 (b) Answer: 12",
        "1.23457E+15",
        "Add them.\nThat makes 4",
        r"\boxed{4",
    ],
)
def test_a_gold_that_could_mean_two_things_stops(read, cell):
    rows = rows_of("1", cell)
    with pytest.raises(UserError, match=r"\A.*row 2: .*set doubtful_rows.*\Z"):
        read(rows)
    assert golds(read(rows, doubtful_rows="keep")) == ["1", cell]
    assert golds(read(rows, doubtful_rows="drop")) == ["1"]


@pytest.mark.parametrize(
    "solution",
    [
        "Carry one.\nThe answer is: 42",
        "Carry one.\n#### 42\nThe answer is: 42",
        "#### Step 1\nCarry one.\n#### 42",
        "<think>\\boxed{1}</think><answer>\n42\n</answer>",
        "42",
    ],
)
def test_a_solutions_marked_answer_is_its_gold(read, solution):
    assert golds(read([{"problem": "Q", "solution": solution}])) == ["42"]


def test_gsm8ks_model_solutions_need_their_marker(read):
    working = "She has 9 * 200 = <<9*200=1800>>1800 eggs\nA: 1,800"
    rows = [{"question": "Q", "ground_truth": working, "6b_finetuning": {"solution": "A: 2"}}]
    with pytest.raises(UserError, match=r"row 1: .*set gold_marker"):
        read(rows)
    assert golds(read(rows, gold_marker="A:")) == ["1800"]


@pytest.mark.parametrize("lost", [rows_of(*["n/a"] * 6), rows_of(*"123456") + rows_of(*"234567")])
def test_a_set_loses_only_a_few_problems_for_their_golds(read, lost):
    sound = [{"question": f"R{number}", "answer": 1} for number in range(594)]
    with pytest.raises(UserError, match=r"\A.*of 599 problems, 6 have .*doubtful_rows.*\Z"):
        read(lost + sound[1:])
    assert len(read(lost + sound[1:], doubtful_rows="drop")) == 593
    assert len(read(lost + sound)) == 594


def test_one_gold_in_two_notations_is_no_conflict(tmp_path):
    pairs = [("0.5", r"$\dfrac{1}{2}$"), ("x + 1", "x+1"), ("1 2", "12"), ("0.33", "1/3")]
    rows = [row for side in zip(*pairs, strict=True) for row in rows_of(*side)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert load_set(ProblemSet(str(tmp_path / "a.json"))).conflicting_ids == ["3", "4"]


def test_a_list_of_golds_needs_a_key_unless_the_set_lists_spellings(read):
    rows = rows_of(["2", "3"])
    with pytest.raises(UserError, match=r"row 1: .*set gold_list"):
        read(rows)
    assert golds(read(rows, gold_list="all") + read(rows, gold_list="first")) == ["2, 3", "2"]
    assert golds(read(rows_of(["2", "3"], ["x + 1", "x+1\n"]))) == ["2", "x + 1"]


@pytest.mark.parametrize("label", [["C", "A"], "['A', 'C']", "AC", "A C", "A,C", "(A) and (C)"])
def test_agievals_select_all_questions(read, label):
    row = {"passage": None, "options": ["(A)w", "(B)x", "(C)y", "(D)z"], "answer": None}
    rows = [row | {"question": "Q", "label": label}, row | {"question": "R", "label": ["B"]}]
    with pytest.raises(UserError, match="gold_column"):
        read(rows)
    several, one = read(rows, gold_column="label")
    assert (several.gold, one.gold) == ("A, C", "B")
    assert (
        several.prompt.startswith("Q\n\nA. w\nB. x\nC. y\nD. z\n") and "all the" in several.prompt
    )
    # The wording does not tell how many choices are right.
    assert several.prompt[1:] == one.prompt[1:]


def test_select_all_by_text_or_index_and_answers_that_name_no_choice(read):
    row = {"question": "Q", "choices": ["AB", "AC", "BC"]}
    assert golds(read([row | {"answer": ["AB", "BC"]}], choice_gold="text")) == ["A, C"]
    assert golds(read([row | {"answer": [0, 2]}], choice_gold="index_from_0")) == ["A, C"]
    for answer in ("AC", [0, 2], "。"):
        with pytest.raises(UserError, match=r"row 1: .*set choice_gold"):
            read([row | {"answer": answer}])
    rows = [row | {"answer": "。"}, row | {"question": "R", "answer": "B"}]
    assert golds(read(rows, doubtful_rows="drop")) == ["B"]


def test_a_context_is_shown_whole(read):
    row = {"question": "Add 4 to these.", "answer": 1}
    assert read([row | {"input": [4, 4]}])[0].prompt == "Add 4 to these.\n\n4\n\n4"
    row = {"question": "If x * y = 10 and y = 2, find x.", "context": "x / y = 10 and y = 2"}
    assert row["context"] in read([row | {"answer": 1}])[0].prompt


@pytest.mark.parametrize(
    "text", [ASKED + BEGUN, ASKED, f"A talk.\nUser: Make 6 of [2, 3].\nAssistant: {BEGUN}"]
)
def test_tinyzero_and_mini_r1_are_not_templated_twice(read, text):
    truth = {"ground_truth": {"target": 6, "numbers": [2, 3]}}
    tiny = [{"prompt": [{"role": "user", "content": text}], "reward_model": truth}]
    with pytest.raises(UserError, match="kind to text"):
        read(tiny, "a.parquet")
    mini = [{"prompt": text, "target": 6, "nums": [2, 3]}]
    for problem in read(tiny, "a.parquet", kind="text") + read(mini, gold_column="target"):
        assert rendered(problem, CHAT_ML) == rendered(problem) == text


@pytest.mark.parametrize(
    "text",
    ["[INST] Q [/INST]", "<|im_start|>user\nQ<|im_end|>", "Is it rude?\nUser: Hi\nAssistant: Go."],
)
def test_a_foreign_or_unclear_template_needs_a_key(read, text):
    rows = [{"prompt": text, "answer": 1}]
    with pytest.raises(UserError, match=r"\Aproblem 1 .*set templated.*\Z"):
        rendered(read(rows)[0], CHAT_ML)
    assert rendered(read(rows, templated=True)[0], CHAT_ML) == text
    assert f"<|im_start|>user\n{text}\n\n{INSTRUCTION}" in rendered(
        read(rows, templated=False)[0], CHAT_ML
    )


@pytest.mark.parametrize(
    ("column", "prefill"),
    [("prompt", BEGUN), ("prompt", "We have "), ("messages", "<think>\nWell,")],
)
def test_a_prefill_is_kept(read, tmp_path, column, prefill):
    chat = [USER, {"role": "assistant", "content": prefill}]
    (problem,) = read([{column: chat, "answer": "6"}], kind="text")
    assert rendered(problem, CHAT_ML) == rendered(problem, OPENS_THOUGHT) == ASKED + prefill
    assert rendered(problem) == f"User: {USER['content']}\n\nAssistant: {prefill}"

    for name, each in {"with": problem, "without": replace(problem, prefill="")}.items():
        (tmp_path / name).mkdir()
        save_prompts(tmp_path / name, tokenise([each], character_tokenizer()))
        assert load_prompts(tmp_path / name)[0].problem == each
    assert not same_problems(tmp_path / "with", tmp_path / "without")


@pytest.mark.parametrize("template", [None, CHAT_ML, OPENS_THOUGHT])
def test_a_box_in_the_thought_that_a_prefill_opens_is_no_answer(template):
    tokenizer = character_tokenizer("$A", template)
    responses = tokenizer([r"\boxed{6}", r"</think>\boxed{6}"])["input_ids"]
    for prefill, first in (("<think>" + "Well, " * 50, ""), ("Well, ", r"\boxed{6}")):
        (prompt,) = tokenise([Problem("1", "Use <think>.", "6", prefill=prefill)], tokenizer)
        read = ResponseReader(tokenizer)(responses, [prompt.tokens] * 2)
        assert [each.after_thought for each in read] == [first, r"\boxed{6}"]


def test_a_last_reply_that_could_be_either_needs_a_key(read):
    def rows(column, reply):
        return [{column: [USER, {"role": "assistant", "content": reply}], "answer": "6"}]

    for column, reply in (("messages", "We have"), ("prompt", "It makes 6, so")):
        with pytest.raises(UserError, match=r"row 1: .*set last_reply"):
            read(rows(column, reply))
        assert read(rows(column, reply), last_reply="prefill")[0].prefill == reply
        assert read(rows(column, reply), last_reply="hide")[0].prefill == ""
    for column, reply in (("messages", "It makes 6."), ("prompt", r"So \boxed{7}.")):
        assert read(rows(column, reply)) == [Problem("1", USER["content"], "6")]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"question": "Q", "answer": 1}\n{"quest'), ("a.csv", "question,answer\nQ,1\nR")],
)
def test_a_problem_file_that_is_cut_short_is_refused(read, name, content):
    with pytest.raises(UserError, match=r"row \d: .*cut short"):
        read(content, name)


def test_overlap_minds_signs_and_operators_but_not_layout():
    ask = "Find the smallest positive whole number n for which it is true that {} holds.".format
    formulas = [
        "z+1=n",
        "z-1=n",
        "z*1=n",
        "z/1=n",
        "z^1=n",
        "z+1<n",
        "(z+1)2=n",
        "z+12=n",
        "z+1.2=n",
    ]
    training = {each: ask(each) for each in formulas}
    benchmark = {each: ask(rf"\( {each} \)").replace("whole ", "whole-") for each in formulas}
    assert find_overlap(training, benchmark) == {each: [each] for each in formulas}


def test_a_split_of_one_file_is_the_rows_that_its_column_names(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("question,answer,Split\n2+2?,4,train\n3+3?,6,Test\n")
    assert golds(read_problems(ProblemSet(str(path), split="test"))) == ["6"]
    assert golds(read_problems(ProblemSet(str(path)))) == ["4", "6"]
    with pytest.raises(UserError, match="outside"):
        read_problems(ProblemSet(str(path), split="validation"))


def test_a_stray_quote_does_not_join_the_rows_of_a_tsv(read):
    with pytest.raises(UserError, match="row 2: a quote joins several rows"):
        read('question\tanswer\n"Two twos?\t4\nThree threes?\t9\nHalf of 12"\t6\n', "a.tsv")
    assert golds(read('question\tanswer\n"Two\ntwos?"\t4\n', "a.tsv")) == ["4"]


def test_a_sentence_after_a_stated_answer_is_not_taken_into_the_gold(read):
    with pytest.raises(UserError, match="goes on after its answer"):
        read(rows_of("The answer is $3$. I hope it is correct."))
    assert golds(read(rows_of("The answer is 3.5.", "Answer: St. Louis"))) == ["3.5", "St. Louis"]

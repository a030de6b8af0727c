import signal
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pair.core.problems import Grade, Problem
from pair.core.retries import GradingError
from pair.core.settings import Grading
from pair.tasks.chains.problems import generate
from pair.tasks.grading import make_grader
from pair.tasks.maths.answers import final_answer
from pair.tasks.maths.grader import FORMAT_CREDIT, MathGrader
from pair.tasks.workers import Worker


def problem(gold):
    return Problem("1", "?", gold)


@pytest.fixture(scope="module")
def grader():
    with closing(make_grader(Grading())) as grader:
        yield grader


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{1}. No, \boxed{2} of 3", "2"),
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\left\{1\right.}", r"\left\{1\right."),
        (r"} { \boxed {4} then \boxed{5", None),
        ("\\boxed{4} then \\boxed{5\nAnswer: 6", "6"),
        (r"\boxed{\boxed{6}}", "6"),
        (r"<think>\boxed{1}</think>\boxed{2}", "2"),
        (r"<think>\boxed{1}</think> I give up", None),
        (r"<think>\boxed{1} but wait", None),
        (r"\boxed{3} \boxed{ }", None),
        ("The answer is 7", None),
        ("Answer: 1\nNo.\nAnswer: 2\n", "2"),
        ("**Answer:** $7$", "7"),
        ("### **Final answer**: **7**", "7"),
        ("**Answer: 7**\r\n", "7"),
        ("That is all. Answer: -7", "-7"),
        ("Answer:\n\n$$\n7\n$$", "7"),
        ("Answer: 1\n\\boxed{2}\nAnswer: 3", "3"),
        ("Answer: \\boxed{7", None),
        ("Answer: ", None),
        ("I must end with Answer: 7", None),
        ("<think>\nAnswer: 7\n", None),
        (r"\boxed{4 or \boxed{9}}", "4 or  9"),
        ("Either\n\\[\\boxed{4}\\]\nor\n\\[\\boxed{9}\\]", "4, 9"),
        (r"It is \boxed{4}. Or \boxed{9}.", "4, 9"),
        (r"So $y=\boxed{4}$ and $x = \boxed{9}$.", "y=4, x=9"),
        ("$$\\boxed{x=9}$$\n\n### Final answer\n$$\\boxed{9}$$", "9"),
        (r"\boxed{1}. The roots are \fbox{4} and \framebox{9}. Done.", "4, 9"),
        ("\\boxed{5}\n**Answer:** There are $5$ apples.", "5"),
        ("\\boxed{5}\nAnswer: It is not 5 at all", "It is not 5 at all"),
        ("\\boxed{5}\nAnswer: There are 15 apples", "There are 15 apples"),
        ("\\boxed{5}\nAnswer:", "5"),
        ("Answer: 4\n<answer>\n5\n</answer>", "5"),
        ("<answer>Answer: 5</answer>", "5"),
        (r"<answer>\boxed{5}</answer>", "5"),
        (r"\boxed{4} <answer>5</answer>", "5"),
        ("<answer>5", None),
        ("<answer>4</answer> or <answer>5</answer>", "4, 5"),
        (r"It is \boxed{4} (i.e. small)... or \boxed{9}.", "4, 9"),
        ("So, the final answer is: 14", "14"),
        ("<think><answer>5</answer>", None),
        ("👉 **Thus, the final answer:** 5", "5"),
        ("Answer: 5. Hope this helps!", "5"),
        ("Answer: 5. That is wrong.", "5. That is wrong."),
        ("Answer: B. C also works", "B. C also works"),
        ("Wrong answer: 5", None),
    ],
)
def test_final_answer(response, answer):
    assert final_answer(response) == answer


balanced = st.recursive(
    st.sampled_from(["x", r"\{", r"\}", r"\\", r"\frac"]),
    lambda inner: st.lists(inner).map(lambda parts: "{" + "".join(parts) + "}"),
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("{}x "), balanced, st.text("{}x "))
def test_balanced_content_is_found_among_stray_braces(before, content, after):
    assert final_answer(before + r". \boxed{" + content + "}. " + after) == content


@pytest.mark.parametrize(
    ("gold", "answer", "status"),
    [
        (r"\frac{1}{2}", "0.5", "correct"),
        ("$3$,$8$", "8, 3", "correct"),
        (r"\$1,\!200", "1200", "correct"),
        ("2.5e12", r"2.5 \times 10^{12}", "correct"),
        (r"2\sqrt2", r"\sqrt{8}", "correct"),
        ("7", "5, 6, 7", "wrong"),
        ("(1,2)", "(2,1)", "wrong"),
        ("18", "-18", "wrong"),
        ("18", r"\frac{", "no_answer"),
        ("18", "?!^^", "wrong"),
    ],
)
def test_equivalence(grader, gold, answer, status):
    assert grader.grade([problem(gold)], [rf"So \boxed{{{answer}}}."])[0].status == status


def test_only_a_correct_answer_is_rewarded_and_credit_is_for_format(grader):
    assert grader.grade([problem("4")] * 3, [r"\boxed{4}", r"\boxed{5}", "4"]) == [
        Grade(1, "correct", 1),
        Grade(0, "wrong", FORMAT_CREDIT),
        Grade(0, "no_answer", 0),
    ]


@pytest.fixture
def outcomes(monkeypatch):
    """The status of every call that reaches a worker."""
    seen, call = [], Worker.call

    def recorded(worker, *arguments):
        outcome = call(worker, *arguments)
        seen.append(outcome.status)
        return outcome

    monkeypatch.setattr(Worker, "call", recorded)
    return seen


def test_a_slow_check_times_out_once_for_a_gold_and_grading_goes_on(outcomes):
    # The two are equal, so only expanding them can tell.
    gold, slow = "(a+b+c+x+y)^{200}", r"\boxed{((a+b+c+x)^2+2y(a+b+c+x)+y^2)^{100}}"
    with closing(MathGrader(timeout=1)) as grader:
        first = grader.grade([problem(gold)] * 2, [slow] * 2)
        later = grader.grade([problem(gold), problem("4")], [slow, r"\boxed{2^2}"])
    assert [grade.status for grade in first + later] == ["timeout"] * 3 + ["correct"]
    assert outcomes == ["timeout", "done"]


@pytest.mark.parametrize("factor", [r"\pi {} \pi", "{} 0.5"])
def test_an_answer_that_the_algebra_refuses_is_wrong_and_no_fault(grader, factor):
    answer = factor.format(r"\begin{pmatrix}1\\2\end{pmatrix}")
    assert grader.grade([problem("3.14159")], [rf"\boxed{{{answer}}}"])[0].status == "wrong"


@pytest.mark.parametrize("checker", ["pair", "math-verify"])
def test_a_worker_that_is_killed_changes_no_grade(checker, monkeypatch):
    left, start = [signal.SIGKILL], Worker._start

    def killed_once(worker):
        connection = start(worker)
        if left:
            worker._process.send_signal(left.pop())
        return connection

    monkeypatch.setattr(Worker, "_start", killed_once)
    with closing(make_grader(Grading(maths_checker=checker))) as grader:
        assert grader.grade([problem("4")], [r"\boxed{2^2}"])[0].status == "correct"
    assert not left


def test_a_lasting_fault_stops_or_gets_on_error_and_is_not_remembered(monkeypatch):
    monkeypatch.setattr("pair.core.retries.PATIENCE_SECONDS", 0)
    asked = [problem("4")], [r"\boxed{2^2}"]
    with closing(make_grader(Grading())) as strict:
        with monkeypatch.context() as broken:
            broken.setattr(sys, "executable", "/no/such/python")
            with pytest.raises(GradingError, match=r"math grader .*not start.*2\^2.*on_error"):
                strict.grade(*asked)
            assert make_grader(Grading(on_error=-1)).grade(*asked) == [Grade(-1, "error", 0)]
        assert strict.grade(*asked)[0].status == "correct"


def test_plain_numbers_need_no_worker(outcomes):
    golds = ["025", "63.0", "$1,200$", "4.5e33", "0.5", "7"]
    answers = ["25", r"63^\circ", r"\$1200", r"4.5 \times 10^{33}", r"\dfrac12", "9" * 5000]
    with closing(MathGrader()) as grader:
        grades = grader.grade([*map(problem, golds)], [rf"\boxed{{{each}}}" for each in answers])
    assert [grade.reward for grade in grades] == [1, 1, 1, 1, 1, 0]
    assert outcomes == []


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(-(10**30), 10**30), st.integers(-300, 300), st.integers(-1, 1))
def test_numbers_of_any_size_are_compared_exactly(grader, digits, power, error):
    response = rf"\boxed{{{digits + error:,} \times 10^{{{power}}}}}"
    assert grader.grade([problem(f"{digits}e{power}")], [response])[0].reward == (error == 0)


def test_an_answer_line_is_complete_once_it_has_ended(grader):
    texts = ["Answer: 12\n", "Answer: 12", "Answer:\n", "Answer:\n12", "<think>\nAnswer: 12\n"]
    assert [grader.has_answer(problem("1"), text) for text in texts] == [True] + [False] * 4


def test_the_marker_needs_a_closed_box(grader):
    assert grader.has_answer(problem("1"), r"so \boxed{\frac{1}{2}}")
    assert not grader.has_answer(problem("1"), r"so \boxed{\frac{1}{2}")


def test_kinds_can_be_mixed(grader):
    chain = generate("test", 1)[0]
    problems = [chain, problem("4"), chain, problem("4")]
    grades = grader.grade(problems, [f"#{chain.gold}", "4", "", r"\boxed{4}"])
    assert [grade.reward for grade in grades] == [1, 0, 0, 1]


def test_grading_chains_imports_nothing_heavy():
    script = """
import sys
import pair.study.kinds.grade
from pair.core.settings import Grading
from pair.tasks.chains.problems import generate
from pair.tasks.grading import make_grader
make_grader(Grading()).grade(generate("test", 1), ["#1"])
assert not {"math_verify", "torch", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

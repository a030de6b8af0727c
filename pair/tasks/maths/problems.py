"""Makes a maths problem of a row, under the column names that published sets use."""

import re

from pair.tasks.maths.answers import INSTRUCTION, last_box
from pair.tasks.problem import Problem
from pair.tasks.rows import Row

ID_COLUMNS = ("id", "unique_id", "problem_id", "question_id", "task_id", "idx")
PROMPT_COLUMNS = ("problem", "question", "prompt")
GOLD_COLUMNS = ("gold", "answer", "final_answer", "ground_truth", "solution")

GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
PADDED_INTEGER = re.compile(r"^(-?)0*(\d+)(?:\.0+)?$")


def math_problem(row: Row) -> Problem:
    prompt, answer = row.text(PROMPT_COLUMNS), row.text(GOLD_COLUMNS)
    if prompt is None:
        raise row.missing("problem", PROMPT_COLUMNS)
    if answer is None:
        raise row.missing("answer", GOLD_COLUMNS)
    gold = gold_of(answer)
    if not prompt.strip() or not gold:
        raise row.error(f"the {'problem' if gold else 'answer'} is empty")
    return Problem(row.text(ID_COLUMNS) or str(row.number), prompt, gold, kind="math")


def gold_of(answer: str) -> str:
    """The final answer alone: a worked solution gives it after `####`, or in its last box."""
    gold = answer.rpartition("####")[2].strip()
    if (boxed := last_box(gold)) is not None:
        gold = boxed
    if GROUPED_DIGITS.fullmatch(gold):
        gold = gold.replace(",", "")
    return PADDED_INTEGER.sub(r"\1\2", gold)


def with_instruction(prompt: str) -> str:
    """Ask for the box that the grader looks for, unless the prompt already does."""
    return prompt if "\\boxed{}" in prompt else f"{prompt.rstrip()}\n\n{INSTRUCTION}"

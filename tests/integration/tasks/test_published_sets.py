"""Whole published sets of problems, and what they have in common."""

from pair.core.settings import ProblemSet
from pair.tasks.loading.overlap import find_overlap
from pair.tasks.sources import load_set, read_problems


def test_dapo_and_the_benchmarks_in_it(real_data):
    dapo = load_set(ProblemSet(str(real_data / "dapo_math_17k/dapo-math-17k.parquet")))
    assert (dapo.read, dapo.distinct, len(dapo.conflicting_ids)) == (17_917, 17_398, 7)
    amc = read_problems(ProblemSet(str(real_data / "amc23/test.jsonl")))
    found = find_overlap(*({p.id: p.prompt for p in each} for each in (dapo.problems, amc)))
    rows = [row for row, problem in enumerate(amc) if problem.id in found]
    assert rows == [5, 8, 13, 14, 16, 17, 20, 27, 28, 34, 37, 38]
    # One more problem of MATH500 differs only by a sign.
    for name, count in (("math500", 7), ("olympiadbench", 34)):
        sets = dapo.problems, read_problems(ProblemSet(str(real_data / name / "test.jsonl")))
        assert len(find_overlap(*({p.id: p.prompt for p in each} for each in sets))) == count

import base64
import csv
import gzip
import json
import pickle
import random
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from pair.cli import app
from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.errors import UserError
from pair.tasks.code.suite import Suite
from pair.tasks.loading.overlap import find_overlap
from pair.tasks.sources import load_set, read_problems

ROWS = [
    {"id": "a", "problem": 'Say "é",\nthen; add', "answer": "025"},
    {"id": "b", "problem": "Large", "answer": "1" + "0" * 30},
]
PROBLEMS = [Problem("a", ROWS[0]["problem"], "25"), Problem("b", "Large", ROWS[1]["answer"])]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def read(source, **keys):
    return read_problems(ProblemSet(str(source), **keys))


def test_every_format_gives_the_same_problems(tmp_path):
    write(tmp_path / "lines.json", ROWS)
    (tmp_path / "a.JSONL.gz").write_bytes(gzip.compress((tmp_path / "lines.json").read_bytes()))
    (tmp_path / "list.json").write_text(json.dumps(ROWS, indent=2))
    (tmp_path / "list.jsonl").write_text(json.dumps(ROWS, indent=2))
    (tmp_path / "wrapped.json").write_text(json.dumps({"version": 1, "data": ROWS}))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    for number, delimiter in enumerate(",;\t"):
        with (tmp_path / f"{number}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            table = [["My set"], [], ["ID", " Problem", "Final Answer"], *map(dict.values, ROWS)]
            csv.writer(file, delimiter=delimiter).writerows([*table, ["", "", ""]])
    spaced = f'id, problem, answer\na, "Say ""é"",\nthen; add", 25\nb, Large, {10**30}'
    (tmp_path / "spaced.csv").write_bytes(spaced.encode())
    for path in tmp_path.iterdir():
        assert read(path) == PROBLEMS, path


def test_a_semicolon_file_of_numbers_has_decimal_commas(tmp_path):
    golds = {"2,5": "2.5", "-0,25": "-0.25", "2,125": "2.125", "1.250,5": "1250.5", "1 250": "1250"}
    path = tmp_path / "a.csv"
    path.write_text("problem;answer\n" + "".join(f"Say {gold};{gold}\n" for gold in golds))
    assert [(each.prompt, each.gold) for each in read(path)] == [
        (f"Say {written}", gold) for written, gold in golds.items()
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"problem,answer\nq,1\nq,2,125\n", "row 3: 3 cells under 2"),
        ("a.csv", b'problem,answer\n"q,1\nr,2\n', "row 2: not valid CSV"),
        ("a.csv", b"problem;answer\nq;1,3\nr;1,3,5\n", "row 2: '1,3' may have a decimal comma"),
        ("a.csv", b"problem;answer\nq;2,5\nr;1.250\n", "row 2: '2,5' may have a decimal comma"),
        ("a.csv", b"problem;answer\nq;2,125\nr;7\n", "row 2: '2,125' may have a decimal comma"),
        ("a.csv", b"q,1\n", "no header"),
        ("a.json", b'[\n{"problem": "q",\n]', "row [23]: not valid JSON"),
        ("a.jsonl.gz", gzip.compress(b"{}", mtime=0)[:-9], "cannot be read"),
        ("a.parquet", b"version 1", "cannot be read"),
        ("a.xlsx", b"", "name ends in"),
    ],
)
def test_broken_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


def test_a_row_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pair.tasks.loading.files.MAX_ROW_BYTES", 100)
    with pytest.raises(UserError, match="row 2: longer than"):
        read(write(tmp_path / "a.jsonl", [ROWS[0], {"problem": "x" * 100}]))


def test_counts_and_a_limit_of_usable_problems(tmp_path):
    pairs = [
        ("p", 1),
        ("q", None),
        ("r", 3),
        ("r", "3.0"),
        ("s", ["4", "four"]),
        ("t", 5),
        ("p", 2),
    ]
    source = write(tmp_path / "a.jsonl", [{"problem": p, "answer": a} for p, a in pairs])
    loaded = load_set(ProblemSet(source, gold_list="first"))
    assert (loaded.read, loaded.distinct) == (7, 5)
    assert (loaded.conflicting_ids, loaded.empty_ids, loaded.listed_ids) == (["1"], ["2"], ["5"])
    assert read(source, limit=2, gold_list="first") == [
        Problem("3", "r", "3"),
        Problem("5", "s", "4"),
    ]


def test_chats_named_columns_and_text(tmp_path):
    chat = [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]
    row = {"prompt": chat, "reward_model": {"ground_truth": "07"}, "Own": {"Key": [1, 2.5]}}
    source = write(tmp_path / "a.jsonl", [row])
    assert read(source) == [Problem("1", "U", "7", system="S")]
    assert read(source, kind="text")[0].gold == "07"
    assert read(source, kind="text", gold_column="Own.Key")[0].gold == "[1, 2.5]"
    with pytest.raises(UserError, match="row 1: no column 'absent'"):
        read(source, id_column="absent")


def contest_row(private, number=1):
    return {
        "question_id": number,
        "question_content": f"Echo {number}",
        "contest_date": f"2024-08-0{number}T19:30:00",
        "public_test_cases": json.dumps([{"input": "1", "output": "1", "testtype": "stdin"}]),
        "private_test_cases": base64.b64encode(zlib.compress(private)).decode(),
        "metadata": "{}",
    }


@pytest.mark.parametrize("protocol", range(6))
def test_packed_tests_and_the_date_window(tmp_path, protocol):
    packed = pickle.dumps(json.dumps([{"input": "2", "output": "é"}]), protocol)
    source = write(tmp_path / "a.jsonl", [contest_row(packed, day) for day in (1, 2, 3, 4)])
    problems = read(source, start_date="2024-08-02", end_date="2024-08-03")
    assert [problem.id for problem in problems] == ["2", "3"]
    assert Suite.loads(problems[0].gold) == Suite("stdin", [["1", "1"], ["2", "é"]])
    assert load_set(ProblemSet(source, limit=2), lambda problem: problem.id != "1").read == 3


def test_a_pickle_is_never_run(tmp_path):
    call = f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode()
    with pytest.raises(UserError, match="row 1: column 'private_test_cases' cannot be decoded"):
        read(write(tmp_path / "a.jsonl", [contest_row(call)]))
    assert not (tmp_path / "ran").exists()


def test_overlap_agrees_with_comparing_every_pair():
    rng = random.Random(0)
    text = "".join(rng.choices("abcé中", k=400))

    def pieces():
        return {
            str(n): text[(at := rng.randrange(300)) : at + rng.randint(41, 99)] for n in range(40)
        }

    training, benchmark = pieces(), pieces()
    expected = {
        (b, t) for b, x in benchmark.items() for t, y in training.items() if x in y or y in x
    }
    found = find_overlap({t: " ".join(y.upper()) for t, y in training.items()}, benchmark)
    assert expected and {(b, t) for b in found for t in found[b]} == expected
    assert find_overlap({"a": "1 + 2?", "b": "1*2?"}, {"c": "1+2?"}) == {"c": ["a"]}


@pytest.mark.parametrize(
    ("name", "split", "rows", "usable"),
    [
        ("aime24/test.jsonl", None, 30, 30),
        ("aime25/test.jsonl", None, 30, 30),
        ("aime25/verl.parquet", None, 30, 30),
        ("amc23/test.jsonl", None, 40, 40),
        ("olympiadbench/test.jsonl", None, 675, 675),
        ("minerva/test.jsonl", None, 272, 272),
        ("gsm8k/train_first1000.jsonl", None, 1000, 1000),
        ("deepscaler_verl/dsr_sub.parquet", None, 1209, 1206),
        ("drgrpo_eval_suite", "aime", 30, 30),
        ("drgrpo_eval_suite", "amc", 83, 83),
        ("drgrpo_eval_suite", "math", 500, 500),
        ("drgrpo_eval_suite", "minerva", 272, 272),
        ("drgrpo_eval_suite", "olympiad_bench", 675, 675),
        ("humaneval/HumanEval.jsonl.gz", None, 164, 164),
        ("mbpp/mbpp.jsonl", None, 974, 974),
        ("livecodebench/v5_prompts_first12.jsonl", None, 12, 12),
        ("livecodebench/real_row.jsonl", None, 1, 1),
        ("livecodebench/rebuilt.jsonl", None, 12, 12),
    ],
)
def test_published_files_load_unconfigured(real_data, name, split, rows, usable):
    loaded = load_set(ProblemSet(str(real_data / name), split=split))
    assert (loaded.read, len(loaded.problems)) == (rows, usable)
    loaded.require_whole(ProblemSet(name))


def test_mbpp_by_name_is_its_test_split(real_data):
    problems = read("mbpp", path=str(real_data / "mbpp/mbpp.jsonl"))
    assert [int(problem.id) for problem in problems] == list(range(11, 511))


def test_pair_data_describes_and_exports(tmp_path):
    source, out = write(tmp_path / "a.jsonl", [*ROWS, ROWS[0]]), tmp_path / "out.jsonl"
    result = CliRunner().invoke(app, ["data", source, "--export", str(out), "--overlap", source])
    words = " ".join(result.output.split())
    assert "rows read 3 distinct prompts 2" in words and "holds 2 of 2" in words
    exported = [json.loads(line) for line in out.read_text().splitlines()]
    assert exported == [{"id": p.id, "prompt": p.prompt, "gold": p.gold} for p in PROBLEMS]


def test_a_problem_keeps_its_cells_under_the_files_own_names(tmp_path):
    row = {"Question": "q", "Final Answer": "#### 07", "extra_info": {"index": 3, "w": [0.5]}}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    for source in (write(tmp_path / "a.jsonl", [row]), tmp_path / "a.parquet"):
        assert read(source)[0].columns == row
    (tmp_path / "a.csv").write_text("Question,Answer,Level\nq,1,2\nr,1/2,3\n")
    assert read(tmp_path / "a.csv")[0].columns == {"Question": "q", "Answer": "1", "Level": 2}
    (code,) = read(write(tmp_path / "code.jsonl", [contest_row(pickle.dumps("[]"))]))
    assert list(code.columns) == ["question_id", "question_content", "contest_date", "metadata"]

"""The memory of reading and grading large test suites, and the time of a program's small cases.

python benchmarks/code_grading.py [--gigabytes 3.7] [--only memory|time]

The suites are synthetic, in LiveCodeBench's packed form, and go through the data and grade steps.
They need free disk of three times their size, in the temporary folder or in --scratch.
"""

import argparse
import base64
import json
import os
import pickle
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from pair.core.storage.tables import read_table, write_table
from pair.study.jobs.job import Job, parse_job

ROOT = Path(__file__).resolve().parents[1]
MAX_GIB = 2
PROBLEMS, CASES = 280, 8
SMALL_CASES, ROUNDS = 40, 5
RIGHT = "import zlib\ntext = sys.stdin.buffer.read()\nprint(zlib.crc32(text))"
WRONG_AT_LAST = f"{RIGHT}\nif text.startswith(b'{CASES - 1}\\n'): print(0)"
STEP = """
import pathlib, sys
from pair.study.jobs.job import Job
job = Job.read(pathlib.Path(sys.argv[1]))
job.resolved().run()
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
TIMING = """
import sys, time
from pair.tasks.code.grader import CodeGrader
from pair.tasks.code.suite import Suite
from pair.tasks.problem import Problem
grader = CodeGrader(6, 1024)
# The first call also checks the sandbox.
for cases in (1, 1, int(sys.argv[1])):
    suite = Suite("stdin", [[f"{n} 1", str(n + 1)] for n in range(cases)])
    response = "```python\\nprint(sum(map(int, input().split())))\\n```"
    start = time.perf_counter()
    (grade,) = grader.grade([Problem("p", "", suite.dumps(), "code")], [response])
    print(time.perf_counter() - start)
    assert grade.status == "correct", grade
"""


def write_problems(path: Path, total_bytes: float) -> float:
    """Returns the size of the largest suite. A few are far larger than the rest, and adjacent."""
    random = np.random.default_rng(0)
    share_P = np.geomspace(1e-7, 1, PROBLEMS)
    size_P = total_bytes * share_P / share_P.sum()
    letters = np.frombuffer(b"0123456789 ", np.uint8)
    with path.open("w") as file:
        for number, size in enumerate(size_P):
            tests = []
            for case in range(CASES):
                digits = letters[random.integers(len(letters), size=int(size / CASES), dtype="u1")]
                given = b"%d\n" % case + digits.tobytes()
                tests.append({"input": given.decode(), "output": str(zlib.crc32(given))})
            packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
            packed = packer.compress(pickle.dumps(json.dumps(tests))) + packer.flush()
            row = {
                "question_id": str(number),
                "question_content": f"Problem {number}: print the checksum of the input.",
                "public_test_cases": "[]",
                "private_test_cases": base64.b64encode(packed).decode(),
            }
            print(json.dumps(row), file=file)
    return size_P.max()


def write_model(folder: Path) -> None:
    """The data step reads only a tokenizer and a config."""
    tokenizer = Tokenizer(models.WordLevel({"word": 0}, "word"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="word").save_pretrained(folder)
    (folder / "config.json").write_text("{}")


def run_job(job: Job) -> float:
    """Returns GiB: the job's own peak, plus the most that its descendants were seen to hold."""
    job.folder.mkdir(parents=True)
    job.write()
    start, descendants = time.perf_counter(), 0
    command = [sys.executable, "-c", STEP, str(job.folder)]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            held = 0
            for child in process.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    # Until it starts its own program, a child shares the job's memory.
                    if child.cmdline() not in (command, []):
                        held += child.memory_info().rss
            descendants = max(descendants, held)
            time.sleep(0.05)
        if process.returncode:
            sys.exit(f"the {job.kind} job failed")
        own = 1024 * int(process.stdout.read())
    peak, seconds = (own + descendants) / 2**30, time.perf_counter() - start
    print(
        f"{job.kind}: peak {peak:.2f} GiB, {descendants / 2**30:.2f} of it in descendants, "
        f"{seconds:.0f} s",
        flush=True,
    )
    return peak


def peak_memory(scratch: Path, gigabytes: float) -> float:
    source = scratch / "problems.jsonl"
    largest = write_problems(source, gigabytes * 1e9)
    print(f"{PROBLEMS} suites of {gigabytes} GB, the largest {largest / 1e6:.0f} MB", flush=True)
    model, data, generate, grade = (
        scratch / kind / "job" for kind in ("model", "data", "generate", "grade")
    )
    write_model(model / "model")
    settings = {"set": {"source": str(source)}, "max_prompt_tokens": 1024, "max_tokens": 1024}
    settings |= {"prompts": {}, "scored": True, "model_was_unknown": False, "limits": None}
    data_peak = run_job(parse_job("data", data, settings | {"inputs": {"model": model}}))

    responses = [
        {"benchmark": "code", "id": str(number), "response": f"```python\n{code}\n```"}
        for number in range(PROBLEMS)
        for code in (RIGHT, WRONG_AT_LAST)
    ]
    generate.mkdir(parents=True)
    write_table(generate / "responses.parquet", pl.DataFrame(responses))
    inputs = {"generate": generate, "benchmark:code": data}
    grade_peak = run_job(parse_job("grade", grade, {"grading": {}, "inputs": inputs}))
    if read_table(grade / "grades.parquet")["status"].to_list() != ["correct", "wrong"] * PROBLEMS:
        sys.exit("some grades are not the known ones")
    return max(data_peak, grade_peak)


def time_small_cases() -> None:
    command = [sys.executable, "-P", "-c", TIMING, str(SMALL_CASES)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    rounds = [subprocess.check_output(command, env=environment).split()[1:] for _ in range(ROUNDS)]
    one, many = (median(map(float, times)) for times in zip(*rounds, strict=True))
    case = (many - one) / (SMALL_CASES - 1)
    print(
        f"{many:.3f} s for {SMALL_CASES} cases, "
        f"which is {one - case:.3f} s a program and {case:.4f} s a case"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3.7, help="of unpacked tests")
    parser.add_argument("--only", choices=["memory", "time"])
    parser.add_argument("--scratch", type=Path)
    arguments = parser.parse_args()
    if arguments.only != "memory":
        time_small_cases()
    if arguments.only != "time":
        with TemporaryDirectory(dir=arguments.scratch) as folder:
            if peak_memory(Path(folder).resolve(), arguments.gigabytes) >= MAX_GIB:
                sys.exit(f"a job took {MAX_GIB} GiB or more")


if __name__ == "__main__":
    main()

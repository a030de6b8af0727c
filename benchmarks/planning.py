"""How the time of `pair status` grows with the number of finished runs.

    python benchmarks/planning.py [--json] [--against CHECKOUT]

It runs a small study with one seed, and copies that seed's jobs for more seeds. So the folders are
as the workflow leaves them. `growth` is the time at 4,000 runs over the time at 400. `--against`
also times another version of PAIR at 400 runs, in a folder that it has made itself.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

RUNS = (400, 4000)
ARMS = ("grpo", "rloo", "dr_grpo", "dapo")
REPEATS = 3
STUDY = {
    "study": "planning",
    "arms": {name: {} for name in ARMS},
    "data": {
        "train": {"source": "chains/train", "limit": 16},
        "benchmarks": {"test": {"source": "chains/test", "limit": 8}},
    },
    "training": {"budget_tokens": 2000, "prompts": 2, "group_size": 8},
    "audit": {"enabled": False},
}
# Each kind comes after those that it reads.
SEEDED = {"train": "runs", "generate": "responses", "grade": "evaluations"}


def python(checkout: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *arguments, "--configfile", "study.json"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def list_seeds(folder: Path, count: int) -> None:
    (folder / "study.json").write_text(json.dumps(STUDY | {"seeds": list(range(count))}))


def copy_seed(root: Path, seed: int) -> None:
    """Hard links share the results, and each record is written again with the new seed."""
    renamed: dict[str, str] = {}
    for kind, top in SEEDED.items():
        for link in root.glob(f"{top}/*/seed-0"):
            origin = link.resolve()
            renamed[origin.name] = name = origin.name.replace("seed-0", f"seed-{seed}")
            copy = origin.with_name(name)
            shutil.copytree(origin, copy, symlinks=True, copy_function=os.link)
            for record in ("job.json", "manifest.json", ".manifest.json"):
                text = (origin / record).read_text().replace('"seed": 0', f'"seed": {seed}')
                for old, new in renamed.items():
                    text = text.replace(old, new)
                (copy / record).unlink()
                (copy / record).write_text(text.replace('seed 0"', f'seed {seed}"'))
                give_own_hashes(copy / record, seed)
            link.with_name(f"seed-{seed}").symlink_to(Path("../../versions", kind, name))


def give_own_hashes(path: Path, seed: int) -> None:
    """Real runs differ, so the result of one seed must not pass for another's."""
    record = json.loads(path.read_bytes())
    if "hash" in record:
        for each in (record, *record["inputs"].values()):
            each["hash"] += f"-{seed}" * ("-seed-" in each["identity"])
        path.write_text(json.dumps(record, indent=2))


def status_seconds(checkout: Path, sizes: tuple[int, ...]) -> list[float]:
    with TemporaryDirectory() as name:
        folder, seconds, seeds = Path(name), [], 1
        list_seeds(folder, 1)
        rules = ("--snakefile", str(checkout / "Snakefile"))
        python(checkout, folder, "-m", "snakemake", "--cores", "2", *rules)
        for runs in sizes:
            for seed in range(seeds, seeds := runs // len(ARMS)):
                copy_seed(folder / "results/planning", seed)
            list_seeds(folder, seeds)
            times = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                table = python(
                    checkout, folder, "-c", "from pair.cli import main; main()", "status"
                )
                times.append(time.perf_counter() - start)
            done = sum(line.split()[2:] == ["done"] for line in table.splitlines())
            if done != runs + seeds:
                sys.exit(f"only {done} of {runs + seeds} evaluations were found:\n{table[:2000]}")
            seconds.append(min(times))
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    options = parser.parse_args()
    few, many = status_seconds(Path(__file__).resolve().parents[1], RUNS)
    figures = {"seconds_400": few, "seconds_4000": many, "growth": many / few}
    if options.against:
        (other,) = status_seconds(options.against.resolve(), RUNS[:1])
        figures |= {"seconds_400_against": other, "share_of_against": few / other}
    figures = {name: round(value, 2) for name, value in figures.items()}
    lines = (f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()

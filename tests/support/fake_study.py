"""Finished jobs written by hand, so that a report's every figure is known in advance."""

from dataclasses import asdict

import polars as pl

from pair.analysis.audit.store import write_audit
from pair.analysis.report.loading import load_results
from pair.analysis.report.page import write_report
from pair.core.problems import Problem, Prompt
from pair.core.settings import ProblemSet
from pair.core.storage.documents import write_document
from pair.core.storage.tables import write_table
from pair.methods.registry import method_class
from pair.study.config.schema import Data, Evaluation, Study
from pair.study.kinds.report import study_file
from pair.tasks.store import save_prompts

SIZES = {"easy": 10, "hard": 20}
ODD_NAME = r"=1+1 <script>x()</script>$\frac{$ & 5%"
ODD_TEXT = r'=cmd|"x"!A0 <img src="x.png" onerror="x()"></pre></details> $\input{x}$ {{ 7 * 7 }}'


def write_grades(folder, steps, solved=None, cut_off=(), failed=()):
    """At each step, that many problems of each benchmark are solved, and one more.

    `solved` has other counts, by checkpoint. Problem 9 and those in `cut_off` are truncated.
    The grader fails on those in `failed`, if they are not solved.
    """
    rows = [
        {"step": step, "benchmark": name, "id": str(index), "reward": float(index < count)}
        for step, count in zip(steps, solved or [step + 1 for step in steps], strict=True)
        for name, size in SIZES.items()
        for index in range(size)
    ]
    folder.mkdir()
    grades = pl.DataFrame(rows).with_columns(
        sample=0,
        status=pl.when(reward=1)
        .then(pl.lit("correct"))
        .when(pl.col("id").cast(int).is_in(list(failed)))
        .then(pl.lit("error"))
        .otherwise(pl.lit("no_answer")),
        kind=pl.col("benchmark").replace({"easy": "math", "hard": "code"}),
        truncated=pl.col("id").is_in(["9", *map(str, cut_off)]),
    )
    write_table(folder / "grades.parquet", grades)
    write_table(folder / "responses.parquet", grades.with_columns(response=pl.lit(ODD_TEXT)))


def write_run(
    folder,
    steps,
    step_tokens,
    pretraining=0,
    version="v1",
    warnings=(),
    flops_from="attention",
    other_load=0.1,
    solved=None,
    cut_off=(),
    failed=(),
    logged=None,
    **compute,
):
    """Of each step's tokens, a tenth are left unfinished and half are trained on.

    `logged` has further columns of its steps.
    """
    write_grades(folder, steps, solved, cut_off, failed)
    manifest = {
        "release": "0.2.0",
        "code_version": version,
        "code": {"pair/loop.py": "same", "pair/loss.py": version},
        "settings": {"compute": {"cache_tokens": 64, "ranks": 1, "threads": 1} | compute},
        "hardware": {"processor": "Example CPU", "cpus": 2, "gpus": []},
        "libraries": {"torch": "2.0"},
        "inputs": {
            "model": {"identity": "gone", "hash": "same"},
            # Any stored problems will do, and a whole path stands for itself.
            "data": {"identity": str(folder.parent / "easy")},
        },
    }
    write_document(folder / "manifest.json", manifest)
    checkpoints = [
        {
            "step": step,
            "path": "model",
            "fractions": [fraction],
            "matched": step == 3,
            "ledger": {
                "generated_tokens": pretraining + step * step_tokens,
                "flops": 1e9 * step,
                "seconds": step_tokens * step / 100,
                "contended_seconds": other_load * step_tokens * step / 100,
            },
        }
        for step, fraction in zip(steps, (0.5, 1.0), strict=True)
    ]
    record = {"pretraining": {"generated_tokens": pretraining, "seconds": 0}, "warnings": warnings}
    record |= {"flops_from": flops_from}
    write_document(folder / "checkpoints.json", record | {"checkpoints": checkpoints})

    numbers = pl.DataFrame({"step": range(1, steps[-1] + 1)})
    healthy = dict.fromkeys(("skipped_updates", "grader_timeouts", "grader_errors"), 0)
    measures = {"reward": 0.5, "truncated": 0.0, "logprob_gap": 1e-7}
    trained = pl.col("step") * step_tokens // 2
    measures |= {name: pl.Series(values) for name, values in (logged or {}).items()}
    write_table(
        folder / "steps.parquet",
        numbers.with_columns(trained_tokens=trained, **healthy | measures),
    )
    rollouts = {"tokens": [step_tokens // 10, step_tokens * 9 // 10], "finished": [False, True]}
    rollouts |= {"ending": [None, "eos"], "reward": [None, 1.0], "status": [None, "correct"]}
    if pretraining:
        rollouts |= {"predicted_correct": 0.7, "predicted_cost": 60.0}
        rollouts |= {"prefix_tokens": 10, "probability": 0.5}
    write_table(folder / "rollouts.parquet", numbers.join(pl.DataFrame(rollouts), how="cross"))


def write_fake_audit(folder, conclusive=True):
    numbers = dict.fromkeys(("bias", "noise_floor", "mse", "cosine", "overrun", "tokens"), 0.5)
    for column in ("efficiency", "flop_efficiency") if conclusive else ():
        numbers |= {column: 2.0, f"{column}_low": 1.0, f"{column}_high": 3.0, "biased": False}
    arms = [{"estimator": name} | numbers for name in ("pair", ODD_NAME)]
    arms += [
        {"estimator": f"{n}", "sweep": "rloo.group_size", "value": n} | numbers for n in (2, 4)
    ]
    errors = {"pair": 2.0, "uniform_ht": 2.5, "pointwise_ht": 1.6, "marginal_only": 1.0}
    errors |= {"unweighted_fixed": 1.0, "unweighted_finished": 4.0}
    ratios = {
        name: {"pair_ratio_low": low, "pair_ratio_high": high}
        for name, low, high in (
            ("uniform_ht", 0.7, 0.9),
            ("pointwise_ht", 1.1, 1.4),
            ("unweighted_finished", 0.2, 1.2),
        )
    }
    selection = [
        {"estimator": name, "mse": mse * conclusive, "exact_mse": mse * conclusive}
        | {"bias": 0.1 if name == "pair" else 0.9, "noise_floor": 0.1, "unbiased": name == "pair"}
        | ratios.get(name, {})
        for name, mse in errors.items()
    ]
    calibration = [{"head": head, "predicted": 1, "observed": 2} for head in ("correct", "cost")]
    tables = {"audit": arms, "selection": selection, "calibration": calibration}
    heads = {"fitted": None, "pass_rates": 0.5, "outcomes": 1.0, "oracle": None}
    tables["head_quality"] = [
        {"heads": name, "reliability": reliability, "budget": budget, "skill": place / 3} | numbers
        for place, (name, reliability) in enumerate(heads.items() if conclusive else ())
        for budget in ("prompt", "batch")
    ]
    checkpoint = {"name": "start", "prompts": 9, "accuracy": 0.5, "mean_reward": 0.5}
    checkpoint["inconclusive"] = None if conclusive else "There is no gradient to audit."
    described = {"method": "rloo", "prompts": 4, "group_size": 4}
    write_audit(
        folder,
        {"group_size": 16, "draws": 9, "checkpoints": [checkpoint], "arms": {ODD_NAME: described}},
        {name: [row | {"checkpoint": "start"} for row in rows] for name, rows in tables.items()},
    )


def fake_results(
    folder,
    runs,
    audit=None,
    matched_steps=3,
    missing=(),
    untrained=True,
    code_notes=(),
    mixed_code=(),
    own_arms=None,
    **study,
):
    """`runs` is by arm and seed. `audit` says whether there is one, and whether it concludes."""
    seeds, inputs = sorted({seed for _, seed in runs}), {}
    for name, size in SIZES.items():
        inputs[f"benchmark:{name}"] = folder / name
        (folder / name).mkdir()
        write_document(folder / name / "summary.json", {"too_long": 0})
        save_prompts(
            folder / name, [Prompt(Problem(str(n), ODD_TEXT, ""), (1,)) for n in range(size)]
        )
    for seed in seeds if untrained else ():
        inputs[f"grade:untrained:{seed}"] = folder / f"untrained-{seed}"
        write_grades(folder / f"untrained-{seed}", [0])
        write_document(folder / f"untrained-{seed}" / "manifest.json", {})
    for index, ((arm, seed), run) in enumerate(runs.items()):
        inputs |= {
            f"{kind}:{arm}:{seed}": folder / str(index) for kind in ("train", "generate", "grade")
        }
        write_run(folder / str(index), **run)
    if audit is not None:
        write_fake_audit(folder, conclusive=audit)
        inputs["audit"] = folder
    methods = {arm: arm if arm in ("grpo", "rloo", "dapo") else "pair" for arm, _ in runs}
    arms = {
        arm: {"method": method, "settings": asdict(method_class(method).Settings())}
        | {"approximate": arm == ODD_NAME, "learning_rate": 1e-4}
        | (own_arms or {}).get(arm, {})
        for arm, method in methods.items()
    }
    described = Study(
        seeds=seeds,
        arms=dict.fromkeys([*arms, *(each["name"] for each in missing)]),
        data=Data(benchmarks={name: ProblemSet(name) for name in SIZES}),
        evaluation=Evaluation(matched_steps=matched_steps),
        **study,
    )
    settings = {"study": asdict(described), "arms": arms, "missing": missing}
    settings |= {"user_code": {}, "compute": asdict(described.compute)}
    settings |= {"code_notes": list(code_notes), "mixed_code": list(mixed_code)}
    settings["is_extendable"] = described.extendable and described.training.lr_decay == "none"
    return load_results(settings, inputs)


def make_report(folder, runs, **options):
    results = fake_results(folder, runs, **options)
    write_report(folder, results, study_file(results.settings))
    return folder


def odd_report(folder):
    """Eight arms, with hostile and long names, missing runs, and two versions of the code."""
    runs = {
        ("grpo", 0): {"steps": [3, 5], "step_tokens": 200},
        ("grpo", 1): {"steps": [3, 5], "step_tokens": 200},
        ("pair", 0): {"steps": [3, 7], "step_tokens": 100, "pretraining": 150},
        ("pair", 1): {"steps": [3, 9], "step_tokens": 100, "pretraining": 150, "version": "v2"},
        (ODD_NAME, 0): {"steps": [1, 3], "step_tokens": 300, "cut_off": range(9)},
        (ODD_NAME, 1): {"steps": [1, 2], "step_tokens": 500, "warnings": ["All <b>zero</b>."]},
    }
    runs |= {(f"{'long_' * 12}{n}", 0): {"steps": [1, 2], "step_tokens": 10} for n in range(4)}
    absent = [
        {"name": "vip", "seed": seed, "failed": True, "state": "its train job failed: <i>"}
        for seed in (0, 1)
    ]
    return make_report(folder, runs, audit=True, missing=absent, code_notes=["v2 made pair."])


def ending_at(solved, seeds=range(6), tokens=200):
    """Runs whose arms end with so many problems solved, or as many as a list has for each seed."""
    return {
        (arm, seed): {"steps": [3, 5], "step_tokens": tokens, "solved": [(end + 1) // 2, end]}
        for arm, ends in solved.items()
        for seed in seeds
        for end in [ends[seed] if isinstance(ends, list) else ends + seed % 2]
    }

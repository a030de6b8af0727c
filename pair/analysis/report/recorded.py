"""Reads a report's own files, as a `recorded` folder keeps them without the jobs."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl
import yaml

from pair.analysis.report.comparisons import Point
from pair.analysis.report.results import AVERAGE
from pair.analysis.report.studies import Outline
from pair.analysis.statistics import Estimate
from pair.core.settings import UNTRAINED, ProblemSet
from pair.core.storage.documents import read_document
from pair.core.storage.integrity import reading
from pair.core.storage.spreadsheets import read_csv
from pair.methods.descriptions import DEFAULT_REFERENCE

FILES = ("verdict.json", "study.yaml", "curves.csv", "seeds.csv")
NAMES = pl.Schema({"arm": pl.String(), "benchmark": pl.String()})


def is_record(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)


def read_record(folder: Path, training_keys: Collection[str]) -> Outline:
    """`training_keys` are those of an arm that belong to the trainer."""
    verdict = read_document(folder / "verdict.json")
    curves = _curves(read_csv(folder / "curves.csv", NAMES))
    rates = dict(read_csv(folder / "seeds.csv", NAMES)["arm", "learning_rate"].rows())
    with reading(folder / "study.yaml", yaml.YAMLError, KeyError, TypeError):
        study = yaml.safe_load((folder / "study.yaml").read_text("utf-8"))
        arms = {name: _arm(study["arms"][name], rates[name], training_keys) for name in curves}
        settings: dict[str, Any] = _with_omitted(study) | {"arms": arms}
    ends = {name: curve[-1] for name, curve in curves.items()}
    if UNTRAINED in rates:
        ends[UNTRAINED] = next(iter(curves.values()))[0]

    def final_accuracy(benchmarks: list[str]) -> dict[str, Estimate]:
        if len(benchmarks) in (1, len(settings["benchmarks"])):
            column = AVERAGE if benchmarks[1:] else benchmarks[0]
            return {name: end.accuracy[column] for name, end in ends.items()}
        return {
            name: Estimate(fmean(end.accuracy[each].mean for each in benchmarks))
            for name, end in ends.items()
        }

    return Outline(
        name=study["study"],
        settings=settings,
        arms={name: verdict["arms"].get(name, "") for name in curves},
        unfinished=[name for name in study["arms"] if name not in curves],
        featured=study.get("contrast") or [DEFAULT_REFERENCE],
        benchmarks=settings["benchmarks"],
        curves=curves,
        final_accuracy=final_accuracy,
        model=study["model"]["name"],
        verdict=verdict.get("recommendation") or " ".join(verdict["sentences"]),
        code_notes=verdict["code_notes"],
        provenance=None,
    )


def _curves(table: pl.DataFrame) -> dict[str, list[Point]]:
    def point(rows: pl.DataFrame) -> Point:
        steps, tokens, flops, seconds = rows["steps", "generated_tokens", "flops", "seconds"].row(0)
        accuracy = {row["benchmark"]: Estimate.in_row(row, "accuracy") for row in rows.to_dicts()}
        return Point(steps, tokens, tokens, flops, seconds, accuracy, {}, {}, {}, {})

    return {
        rows["arm"][0]: list(map(point, rows.iter_slices(rows["benchmark"].n_unique())))
        for rows in table.partition_by("arm")
    }


def _arm(given: Mapping[str, Any], rate: float, training_keys: Collection[str]) -> dict[str, Any]:
    training = {key: value for key, value in given.items() if key in training_keys}
    own = {key: value for key, value in given.items() if key not in training}
    return own | {"learning_rate": rate, "training.settings": training}


def _with_omitted(study: Mapping[str, Any]) -> dict[str, Any]:
    """A study file leaves out what is empty, and the defaults of a set of problems."""
    data, plain = study["data"], asdict(ProblemSet(""))
    benchmarks = {name: plain | each for name, each in data["benchmarks"].items()}
    empty: dict[str, Any] = {
        "contrast": [],
        "contrasts": {},
        "search": {"learning_rates": []},
        "max_seeds": None,
    }
    settings = {key: value for key, value in study.items() if key not in ("study", "compute")}
    sets = {"train": plain | data["train"], "benchmarks": benchmarks}
    return {"benchmarks": list(benchmarks)} | empty | settings | {"data": data | sets}

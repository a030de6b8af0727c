"""Finds the benchmark problems that a training set holds."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from pair.core.problems import Problem

# Markdown's bold and bullets, a hyphen or a dash between words, and the delimiters of a formula.
ORNAMENT = re.compile(r"\*\*|(?<=[a-z]{2})-(?=[a-z]{2})|-{2,}|(?m:^ *- (?=[a-z]{2}))|\\[()!]")
NOT_MEANING = re.compile(r"[^\w+\-*/^=<>×÷≤≥≠±√|!().]|_|\.(?!\d)|(?<!\d)\.")
"""All but letters, digits, signs, operators, round brackets and decimal points."""
SHORT = 40
"""A text of up to this many letters and digits turns up inside others by chance."""


def find_overlap(training: Mapping[str, str], benchmark: Mapping[str, str]) -> dict[str, list[str]]:
    """For each benchmark problem, the training problems that hold it or that it holds, by id.

    Either may be wrapped in an instruction. Short prompts must be equal but for spacing and case.
    """
    ours, theirs = _normalised(training), _normalised(benchmark)
    pairs = {*_contained(theirs, ours), *((b, t) for t, b in _contained(ours, theirs))}
    short: dict[str, list[str]] = {}
    for name, text in training.items():
        if _is_short(ours[name]):
            short.setdefault(_unspaced(text), []).append(name)
    pairs |= {(b, t) for b, text in benchmark.items() for t in short.get(_unspaced(text), [])}
    found: dict[str, list[str]] = {name: [] for name in benchmark}
    for name, match in sorted(pairs):
        found[name].append(match)
    return {name: matches for name, matches in found.items() if matches}


def find_same_rows(
    training: Iterable[Problem], benchmark: Iterable[Problem]
) -> dict[str, list[str]]:
    """Likewise for an environment's tasks, which are alike only if their whole rows are."""

    def row(problem: Problem) -> str:
        # A table has a null where JSON leaves the key out.
        cells = {name: cell for name, cell in problem.columns.items() if cell is not None}
        return json.dumps(cells, sort_keys=True)

    ids: dict[str, list[str]] = {}
    for problem in training:
        ids.setdefault(row(problem), []).append(problem.id)
    return {each.id: found for each in benchmark if (found := ids.get(row(each)))}


def overlapping_ids(report: Mapping[str, Any]) -> set[str]:
    """The training problems that a stored `overlap.json` matches with any benchmark's."""
    matches = (each["matches"].values() for each in report["benchmarks"].values())
    return {name for benchmark in matches for ids in benchmark for name in ids}


def _normalised(prompts: Mapping[str, str]) -> dict[str, str]:
    return {
        name: NOT_MEANING.sub("", ORNAMENT.sub("", text.lower().replace("−", "-")))
        for name, text in prompts.items()
    }


def _is_short(text: str) -> bool:
    return sum(map(str.isalnum, text)) <= SHORT


def _unspaced(text: str) -> str:
    return "".join(text.lower().split())


def _contained(needles: dict[str, str], texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    # As bytes, since one Chinese character would widen a joined string and slow every search.
    parts = [text.encode() + b" " for text in texts.values()]
    names, joined, ends = list(texts), b"".join(parts), list(accumulate(map(len, parts)))
    for name, text in needles.items():
        if _is_short(text):
            continue
        needle, start = text.encode(), 0
        while (place := joined.find(needle, start)) >= 0:
            index = bisect_right(ends, place)
            yield name, names[index]
            start = ends[index]

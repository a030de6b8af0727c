"""The stored form of a tokenised problem set."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from pair.storage.tables import read_table, write_table
from pair.tasks.problem import Problem, Prompt

FILE_NAME = "problems.parquet"
SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "prompt": pl.String(),
        "gold": pl.String(),
        "kind": pl.String(),
        "features": pl.List(pl.Float64),
        "tokens": pl.List(pl.Int32),
    }
)


def save_prompts(folder: Path, prompts: Sequence[Prompt]) -> None:
    columns = {
        "id": [prompt.id for prompt in prompts],
        "prompt": [prompt.problem.prompt for prompt in prompts],
        "gold": [prompt.problem.gold for prompt in prompts],
        "kind": [prompt.problem.kind for prompt in prompts],
        "features": [[float(value) for value in prompt.problem.features] for prompt in prompts],
        "tokens": [list(prompt.tokens) for prompt in prompts],
    }
    write_table(folder / FILE_NAME, pl.DataFrame(columns, schema=SCHEMA))


def load_prompts(folder: Path) -> list[Prompt]:
    rows = read_table(folder / FILE_NAME).select(SCHEMA.names()).iter_rows()
    return [
        Prompt(Problem(name, text, gold, kind, tuple(features)), tuple(tokens))
        for name, text, gold, kind, features, tokens in rows
    ]

"""A reward for format raises the mean reward, and leaves accuracy where it was."""

import polars as pl
import pytest
from support import fake_study
from support.jobs import job_of

from pair.core.storage.documents import read_document
from pair.core.storage.tables import write_table

pytestmark = pytest.mark.usefixtures("empty_pdfs")


def test_the_report_gives_both(tmp_path, monkeypatch):
    def with_format_reward(path, table):
        if path.name == "grades.parquet":
            table = table.with_columns(pl.col("reward").clip(lower_bound=0.3))
        write_table(path, table)

    monkeypatch.setattr(fake_study, "write_table", with_format_reward)
    runs = {("grpo", 0): {"steps": [3, 4], "step_tokens": 200}}
    runs["pair", 0] = {"steps": [3, 7], "step_tokens": 110}
    fake_study.make_report(tmp_path, runs)

    # Five of the ten easy problems are solved.
    for file in ("summary.csv", "curves.csv"):
        row = pl.read_csv(tmp_path / file).filter(arm="grpo", benchmark="easy", steps=4)
        assert row["accuracy", "mean_reward"].row(0) == pytest.approx((0.5, 0.65))
    shown = pl.read_csv(tmp_path / "tables/equal-tokens.csv").filter(arm="grpo")
    assert shown["accuracy:average", "mean_reward"].row(0) == pytest.approx((0.375, 0.5625))
    assert "Mean reward against tokens" in (tmp_path / "index.html").read_text()


def test_the_search_chooses_by_mean_reward(tmp_path):
    trials = {0.1: ([1.0, 0.0], ["correct", "wrong"]), 0.2: ([0.9, 0.9], ["wrong", "wrong"])}
    inputs = {f"grade:{rate}:0": tmp_path / str(rate) for rate in trials}
    for folder, (rewards, statuses) in zip(inputs.values(), trials.values(), strict=True):
        folder.mkdir()
        grades = pl.DataFrame({"id": ["a", "b"], "reward": rewards, "status": statuses})
        write_table(folder / "grades.parquet", grades)
    settings = {"learning_rates": list(trials), "seeds": [0], "rule": "best"}
    job_of("tune", tmp_path, settings, inputs, title="pair").run()
    search = read_document(tmp_path / "search.json")
    assert search["learning_rate"] == 0.2
    assert [(t["accuracy"], t["mean_reward"]) for t in search["trials"]] == [(0.5, 0.5), (0, 0.9)]

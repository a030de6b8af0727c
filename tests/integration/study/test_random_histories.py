"""Whatever a user did on the way, the report is that of a fresh study with the final settings.

The real steps run in this process, in the order that the workflow's rules would give them.
"""

import copy
import json
import random
import shutil
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest

from pair.analysis.report.comparisons import summarise
from pair.analysis.report.tables import write_summary
from pair.backends.training.run import Run
from pair.study import cleaning
from pair.study.config.load import load_study
from pair.study.jobs.manifest import write_manifest
from pair.study.links import update_links
from pair.study.planning.plan import plan_as_it_stands
from pair.study.schedule import Schedule

METHOD = """
import helper
from pair.methods import GroupSettings, Method

class Own(Method):
    Settings = GroupSettings

    def step(self, sampler):
        groups = sampler.take(self.settings.prompts)
        sampler.sample(groups, helper.SIZE)
        return self.settings.make_loss().of_groups(groups, sampler.max_tokens)
"""
START = {
    "helper.py": "SIZE = 4",
    "arms": {"grpo": {}, "own": {"method": "own.py:Own"}},
    "seeds": [0],
    "data": {"train": {"limit": 8}, "benchmarks": {"test": {"source": "chains/test", "limit": 12}}},
    "training": {"budget_tokens": 700, "prompts": 2, "group_size": 4, "learning_rate": 1e-3},
    "evaluation": {"fractions": [1.0], "samples": 1},
    "audit": {"enabled": False},
    "compute": {"device": "cpu", "checkpoint_minutes": 1e-9},
}
EDITS = [
    ("helper.py", ["SIZE = 3", "SIZE = 5", "SIZE = 4  # As at first."]),
    ("arms.grpo", [{"group_size": 6}, {"method": "rloo"}, {"learning_rate": 3e-3}]),
    ("seeds", [[1]]),
    ("data.train", [{"limit": 5}]),
    ("training.budget_tokens", [1100]),
    ("evaluation.samples", [2]),
    ("evaluation.temperature", [0.5]),
]


class Killed(Exception):
    pass


def run(settings, forced=(), jobs=None):
    """One command. If `jobs` is given, it is killed after so many, in the middle of the next."""
    Path("own.py").write_text(METHOD)
    Path("helper.py").write_text(settings["helper.py"])
    study = load_study({key: value for key, value in settings.items() if key != "helper.py"})
    schedule = Schedule(study, str, forced_rules=forced)
    schedule.start(schedule.targets())
    while missing := [
        path for path in schedule.targets() if path.name == "manifest.json" and not path.exists()
    ]:
        job = schedule.job(missing[0].parent)
        job.log.touch()
        if jobs == 0:
            with suppress(Killed), patch.object(Run, "save", save_and_die):
                job.resolved().run()
            return study
        job.resolved().run()
        write_manifest(job, "test", 0)
        shutil.rmtree(job.folder / "resume", ignore_errors=True)
        jobs = jobs and jobs - 1
    update_links(schedule.plan.root, schedule.plan.links)
    return study


def save_and_die(training, save=Run.save):
    save(training)
    raise Killed


def figures():
    table = pl.read_csv("results/quickstart/report/summary.csv")
    return table.select("arm", "benchmark", "accuracy", "steps", "generated_tokens").rows()


def edit(settings, key, value):
    changed = copy.deepcopy(settings)
    section, _, name = key.rpartition(".") if key != "helper.py" else ("", "", key)
    (changed[section] if section else changed)[name] = value
    return changed


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    known = {}

    def figures_of(settings):
        if (key := json.dumps(settings)) not in known:
            with chdir(tmp_path_factory.mktemp("fresh")):
                run(settings)
                known[key] = figures()
        return known[key]

    # Drawing would be most of the time, and holds no figure that the table lacks.
    with patch("pair.analysis.report.page.write_report", write_tables):
        yield figures_of


def write_tables(folder, results, study_file):
    write_summary(folder / "summary.csv", summarise(results), results)
    return []


@pytest.mark.parametrize("seed", range(2))
def test_a_random_history_ends_in_the_report_of_a_fresh_study(seed, fresh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draws, history, seen = random.Random(seed), [START], set()
    run(START)
    for _ in range(3):
        for action in draws.choices(
            ["edit", "undo", "force", "rerun", "clean"], [4, 2, 2, 1, 1], k=3
        ):
            if action == "edit":
                key, values = draws.choice(EDITS)
                history.append(edit(history[-1], key, draws.choice(values)))
            elif action == "undo":
                history = history[:-1] or history
            forced = [draws.choice(["data", "train", "generate", "grade"])] * (action == "force")
            rerun = {"rerun": ["own"] * (action == "rerun")}
            study = run(history[-1] | rerun, forced, jobs=draws.choice([None, 0, 1, 2, 4]))
            for folder in cleaning.unused(plan_as_it_stands(study)) * (action == "clean"):
                cleaning.delete(folder)
        assert not plan_as_it_stands(run(history[-1])).due
        assert figures() == fresh(history[-1])
        seen.add(str(figures()))
    assert len(seen | {str(fresh(START))}) > 1, "no edit changed a figure, so nothing was tested"

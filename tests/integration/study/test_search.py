"""The learning-rate search: its rule, its jobs, and the arms that take another's rate.

Axes: K rates, S seeds, P problems.
"""

import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
import yaml
from scipy.special import expit
from support.jobs import job_of
from support.projects import checkout, snakemake

from pair.core.storage.documents import read_document
from pair.core.storage.tables import read_table, write_table
from pair.errors import UserError
from pair.study.config.arms import resolve_arms
from pair.study.config.load import load_study
from pair.study.forecast.text import describe
from pair.study.kinds import tune
from pair.study.planning.plan import plan_study

RATES = [1e-4, 2e-4, 4e-4, 8e-4]
SEARCH = "learning_rates: [1.0e-4, 2.0e-4], seeds: [7, 8]"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(text):
    return load_study({"audit": {"enabled": False}} | yaml.safe_load(f"{{{text}}}"))


def jobs(plan, kind):
    return [job for job in plan.jobs.values() if job.kind == kind]


def simulated_search(draws, seeds, has_cliff, problems=256):
    """Gives the trials' rewards, and each rate's true mean accuracy.

    Accuracy rises by a few points for each doubling of the rate, up to a peak. Around a cliff, the
    chance of collapse goes from a tenth to nine tenths in two doublings.
    """
    place_K, difficulty_P = np.arange(len(RATES)), draws.normal(0, 1.5, problems)
    skill_K = 1.5 - 0.05 * (place_K - draws.uniform(1, 4)) ** 2
    risk_K = has_cliff * expit(2.2 * (place_K - draws.uniform(1.5, 3.5)))
    shape = (len(RATES), seeds, 1)
    chance_KSP = expit(skill_K[:, None, None] + draws.normal(0, 0.1, shape) + difficulty_P)
    collapsed = draws.random(shape) < risk_K[:, None, None]
    chance_KSP *= np.where(collapsed, draws.uniform(0, 0.8, shape), 1)
    true_K = expit(skill_K[:, None] + difficulty_P).mean(axis=1) * (1 - 0.6 * risk_K)
    return draws.binomial(1, chance_KSP).astype(float), true_K


def points_lost(seeds, has_cliff, searches=1000):
    """By rule, the mean accuracy that its choice gives up against the truly best rate."""
    draws, lost = np.random.default_rng(0), Counter()
    for _ in range(searches):
        reward_KSP, true_K = simulated_search(draws, seeds, has_cliff)
        mean_K = reward_KSP.mean(axis=(1, 2))
        assert tune.choose(mean_K, reward_KSP, "best").index == mean_K.argmax()
        stable = tune.choose(mean_K, reward_KSP, "stable").index
        for rule, index in (("best", mean_K.argmax()), ("stable", stable)):
            lost[rule] += 100 * (true_K.max() - true_K[index]) / searches
    print(seeds, has_cliff, {rule: round(float(points), 2) for rule, points in lost.items()})
    return lost


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_the_stable_rule_gains_more_near_a_cliff_than_it_loses_with_none(seeds):
    cliff, smooth = points_lost(seeds, True), points_lost(seeds, False)
    assert cliff["stable"] < cliff["best"]
    assert cliff["best"] - cliff["stable"] > smooth["stable"] - smooth["best"]


def run_search(folder, solved, rule, extra_trials=0):
    """`solved` has, by rate and seed, how many of 400 problems a trial solves."""
    seeds, inputs = range(len(solved[0])), {}
    for rate, counts in zip(RATES, solved, strict=True):
        for seed, count in enumerate(counts):
            inputs[f"grade:{rate}:{seed}"] = trial = folder / f"{rate}-{seed}"
            trial.mkdir()
            grades = pl.DataFrame({"id": range(400)}).with_columns(
                reward=(pl.col("id") < count).cast(float), status=pl.lit("wrong")
            )
            write_table(trial / "grades.parquet", grades.sample(400, shuffle=True, seed=count))
    settings = {"learning_rates": RATES, "seeds": seeds, "rule": rule, "extra_trials": extra_trials}
    job_of("tune", folder, settings, inputs, title="duet").run()
    return read_document(folder / "search.json")


@pytest.mark.parametrize(
    ("solved", "rule", "chosen", "warnings"),
    [
        ([[200], [300], [280], [0]], "best", 2e-4, []),
        ([[200], [300], [300], [0]], "best", 2e-4, ["cannot tell from 0.0004"]),
        ([[200], [220], [240], [260]], "best", 8e-4, ["at the edge"]),
        # The best rate's seeds have a standard error of 10 problems.
        ([[200, 200], [295, 295], [290, 310], [0, 0]], "best", 4e-4, ["cannot tell from 0.0002"]),
        ([[200, 200], [295, 295], [290, 310], [0, 0]], "stable", 2e-4, ["cannot tell from 0.0004"]),
        ([[200, 200], [285, 285], [290, 310], [0, 0]], "stable", 4e-4, []),
        # The highest rate's trials survive where one at a lower rate did not.
        ([[200, 200], [280, 280], [300, 100], [320, 320]], "best", 8e-4, ["at the edge"]),
        ([[200, 200], [280, 280], [300, 100], [320, 320]], "stable", 2e-4, []),
        # A slow trial at a low rate has not collapsed.
        ([[20, 200], [120, 280], [300, 300], [0, 0]], "stable", 4e-4, []),
        ([[0], [0], [0], [0]], "stable", 1e-4, ["from 0.0002 or 0.0004 or 0.0008", "at the edge"]),
    ],
)
def test_the_choice_and_its_warnings(tmp_path, caplog, solved, rule, chosen, warnings):
    assert run_search(tmp_path, solved, rule)["learning_rate"] == chosen
    for message, warning in zip(caplog.messages, warnings, strict=True):
        assert message.startswith(f"duet takes the learning rate {chosen:g}") and warning in message


SPARE = tune.FIRST_SPARE_SEED


@pytest.mark.parametrize(
    ("solved", "extra_trials", "asked"),
    [
        ([[200, 200], [300, 300], [240, 240], [0, 0]], 6, []),
        ([[200, 200], [220, 220], [240, 240], [260, 260]], 6, [[1.6e-3, 0], [1.6e-3, 1]]),
        ([[300, 300], [220, 220], [200, 200], [180, 180]], 6, [[5e-5, 0], [5e-5, 1]]),
        ([[200, 200], [220, 220], [240, 240], [260, 260]], 1, []),
        ([[200, 200], [295, 295], [290, 310], [0, 0]], 6, [[2e-4, SPARE], [4e-4, SPARE]]),
        ([[200, 200]] * 4, 6, [[1.6e-3, 0], [1.6e-3, 1]]),
        # A collapse has ruled the top rate out, so there is nothing beyond it to try.
        ([[200, 200], [280, 280], [300, 100], [320, 320]], 6, []),
    ],
)
def test_a_round_asks_for_a_rate_beyond_an_edge_or_for_seeds_at_a_tie(
    tmp_path, caplog, solved, extra_trials, asked
):
    assert run_search(tmp_path, solved, "stable", extra_trials)["next_trials"] == asked
    assert not (asked and caplog.messages)


def test_rates_that_tie_are_first_given_the_same_seeds():
    tried = {1.0: [0], 2.0: [0], 4.0: [0, SPARE], 8.0: [0, SPARE]}
    choice = tune.Choice(index=1, best=2, tied=[2], collapsed_K=[0] * 4)
    assert tune.next_trials(choice, tried, [0], 9) == [(2.0, SPARE)]
    more = tune.next_trials(choice, tried | {2.0: [0, SPARE]}, [0], 9)
    assert more == [(2.0, SPARE + 1), (4.0, SPARE + 1)]


def test_a_released_search_shows_its_exact_ties(tmp_path):
    scores = zip(RATES, [0.75, 0.75, 0.74, 0.1], strict=True)
    trials = [{"learning_rate": rate, "accuracy": score} for rate, score in scores]
    stored = {"format_version": 1, "learning_rate": 1e-4, "trials": trials}
    (tmp_path / "search.json").write_text(json.dumps(stored))
    assert read_document(tmp_path / "search.json")["tied"] == [2e-4]


def test_another_rule_keeps_the_trials():
    plain, stable = (
        plan_study(study(f"arms: {{grpo: }}, search: {{{SEARCH}{more}}}"))
        for more in (", rule: best", "")
    )
    (search,), (other,) = jobs(plain, "tune"), jobs(stable, "tune")
    assert search.inputs == other.inputs and search.folder != other.folder


@pytest.mark.parametrize(("key", "whole"), [("budget_tokens", 80_000), ("budget_steps", 80)])
def test_a_trial_is_the_run_of_a_study_with_that_share_of_the_budget(key, whole):
    def training(budget):
        return f"arms: {{pair: }}, training: {{{key}: {budget}, lr_warmup_ratio: 0.1}}"

    searched = plan_study(study(f"{training(whole)}, search: {{{SEARCH}, budget_share: 0.25}}"))
    small = plan_study(study(f"{training(whole // 4)}, seeds: [7]"))
    trial, *_, run = jobs(searched, "train")
    (short,) = jobs(small, "train")
    assert trial.training == short.training
    assert trial.inputs == short.inputs
    assert getattr(run.training, key) == whole


def test_the_forecast_counts_short_trials_and_none_for_an_inherited_rate():
    described = study(
        "arms: {grpo: , dapo: , rloo: {learning_rate_from: grpo}}, "
        f"training: {{budget_tokens: 1000}}, search: {{{SEARCH}, budget_share: 0.25}}"
    )
    text = " ".join(describe(described, plan_study(described)).split())
    assert "8 of the train jobs are trials of the learning-rate search, each with 25%" in text
    assert "training 5,000 of which 2,000 in trials" in text


@pytest.mark.parametrize(("inherit", "searches"), [("true", 2), ("false", 7)])
def test_ablations_can_share_the_search_of_their_parent(inherit, searches):
    arms = "ablations: true, arms: {pair: , pair_uniform: {method: rloo}}"
    plan = plan_study(study(f"{arms}, search: {{{SEARCH}, ablations_inherit: {inherit}}}"))
    own, ablated = (
        plan.jobs[plan.links[plan.root / f"runs/{name}/seed-0"]].inputs["tune"]
        for name in ("pair", "pair_shuffled")
    )
    assert len(jobs(plan, "tune")) == searches
    assert (own == ablated) == (inherit == "true")


def test_an_ablation_of_a_grid_takes_the_rate_of_its_own_point():
    arms = "ablations: true, arms: {pair: {grid: {fraction: [0.3, 0.7]}}}"
    found = resolve_arms(study(f"{arms}, search: {{{SEARCH}, ablations_inherit: true}}"))
    parents = {arm.name: arm.learning_rate_from for arm in found}
    assert parents["pair_shuffled+fraction-0.7"] == "pair+fraction-0.7"


def test_a_rate_passes_down_a_line_of_arms_even_if_only_the_last_runs():
    arms = "arms: {rloo: {learning_rate_from: dapo}, dapo: {learning_rate_from: grpo}, grpo: "
    fixed = resolve_arms(study(arms + "{learning_rate: 0.3}}"))
    assert [arm.learning_rate for arm in fixed] == [0.3] * 3
    plan = plan_study(study(arms + f"}}, only: [rloo], search: {{{SEARCH}}}"))
    assert Counter(job.method for job in jobs(plan, "train")) == {"grpo": 4, "rloo": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grpo: {learning_rate_from: pair}", "grpo.learning_rate_from: there is no arm 'pair'"),
        ("grpo: {learning_rate_from: grpo}", "grpo.learning_rate_from makes a cycle"),
        (
            "dapo: {learning_rate_from: grpo}, grpo: {learning_rate_from: rloo}, "
            "rloo: {learning_rate_from: grpo}",
            "rloo.learning_rate_from makes a cycle",
        ),
        ("grpo: {learning_rate_from: [a]}", "grpo.learning_rate_from must be the name of an arm"),
        (
            "rloo: , grpo: {learning_rate_from: rloo, learning_rate: 0.1}",
            "grpo.learning_rate_from replaces learning_rate",
        ),
    ],
)
def test_a_bad_parent_is_refused(text, message):
    with pytest.raises(UserError, match=f"^arms.{re.escape(message)}[^\n]*$"):
        study(f"arms: {{{text}}}")


@pytest.mark.parametrize("text", ["budget_share: 0", "budget_share: 1.5", "rule: lowest"])
def test_a_bad_search_is_refused(text):
    with pytest.raises(UserError, match=f"^search.{text.partition(':')[0]} must be"):
        study(f"arms: {{grpo: }}, search: {{{text}}}")


WHOLE_STUDY = """
study: searched
arms:
  grpo: {}
  half: {method: grpo, group_size: 2, learning_rate_from: grpo}
contrasts:
  keeps: {arm: half, against: grpo, test: non_inferiority, margin_points: 2}
data:
  train: {source: chains/train, limit: 16}
  benchmarks: {test: {source: chains/test, limit: 4}}
training: {budget_steps: 4, prompts: 2, group_size: 4, lr_decay: linear}
search:
  learning_rates: [1.0e-9, 2.0e-9]
  problems: {source: chains/validation, limit: 4}
  seeds: [1000]
  budget_share: 0.5
  extra_trials: 0
evaluation: {fractions: [1.0], samples: 1}
audit: {enabled: false}
"""


def test_a_whole_study_trains_at_the_inherited_rate_and_says_so(tmp_path):
    (checkout(tmp_path) / "study.yaml").write_text(WHOLE_STUDY)
    output = snakemake(tmp_path, "--configfile", "study.yaml")
    root = tmp_path / "results/searched"

    def rates(run):
        return (read_table(run / "steps.parquet")["learning_rate"] * 1e9).to_list()

    # Rates this small change no response, so the two tie.
    (trial,) = root.glob("versions/train/*2e-09*")
    assert rates(trial) == pytest.approx([2, 1])
    assert rates(root / "runs/half/seed-0") == pytest.approx([1, 0.75, 0.5, 0.25])
    assert "grpo takes the learning rate 1e-09, which its trials cannot tell from 2e-09" in output
    page = " ".join((root / "report/index.html").read_text().split())
    for said in (
        "The search ended in a tie for grpo:",
        "The chosen learning rate of grpo is at the edge",
        "learning_rate: 1e-09 (from the search of grpo)",
        "on 50% of a run's budget",
        "Does half keep the accuracy of grpo, to within 2 points? Inconclusive.",
    ):
        assert said in page
    assert "Tuning was not equal" not in page
    table = pl.read_csv(root / "report/tables/search.csv")
    assert table["learning_rate", "tied"].rows() == [(1e-9, 2e-9), (1e-9, None)]

"""The first screen: it claims no more than the tests allow, and its next step can be run."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.fake_study import ending_at, fake_results

from pair.analysis.report.diagnostics import with_collapses
from pair.analysis.report.recommendation import Evidence, recommend
from pair.analysis.report.stages import stage_findings, stages_table
from pair.analysis.report.targets import target_table
from pair.analysis.report.verdict import verdict
from pair.core.settings import Training
from pair.study.config.files import read_study
from pair.study.config.schema import Contrast
from pair.study.kinds.report import study_file

NEARLY = [9, 4, 10]


def advise(folder, ends, seeds=range(6), **study):
    results = fake_results(folder, ending_at(ends, seeds), **study)
    return results, recommend(Evidence.of(results))


def next_study(results, advice):
    """As the command line would read it."""
    settings = results.settings | {"study": dict(results.study)}
    for key in ("unset", "file_stem", "wandb", "cluster"):
        del settings["study"][key]
    text = study_file(settings).replace("source: easy", "source: chains/test")
    file = Path(results.provenance.problems["the benchmark easy"], "study.yaml")
    file.write_text(text.replace("source: hard", "source: chains/test_long"))
    return read_study([file], advice.next_step.config)


def test_a_winner_comes_with_its_three_costs_and_no_next_step(tmp_path):
    _, advice = advise(tmp_path, {"grpo": 3, "dapo": 9, "pair": 3, "rloo": 2})
    assert advice.text.startswith("Use dapo: at equal tokens it ends 45.0 points above grpo (95%")
    # At step 3 it has solved 5 problems from 1, so the 3.5 of grpo take 1.875 of its 5 steps.
    assert "0.38× the tokens, 0.38× the FLOPs and 0.38× the seconds" in advice.text
    assert "PAIR (pair): 0.0 points above grpo" in advice.text
    assert "The best simple control, rloo, ends 52.5 points below dapo." in advice.text
    assert "6 seeds and 30 problems" in advice.text and advice.next_step is None


def test_a_simple_control_that_wins_is_called_one(tmp_path):
    _, advice = advise(tmp_path, {"grpo": 3, "pair": 8, "rloo": 9})
    assert advice.text.startswith("Use rloo (a simple control): ")
    assert "pair also improves on grpo, and no test puts rloo first" in advice.text


def test_equal_arms_show_no_difference_and_may_train_longer(tmp_path):
    results, advice = advise(tmp_path, {"grpo": 3, "pair": 3}, training=Training(budget_tokens=900))
    assert advice.text.startswith("Keep grpo: at equal tokens, no arm is shown to be better.")
    assert "no difference is shown" in advice.text and "No simple control ran" in advice.text
    assert next_study(results, advice).stages == (900, 1800)
    # Each run took five steps of two seconds.
    assert advice.text.endswith("That continues 12 runs, or about 2 minutes of training.")


def test_one_seed_recommends_nothing_however_large_the_gap(tmp_path):
    results, advice = advise(tmp_path, {"grpo": 1, "pair": 10}, [7])
    assert advice.text.startswith("Nothing can be recommended yet: a test takes 3 seeds, not 1.")
    assert next_study(results, advice).seeds == [7, 8, 9]
    assert advice.text.endswith("That is 4 runs, or about 40 seconds of training.")


def test_an_open_contrast_gets_more_seeds(tmp_path):
    contrasts = {"wins": Contrast("pair", "grpo")}
    results, advice = advise(tmp_path, {"grpo": 3, "pair": NEARLY}, range(3), contrasts=contrasts)
    study = next_study(results, advice)
    assert study.max_seeds > 3 and study.seeds == [0, 1, 2]
    assert f"at most {2 * (study.max_seeds - 3)} runs" in advice.text


def test_the_luckiest_of_several_arms_is_tested_on_new_seeds(tmp_path):
    ends, declared = (
        {"grpo": [4, 3, 4], "pair": [4, 3, 3], "dapo": [9, 5, 10]},
        {"wins": Contrast("pair", "grpo")},
    )
    results, advice = advise(tmp_path, ends, range(3), contrasts=declared)
    study = next_study(results, advice)
    assert (study.contrast, study.only, study.contrasts) == (["dapo", "grpo"], ["dapo", "grpo"], {})
    assert study.seeds == [3, 4, 5] and study.max_seeds > 3 and study.study != "quickstart"


def test_missing_runs_come_first_and_a_failed_arm_cannot_win(tmp_path):
    missing = [{"name": "pair", "seed": 6, "failed": True, "state": "its train job failed"}]
    _, advice = advise(tmp_path, {"grpo": 1, "pair": 9}, missing=missing)
    assert advice.text.startswith("Provisional, with 1 run missing. Nothing can be recommended")
    assert advice.next_step.config == [] and "5%" not in " ".join(advice.paragraphs[2:])


@pytest.mark.parametrize(("tokens", "opening"), [(100, "Use PAIR (pair)"), (200, "Keep grpo")])
def test_equal_accuracy_is_a_reason_to_change_only_if_it_costs_less(tmp_path, tokens, opening):
    runs = ending_at({"grpo": 5}, range(8)) | ending_at({"pair": 5}, range(8), tokens)
    keeps = {"keeps": Contrast("pair", "grpo", "non_inferiority", 2)}
    results = fake_results(tmp_path, runs, training=Training(budget_steps=5), contrasts=keeps)
    assert recommend(Evidence.of(results)).text.startswith(opening)


def test_an_interval_that_excludes_zero_is_not_called_chance(tmp_path):
    ends = {"grpo": 3, "pair": [8, 7, 10]} | {f"same_{n}": 3 for n in range(9)}
    _, advice = advise(tmp_path, ends, range(3))
    assert "not confirmed after correcting for the number of tests" in advice.text
    assert advice.text.startswith(
        "No winner is confirmed yet: at equal tokens, pair seems better than grpo."
    )
    assert advice.next_step is not None


def test_the_reference_is_kept_if_the_other_arm_only_seems_worse(tmp_path):
    ends = {"grpo": 10, "pair": [5, 6, 3]} | {f"same_{n}": 10 for n in range(9)}
    _, advice = advise(tmp_path, ends, range(3))
    assert advice.text.startswith("Keep grpo")


def test_collapsed_runs_are_counted(tmp_path):
    runs = ending_at({"grpo": 3, "pair": 9})
    runs["pair", 0] |= {"solved": [19, 0]}
    evidence = Evidence.of(results := fake_results(tmp_path, runs))
    assert "1 of the 6 runs of pair collapsed." in recommend(evidence).text
    rows = with_collapses(target_table(results), results, evidence.flags).rows
    assert {row.name: row.tags for row in rows} == {"grpo": [], "pair": ["1 of 6 collapsed"]}


def test_a_lead_that_fades_is_seen_and_not_recommended(tmp_path):
    def stage(budget, end):
        (folder := tmp_path / str(budget)).mkdir()
        return advise(folder, {"grpo": 3, "pair": end}, training=Training(budget_tokens=budget))[0]

    results = replace(stage(2000, 3), earlier_stages=[stage(1000, 9)])
    evidence = Evidence.of(results)
    text = recommend(evidence).text
    assert text.startswith("Keep grpo") and "the lead of pair is +45.0 and +0.0 points" in text
    assert next(stage_findings(results, evidence.stages)).startswith("At 1,000 tokens, the best")
    (row,) = stages_table(results, evidence.stages).rows
    assert [each.mean for each in row.cells] == pytest.approx([0.45, 0])


def test_seeds_that_a_contrast_added_decide_no_other_test(tmp_path):
    results, advice = advise(tmp_path, {"grpo": 3, "pair": NEARLY * 4}, range(12))
    assert advice.text.startswith("Use PAIR")
    study, settings = results.study | {"seeds": [0, 1, 2]}, {"seeds": list(range(12))}
    last = replace(results, study=study, settings=settings)
    first = replace(last, study=study | {"training": study["training"] | {"budget_tokens": 1}})
    evidence = Evidence.of(replace(last, earlier_stages=[first]))
    text = recommend(evidence).text
    assert text.startswith("Keep") and "Stage by stage on the first 3 seeds" in text
    assert ") on the first 3 seeds, so no difference is shown" in text
    assert [each["pair"].seeds for each in evidence.stages.values()] == [3, 3]
    assert "pair is shown" not in " ".join(stage_findings(results, evidence.stages))
    contrast = vars(Contrast("pair", "grpo"))
    declared = replace(last, study=study | {"contrasts": {"lead": contrast}})
    assert "with grpo on the first 3 seeds" in verdict(declared, evidence.differences).further[0]


def test_a_confirmed_saving_is_a_reason_to_change(tmp_path):
    runs = ending_at({"grpo": 5}, range(8)) | ending_at({"pair": 5}, range(8), tokens=50)
    saves = {"saves": Contrast("pair", "grpo", "saving", margin_points=10)}
    text = recommend(Evidence.of(fake_results(tmp_path, runs, contrasts=saves))).text
    assert text.startswith(
        "Use PAIR (pair): it is confirmed to reach the accuracy of grpo, to with"
    )


def test_a_lead_on_which_the_seeds_agree_needs_more_problems(tmp_path):
    results, _ = advise(tmp_path, {"grpo": [3] * 6, "pair": [5] * 6})
    results.study["data"]["benchmarks"]["easy"]["limit"] = 10
    study = next_study(results, recommend(Evidence.of(results)))
    assert study.data.benchmarks["easy"].limit == 40

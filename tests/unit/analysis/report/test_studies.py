"""Making a study again from its report, and comparing studies."""

from dataclasses import asdict, replace
from pathlib import Path

import pytest
from support import ROOT
from support.fake_study import fake_results, make_report
from support.samples import samples

from pair.analysis.report.recorded import read_record
from pair.analysis.report.setting import settings_line
from pair.analysis.report.studies import differences_in_words, outline, settings_table
from pair.core.settings import Training
from pair.errors import UserError
from pair.study.comparing import compare_studies
from pair.study.config.arms import ARM_TRAINING, resolve_arms
from pair.study.config.files import read_study
from pair.study.kinds.report import study_file
from pair.study.planning.plan import plan_partial_report

RUN = {"steps": [1, 2], "step_tokens": 10}
OWN_ARMS = (
    "arms={mine: {method: 'docs/examples/retry.py:Retry', prompts: 3}, "
    "rloo: {grid: {group_size: [2, 16]}, kl_weight: 0.1, learning_rate: 0.0001}}"
)
DECLARED = [
    "ablations=true",
    "arms={grpo: {learning_rate: 0.1}, rloo: {learning_rate_from: grpo}}",
    "search={learning_rates: [0.1, 0.2], rule: stable, budget_share: 0.5, ablations_inherit: true}",
    "contrasts={keeps: {arm: pair, against: grpo, test: non_inferiority, margin_points: 2}}",
]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, []) for name in ("reference", "smollm2", "trial", "qwen3-first")),
        ("smoke", [OWN_ARMS, "training={budget_steps: 3}"]),
        ("smoke", DECLARED),
    ],
)
def test_the_reports_study_file_gives_the_same_study(tmp_path, monkeypatch, name, overrides):
    for folder in ("config", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    study = read_study([Path(f"config/{name}.yaml")], overrides)
    plan = plan_partial_report(study)
    (folder,) = plan.links.values()
    Path("study.yaml").write_text(study_file(plan.jobs[folder].stored_settings))
    again = read_study([Path("study.yaml")], [])

    def meaning(study):
        arms = [replace(arm, entry="", given=frozenset()) for arm in resolve_arms(study)]
        unread = {"arms": 0, "ablations": 0, "cluster": 0, "max_disk_gb": 0, "extendable": 0}
        return arms, asdict(study) | unread | {"unset": 0, "file_stem": 0}

    assert meaning(again) == meaning(study)


def test_a_setting_that_was_switched_off_is_listed(tmp_path):
    arm = fake_results(tmp_path, {("grpo", 0): RUN}).arms["grpo"]
    assert "max_drift: null" in settings_line(replace(arm, changes={"max_drift": None}))


def two_studies(folder, runs, **options):
    for name in "ab":
        (folder / name).mkdir()
    return {
        "a": outline(fake_results(folder / "a", {("grpo", 0): RUN})),
        "b": outline(fake_results(folder / "b", runs, **options)),
    }


def test_equal_studies_are_said_to_be_equal(tmp_path):
    assert list(differences_in_words(two_studies(tmp_path, {("grpo", 0): RUN}, study="b"))) == [
        "The settings are the same, for the arms that the studies share.",
        "The same version of PAIR's code trained all the runs.",
    ]


def test_a_comparison_says_where_settings_code_and_machines_differ(tmp_path):
    runs = {(arm, 0): RUN | {"version": "v2", "threads": 2} for arm in ("grpo", "pair")}
    studies = two_studies(tmp_path, runs, training=Training(kl_weight=0.1))
    assert [(row.name, row.cells) for row in settings_table(studies).rows] == [
        ("training.kl_weight", ["0.0", "0.1"])
    ]
    text = " ".join(differences_in_words(studies))
    assert "b has arms that not all the studies have: pair." in text
    assert "a used v1; b used v2. The runs used different versions of pair/loss.py." in text
    assert "The machines differ." in text


@pytest.mark.parametrize(
    ("names", "cause"), [(["a"], "name a second study"), (["a", "b"], "a is not a study with")]
)
def test_what_cannot_be_compared_is_refused(tmp_path, monkeypatch, names, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause):
        compare_studies(names, None)


def test_a_study_of_the_first_release_compares_by_what_it_meant(tmp_path):
    reports = [str(next(samples(n).glob("results/sample/versions/report/*"))) for n in (1, 2)]
    text = " ".join(compare_studies(reports, tmp_path / "both.html"))
    assert "The problems, or their prompts, differ" not in text
    assert text.startswith("The settings are the same")


def test_an_unfinished_arm_is_not_said_to_be_absent(tmp_path):
    waiting = [{"name": "pair", "seed": 0, "failed": False, "state": "not finished"}]
    studies = two_studies(tmp_path, {("grpo", 0): RUN}, missing=waiting)
    (tmp_path / "c").mkdir()
    studies["a"] = outline(fake_results(tmp_path / "c", {("grpo", 0): RUN, ("pair", 0): RUN}))
    text = " ".join(differences_in_words(studies))
    assert "b has no finished run of pair yet." in text and "has arms that" not in text


def test_a_record_compares_as_its_study_would(tmp_path, empty_pdfs):
    runs = {(arm, 0): RUN for arm in ("grpo", "pair")}
    for name in ("live", "recorded"):
        (tmp_path / name).mkdir()
    live = outline(fake_results(tmp_path / "live", runs))
    changed = Training(kl_weight=0.1)
    record = read_record(make_report(tmp_path / "recorded", runs, training=changed), ARM_TRAINING)
    assert [row.name for row in settings_table({"a": live, "b": record}).rows] == [
        "training.kl_weight"
    ]
    for shared in (["easy"], ["easy", "hard"]):
        assert record.final_accuracy(shared) == live.final_accuracy(shared)


def test_the_shipped_records_can_be_compared(tmp_path):
    folders = [str(ROOT / "results/trial/recorded"), str(ROOT / "tests/formats/record-2")]
    text = " ".join(compare_studies(folders, tmp_path / "both.html"))
    assert "The settings differ in" in text and "A record keeps no hashes" in text

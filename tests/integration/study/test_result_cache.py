"""What is due and what is outdated after a change, by the planner alone."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from support.plans import ONE_RUN, SOURCE, due, edited, finish, outdated, plan, run_of, said, study

from pair.core.storage.lines import encode_lines
from pair.errors import UserError
from pair.study import cleaning, input_files
from pair.study.jobs import lease
from pair.study.jobs.job import Job
from pair.study.jobs.manifest import write_manifest
from pair.study.jobs.source import PACKAGE, Source
from pair.study.links import links_on_disk, update_links
from pair.study.local import stage
from pair.study.planning.plan import plan_study
from pair.study.planning.status import notices, require_whole_inputs, statuses
from pair.study.planning.stored import StoredJob
from pair.study.schedule import Schedule

BOTH_RUNS = {"heads": 1, "train": 2, "generate": 2, "grade": 2, "report": 1}
HUB_DATA = "data: {train: {source: gsm8k}, benchmarks: {a: {source: amc23}"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("", {}),
        ("compute: {threads: 8, device: cpu, cache_tokens: 9}", {}),
        ("arms: {pair: {}, grpo: {method: grpo, learning_rate: 1e-4}}", {}),
        ("arms: {pair: , renamed: {method: grpo}}", {"report": 1}),
        ("arms: {grpo: , pair: }", {"report": 1}),
        ("arms: {pair: , grpo: , twin: {method: grpo}}", {"report": 1}),
        ("cluster: {hours: {train: 9}, memory_gb: {report: 1}, gpu_model: h100}", {}),
        ("contrast: [pair, grpo]", {"report": 1}),
        ("arms: {pair: }", {"report": 1}),
        ("arms: {pair: , grpo: , rloo: }", ONE_RUN),
        ("arms: {pair: , grpo: {group_size: 4}}", ONE_RUN),
        ("arms: {pair: , grpo: {clip_low: null}}", ONE_RUN),
        ("arms: {pair: {learning_rate: 0.5}, grpo: }", ONE_RUN),
        ("arms: {pair: {prefix_tokens: 3}, grpo: }", ONE_RUN | {"heads": 1}),
        ("heads: {budget_share: 0}", ONE_RUN),
        ("seeds: [0, 1]", {"heads": 1, "train": 2, "generate": 3, "grade": 3, "report": 1}),
        ("evaluation: {samples: 9}", {"generate": 3, "grade": 3, "report": 1}),
        ("evaluation: {matched_steps: 9}", {"train": 2, "generate": 2, "grade": 2, "report": 1}),
        ("evaluation: {grading: {answer_prefix: 'A:'}}", {"grade": 3, "report": 1}),
        ("data: {train: {limit: 9}}", BOTH_RUNS | {"data": 1}),
        ("rerun: grpo", ONE_RUN),
        ("rerun: [outdated, damaged]", {}),
        (
            "search: {learning_rates: [1e-4, 2e-4]}",
            {"data": 1, "heads": 2, "tune": 2, "report": 1}
            | dict.fromkeys(["train", "generate", "grade"], 10),
        ),
    ],
)
def test_a_setting_makes_due_only_what_reads_it_and_undoing_it_nothing(change, expected):
    first = finish(plan())
    assert due(plan(change)) == expected
    finish(plan(change))
    assert not plan().due
    assert "rerun" in change or plan().links == first.links


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("{draws: 9}", {}),
        ("{extended: true}", {"replay": 1}),
        ("{arms: {more: {method: pair, monitor: none}}}", {"replay": 1}),
        ("{prompts: 9}", {"freeze": 1, "replay": 4}),
        ("{arms: {hora: }}", {"replay": 1}),
        ("{arms: {more: {method: pair, grid: {floor: [0.2, 0.3]}}}}", {"replay": 1}),
        ("{run: grpo, checkpoints: [0.5, 1.0]}", {"freeze": 2, "replay": 8}),
    ],
)
def test_an_audit_replays_only_the_methods_that_changed(change, expected):
    finish(plan("audit: {}"))
    assert due(plan(f"audit: {change}")) == expected | {"audit": 1, "report": 1}


def test_a_method_is_replayed_again_if_an_arm_with_its_defaults_joins_it():
    tuned = "tuned: {method: hora, fraction: 0.75}"
    finish(plan(f"audit: {{arms: {{{tuned}}}}}"))
    both = plan(f"audit: {{arms: {{{tuned}, hora: }}}}")
    assert due(both) == {"replay": 1, "audit": 1, "report": 1}


def test_an_empty_mapping_counts_as_a_setting_and_an_empty_section_does_not():
    planned = plan()
    job = planned.jobs[run_of(planned)]
    empty = replace(job, method="own.py:Own", method_settings={})
    assert replace(empty, method_settings={"weights": {}}).cache_key != empty.cache_key
    assert not any(key.startswith("method_settings") for key in empty.cache_key)


def test_a_setting_that_a_stored_job_lacks_takes_its_default():
    path = run_of(finish(plan())) / "job.json"
    stored = json.loads(path.read_text())
    del stored["settings"]["training"]["weight_decay"]
    del stored["settings"]["method_settings"]["clip_low"]
    path.write_text(json.dumps(stored))
    assert not plan().due
    assert due(plan("arms: {pair: , grpo: {weight_decay: 0.1}}")) == ONE_RUN


@pytest.mark.parametrize("setting", [{"future_clip": 2}, {"lr_decay": "wsd"}])
def test_a_run_with_settings_of_other_code_serves_nobody_and_is_not_cleaned_away(setting):
    run = run_of(finish(plan()))
    stored = json.loads((run / "job.json").read_text())
    stored["settings"]["training"] |= setting
    (run / "job.json").write_text(json.dumps(stored))
    assert due(plan()) == ONE_RUN
    assert f"other code (training.{next(iter(setting))}" in plan().planned[run_of(plan())].due
    assert run not in cleaning.unused(finish(plan()))


@pytest.mark.parametrize(("rate", "retrained"), [(1e-4, 0), (2e-4, 2)])
@pytest.mark.parametrize("change", ["extra_trials: 0", "extra_trials: 9", "rule: best"])
def test_a_changed_search_retrains_only_if_it_chooses_another_rate(change, rate, retrained):
    searched = "search: {learning_rates: [1e-4, 2e-4], CHANGE}"
    finish(plan(searched.replace("CHANGE", "")))
    changed = plan(searched.replace("CHANGE", change))
    assert changed.waits_before(run_of(changed))
    finish(changed, only=["tune"], rate=rate)
    assert due(changed.remade())["train"] == retrained


def test_every_arm_without_a_rate_gets_the_same_trials():
    planned = plan(
        "{arms: {pair: , grpo: , fixed: {method: rloo, learning_rate: 0.1}},"
        " search: {learning_rates: [2e-4, 1e-4], seeds: [7, 8]}}"
    )
    trials = Counter(
        (job.training.learning_rate, job.seed, "tune" in job.inputs)
        for job in planned.jobs.values()
        if job.kind == "train"
    )
    searched = {(rate, seed, False): 2 for rate in (1e-4, 2e-4) for seed in (7, 8)}
    assert trials == searched | {(None, 0, True): 2, (0.1, 0, False): 1}


def test_each_due_job_says_why():
    assert {state.due for state in plan().planned.values()} == {"it is new"}
    finish(plan())
    changed = plan("{training: {kl_weight: 0.1}, arms: {grpo: {clip_high: 0.3}}}")
    reason = "the arm's clip_high, training.kl_weight changed"
    assert changed.planned[run_of(changed)].due == reason
    graded = changed.planned[run_of(changed, top="evaluations")]
    assert graded.due == f"train grpo, seed 0 is due: {reason}"


EVERYONE = {"untrained seed-0", "pair seed-0", "grpo seed-0"}


@pytest.mark.parametrize(
    ("file", "kind", "expected"),
    [
        ("methods/grpo.py", "chain", {"grpo seed-0"}),
        ("estimator/design.py", "chain", {"pair seed-0"}),
        ("backends/training/loss.py", "chain", {"pair seed-0", "grpo seed-0"}),
        ("backends/engines/transformers/engine.py", "chain", EVERYONE),
        ("backends/engines/vllm/engine.py", "chain", set()),
        ("tasks/chains/problems.py", "chain", EVERYONE),
        ("tasks/code/runner.py", "code", EVERYONE),
        ("tasks/code/judge.py", "code", EVERYONE),
        ("tasks/code/runner.py", "math", set()),
        ("tasks/maths/equivalence.py", "math", EVERYONE),
        ("tasks/loading/files.py", "chain", set()),
        ("methods/registry.py", "chain", set()),
        ("study/planning/plan.py", "chain", set()),
        ("core/settings.py", "chain", EVERYONE),
        ("analysis/report/page.py", "chain", set()),
    ],
)
def test_an_edit_to_our_code_outdates_what_used_it_and_trains_nothing(file, kind, expected):
    finish(plan(), kind=kind)
    after = plan(source=edited(file))
    assert outdated(after) == expected
    assert due(after).keys() <= {"report"}
    notes = after.jobs[after.links[after.root / "report"]].code_notes
    for told in (said(after), " ".join(notes)):
        assert (file in told and "rerun=outdated" in told) == bool(expected)
    assert not cleaning.unused(after)


def test_a_loader_outdates_the_results_of_the_files_that_it_read():
    Path("own.csv").touch()
    text = "data: {benchmarks: {own: {source: own.csv}}}"
    finish(plan(text))
    source = edited("tasks/loading/files.py")
    assert outdated(plan(text, source)) == EVERYONE

    finish(plan(text + "\nrerun: outdated", source), only=["data"])
    assert not outdated(plan(text, source))
    assert due(plan(text, source)).keys() <= {"report"}, "the same problems came out"


@pytest.mark.parametrize("file", ["tasks/loading/files.py", "backends/training/loss.py"])
def test_a_comment_in_our_code_changes_nothing(file):
    finish(plan())
    after = plan(source=edited(file, '\n# A remark.\n"""Another."""\n'))
    assert not after.due and not said(after)


def test_an_edit_to_the_report_makes_it_due():
    finish(plan())
    assert due(plan(source=edited("analysis/templates/style.css"))) == {"report": 1}


def test_one_command_redoes_what_is_outdated_and_the_earlier_results_stay():
    first, source = finish(plan()), edited("backends/training/loss.py")
    redo = plan("rerun: outdated", source)
    assert due(redo)["train"] == 2
    assert run_of(redo, "untrained", "responses") not in redo.due
    finish(redo)
    assert not plan("rerun: outdated", source).due
    assert not said(plan(source=source))
    assert run_of(plan()) == run_of(first), "with the edit undone, its results are current again"


def test_jobs_that_have_not_begun_are_not_counted_as_outdated_results():
    first = finish(plan(), only=["model", "data", "heads", "train"])
    stage(first, [first.jobs[folder] for folder in first.due])
    notice = " ".join(notices(plan(source=edited("methods/grpo.py")), str))
    assert "1 results are outdated (1 train)" in notice


def test_a_job_that_finishes_while_the_study_is_read_is_not_damaged():
    planned = finish(plan(), only=["model", "data"])
    job = planned.jobs[run_of(planned, "grpo")]
    stage(planned, [job])
    stored = StoredJob(job, manifest=None)
    write_manifest(job, "test", 0)
    assert stored.damage is None


@pytest.mark.parametrize("file", ["retry.py", "helper.py"])
def test_a_users_code_counts_by_its_syntax_tree_and_is_pinned_in_its_jobs(file):
    example = (PACKAGE.parent / "docs/examples/retry.py").read_text()
    texts = {"retry.py": example + "import helper\n", "helper.py": "LIMIT = 1\n"}
    for name, text in texts.items():
        Path(name).write_text(text)
    own = "arms: {grpo: , own: {method: 'retry.py:Retry'}}"
    first = finish(plan(own))
    assert first.jobs[run_of(first, "own")].user_code == texts
    Path(file).write_text(f'# A remark.\n"""A docstring."""\n{texts[file]}')
    assert not plan(own).due
    Path(file).write_text(texts[file] + "LIMIT = 2\n")
    assert due(plan(own)) == ONE_RUN


def test_text_problems_are_embedded_once_and_only_for_an_arm_that_asks():
    Path("own.jsonl").touch()
    data = "data: {train: {source: own.jsonl}, benchmarks: {a: {source: chains/test}}}\n"
    assert "embed" not in due(plan("arms: {vip: }"))
    assert "embed" not in due(plan(data))
    assert due(plan(data + "arms: {vip: {grid: {fraction: [0.5, 1]}}}"))["embed"] == 1


def test_a_deleted_run_takes_its_evaluation_and_the_report_with_it():
    shutil.rmtree(run_of(finish(plan())))
    assert due(plan()) == ONE_RUN
    finish(plan(), only=["train"])
    assert due(plan()) == {"generate": 1, "grade": 1, "report": 1}


def test_links_never_go_back_to_an_evaluation_of_earlier_weights():
    finish(plan())
    repeated = finish(plan("{rerun: grpo, evaluation: {samples: 3}}"))
    plain = plan()
    assert run_of(plain) == run_of(repeated)
    assert due(plain) == {"generate": 1, "grade": 1, "report": 1}


def test_an_interrupted_repeat_is_carried_on_by_the_plain_command():
    finish(plan())
    repeated = plan("rerun: grpo")
    stage(repeated, [repeated.jobs[run_of(repeated)]])
    assert plan().due == repeated.due == plan("rerun: grpo").due


def test_only_runs_a_subset_and_keeps_every_finished_run_in_the_report():
    run = plan().root / "runs/pair/seed-0"
    assert run not in plan("only: grpo").links
    whole = finish(plan())
    assert plan("only: grpo").links == whole.links
    grown = plan("{only: grpo, seeds: [0, 1]}")
    assert run in grown.links
    assert run.with_name("seed-1") not in grown.links
    reported = grown.jobs[grown.links[grown.root / "report"]].inputs
    assert {"train:pair:0", "train:grpo:0", "train:grpo:1"} <= reported.keys()


def test_finished_runs_that_leave_the_report_are_named():
    finish(plan("seeds: [0, 1]"))
    assert "2 finished runs are not in the report" in said(plan())
    assert "grpo, seed 1; pair, seed 1" in said(plan())
    assert not said(plan("{seeds: [0, 1], arms: {pair: , renamed: {method: grpo}}}"))


def test_imports_are_followed_in_every_form(tmp_path):
    files = {
        "root": "from . import sibling\nimport pair.m.dotted\nRUN = 'pair.m.worker:f', 'script.py'",
        "sibling": "def late():\n    from pair.m.indirect import name",
        **dict.fromkeys(["dotted", "worker", "script", "indirect", "unused"], ""),
    }
    (tmp_path / "m").mkdir()
    for name, text in files.items():
        (tmp_path / "m" / f"{name}.py").write_text(text)
    reached = Source(tmp_path).reached(["pair.m.root"], lambda *_: True)
    assert {Path(file).stem for file in reached} == files.keys() - {"unused"}


@pytest.mark.parametrize(
    ("file", "text", "kind"),
    [
        (
            "own.jsonl",
            "data: {train: {source: own.jsonl}, benchmarks: {a: {source: amc23}}}",
            "data",
        ),
        ("saved/a.arrow", "data: {benchmarks: {a: {source: math500, path: saved}}}", "data"),
        ("saved/config.json", "model: {name: saved}", "model"),
    ],
)
def test_a_local_file_counts_by_its_content(file, text, kind):
    Path("saved").mkdir()
    Path(file).write_text('{"model_type": "qwen3", "vocab_size": 1}')
    finish(plan(text))
    os.utime(file, (1, 1))
    assert not plan(text).due
    Path(file).write_text('{"model_type": "qwen3", "vocab_size": 2}')
    os.utime(file, (1, 1))
    changed = plan(text)
    assert due(changed)[kind] and due(changed)["generate"] and not changed.is_provisional
    assert f"the file {Path(file).name} changed" in {each.due for each in changed.planned.values()}


def test_a_large_file_is_read_once(tmp_path, monkeypatch):
    large, store = tmp_path / "large", tmp_path / "store.json"
    large.write_bytes(bytes(input_files.LARGE_FILE_BYTES))
    first = input_files.FileDigests(store)
    expected = first.of(large)
    first.save()
    monkeypatch.setattr(input_files, "file_digest", lambda path: "read again")
    assert input_files.FileDigests(store).of(large) == expected
    large.write_bytes(bytes(input_files.LARGE_FILE_BYTES + 1))
    assert input_files.FileDigests(store).of(large) == "read again"


def test_stray_and_empty_bookkeeping_files_are_ignored():
    planned = finish(plan())
    (planned.root / "versions/digests.json").touch()
    (run_of(planned) / "lease").mkdir()
    (run_of(planned) / "job.json").write_text("")
    for folder in (run_of(planned) / "lease", run_of(planned), run_of(planned).parent):
        (folder / ".DS_Store").touch()
    assert not plan().due and not said(plan())
    with lease.holding(run_of(planned)):
        assert lease.is_held(run_of(planned))


def test_planning_writes_nothing(tmp_path):
    assert plan().due
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("held_out", "retrained"), [([], 0), (["a"], 2)])
def test_a_new_benchmark_retrains_only_if_it_holds_a_training_problem(held_out, retrained):
    finish(plan(HUB_DATA + "}}"), kind="math")
    grown = HUB_DATA + ", b: {source: aime24}}}"
    assert due(plan(grown)) == {"data": 2, "overlap": 1, "generate": 3, "grade": 3, "report": 1}
    assert "kept if both come out as before" in said(plan(grown))
    finish(plan(grown), only=["data", "overlap"], kind="math", held_out=held_out)
    assert due(plan(grown))["train"] == retrained
    assert not plan(grown).is_provisional


@pytest.mark.parametrize(("held_out", "retrained"), [([], 0), (["a"], 2)])
def test_keeping_overlap_retrains_only_if_some_was_dropped(held_out, retrained):
    finish(plan(HUB_DATA + "}}"), held_out=held_out)
    kept = HUB_DATA + "}, drop_overlap: false}"
    assert due(plan(kept))["train"] == retrained
    finish(plan(kept), only=["data"])
    assert due(plan(kept))["train"] == retrained


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("cut")])
@pytest.mark.parametrize(
    ("top", "file", "redone"),
    [
        ("runs", "model/weights.txt", ONE_RUN),
        ("evaluations", "table.txt", {"grade": 1, "report": 1}),
    ],
)
def test_a_damaged_result_is_named_with_the_command_that_mends_it(harm, top, file, redone):
    harm(run_of(finish(plan()), top=top) / file)
    named = f"results/quickstart/{top}/grpo/seed-0/{file} is .* COMMAND rerun=damaged"
    assert not plan().due
    assert named.partition(" is ")[0] in said(plan())
    reading = plan("evaluation: {samples: 9}" if top == "runs" else "contrast: [pair, grpo]")
    with pytest.raises(UserError, match=named):
        require_whole_inputs(reading, lambda word: f"COMMAND {word}")
    word = said(plan()).rpartition("=")[2]
    assert due(plan(f"rerun: {word}")) == redone
    assert due(plan("{rerun: damaged, evaluation: {samples: 9}}"))["train"] == redone.get(
        "train", 0
    )
    finish(plan(f"rerun: {word}"))
    assert not said(plan())


def test_deleted_weights_stop_no_report_and_are_not_trained_again_with_other_damage():
    planned = finish(plan())
    shutil.rmtree(run_of(planned) / "model")
    require_whole_inputs(plan("arms: {pair: , grpo: , rloo: }"), str)
    (run_of(planned, top="evaluations") / "table.txt").unlink()
    assert due(plan("rerun: damaged")) == {"grade": 1, "report": 1}

    reusing = "{study: mine, arms: {grpo: }, reuse: [.]}"
    assert finish(plan(reusing)).jobs[run_of(plan(reusing))].reused_from
    assert not plan(reusing).due


def test_an_interrupted_forced_run_of_everything_is_carried_on():
    finish(plan())
    forced = plan_study(study(), forces=lambda planned: planned.jobs)
    stage(forced, forced.jobs.values())
    finish(forced, only=["model", "data"])
    assert due(plan())["train"] == 2


def test_a_renamed_problem_file_retrains_nothing():
    text = "data: {train: {source: NAME}, benchmarks: {a: {source: chains/test}}}"
    Path("a.jsonl").write_text("one")
    finish(plan(text.replace("NAME", "a.jsonl")))
    Path("a.jsonl").rename("b.jsonl")
    assert due(plan(text.replace("NAME", "b.jsonl"))) == {"report": 1}


def test_a_link_that_goes_back_makes_the_files_new_for_a_users_rule():
    table = run_of(finish(plan())) / "table.txt"
    finish(plan("arms: {grpo: {group_size: 2}}"))
    os.utime(table, (1, 1))
    finish(plan())
    assert table.stat().st_mtime > 1


def test_a_damaged_checkpoint_is_named_before_its_job_starts():
    planned = finish(plan(), only=["model", "data"])
    stage(planned, [planned.jobs[run_of(planned)]])
    (checkpoint := run_of(planned) / "resume/step-3").mkdir(parents=True)
    (checkpoint / "rank-000.safetensors").write_text("cut")
    (run_of(planned) / "log.txt").touch()
    with pytest.raises(UserError, match=r"rank-000\.safetensors is damaged.*rerun=damaged"):
        require_whole_inputs(plan(), str)
    assert run_of(plan("rerun: damaged")) != run_of(planned)


def test_an_interrupted_job_goes_on_with_its_own_code_unless_it_failed():
    first, source = finish(plan(), only=["model", "data"]), edited("backends/training/loss.py")
    run = run_of(first)
    stage(first, [first.jobs[run]])
    (run / "resume").mkdir()
    (run / "resume/part").touch()
    later = plan("compute: {threads: 3}", source)
    stage(later, [later.jobs[run]])
    assert (run / "code").resolve().name == SOURCE.version
    assert Job.read(run).compute.threads == 3
    assert later.planned[run].outdated_by == ["pair/backends/training/loss.py"]

    later.jobs[run].record_failure("out of memory")
    stage(later, [later.jobs[run]])
    assert (run / "code").resolve().name == source.version
    finish(plan(source=source))
    assert "grpo seed-0" in outdated(plan(source=source)), "its first steps had the earlier code"


def test_reuse_copies_what_another_study_has_finished():
    theirs = finish(plan("study: theirs"))
    mine = "{study: mine, arms: {baseline: {method: grpo}, rloo: }"
    reusing = finish(plan(mine + ", reuse: [.]}"))
    made = Counter(job.kind for job in reusing.jobs.values() if not job.reused_from)
    assert made == ONE_RUN
    weights = (run_of(theirs) / "model/weights.txt").read_text()
    shutil.rmtree(theirs.root)
    assert (reusing.root / "runs/baseline/seed-0/model/weights.txt").read_text() == weights
    assert not plan(mine + "}").due


def test_reuse_takes_nothing_damaged_or_different_and_keeps_a_results_age():
    (run_of(finish(plan("study: theirs")), "pair") / "table.txt").write_text("cut")

    def reused(text, source=SOURCE):
        planned = plan(f"{{study: mine, reuse: results/theirs, {text}}}", source)
        return {
            job.title for job in planned.jobs.values() if job.kind == "train" and job.reused_from
        }

    assert reused("") == {"grpo, seed 0"}
    assert not reused("training: {kl_weight: 0.1}")
    assert not reused("rerun: grpo")
    source = edited("methods/grpo.py")
    finish(plan("{study: mine, reuse: results/theirs}", source))
    assert outdated(plan("study: mine", source)) == {"grpo seed-0"}
    with pytest.raises(UserError, match="reuse: nowhere holds no results"):
        plan("reuse: nowhere")


def test_reuse_skips_a_job_that_it_cannot_read_and_a_study_names_its_own():
    theirs = finish(plan("study: theirs"))
    for arm, change in (("pair", {"format_version": 99}), ("grpo", {"remark": "mine"})):
        path = run_of(theirs, arm, "evaluations") / "job.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    mine = plan("{study: mine, reuse: results/theirs}")
    made = Counter(job.kind for job in mine.jobs.values() if not job.reused_from)
    assert made == {"grade": 2, "report": 1}
    assert "format version 99" in said(mine) and "unknown key 'remark'" in said(mine)
    with pytest.raises(UserError, match=r"job\.json has the unknown key 'remark'"):
        plan("study: theirs")


def test_status_tells_each_state_of_a_run():
    text = "arms: {grpo: , rloo: , dapo: , hora: }"
    finish(plan("arms: {grpo: }"))
    planned = plan(text)
    stage(planned, [planned.jobs[run_of(planned, arm)] for arm in ("rloo", "dapo")])
    steps = encode_lines([{"step": 7, "generated_tokens": 25000}])
    (run_of(planned, "rloo") / "steps.jsonl").write_bytes(steps)
    planned.jobs[run_of(planned, "dapo")].record_failure("the disk is full")
    with lease.holding(run_of(planned, "rloo")):
        found = {row.name.split()[0]: f"{row.state} {row.detail}" for row in statuses(plan(text))}
    assert found["grpo"] == "done "
    assert found["rloo"] == "running train, at step 7, 25,000 of 100,000 tokens (25%)"
    assert found["dapo"].startswith("failed train: the disk is full")
    assert found["hora"] == "due train: it is new"


@pytest.mark.parametrize(
    "quoted",
    [
        "url: https://judge.test/v1?key=KEY1&n=2",
        "https://me:KEY1@judge.test",
        "sk-proj-KEY1abcd",
        "KEY1" * 8,
    ],
)
def test_a_page_hides_a_key_that_a_failure_quotes(quoted):
    planned = plan()
    stage(planned, [job := planned.jobs[run_of(planned)]])
    job.record_failure(f"HTTPError: 401 for {quoted} in reward.py")
    assert "KEY1" in job.failure() and "KEY1" not in job.shareable_failure()
    assert re.fullmatch(r"HTTPError: 401 for .* in reward\.py", job.shareable_failure())


def test_cleaning_spares_what_the_plan_the_links_or_a_running_job_use():
    first = finish(plan())
    others = [finish(plan(f"arms: {{pair: , grpo: {{group_size: {n}}}}}")) for n in (2, 3, 4)]
    abandoned, running, linked = (run_of(each) for each in others)
    with lease.holding(running):
        unused = cleaning.unused(plan())
    assert abandoned in unused
    assert not {running, linked, *first.jobs} & set(unused)
    for folder in unused:
        cleaning.delete(folder)
    assert not abandoned.exists()
    assert not plan().due and not plan("arms: {pair: , grpo: {group_size: 4}}").due


def test_links_follow_the_plan_and_the_last_good_report_stays():
    first = finish(plan("audit: {}"))
    second = plan("arms: {rloo: }")
    stage(second, second.jobs.values())
    update_links(second.root, second.links)
    report = first.root / "report"
    assert links_on_disk(second.root) == second.links | {report: first.links[report]}
    assert [path.name for path in (second.root / "runs").iterdir()] == ["rloo"]
    assert not any(path.readlink().is_absolute() for path in second.links)


def test_a_users_folder_in_the_place_of_a_link_is_never_deleted():
    planned = finish(plan())
    report = planned.root / "report"
    copy = shutil.copytree(report, "copy")
    Path(copy, "notes.txt").write_text("mine")
    report.unlink()
    shutil.move(copy, report)
    update_links(planned.root, planned.links)
    assert report.is_symlink()
    assert (planned.root / "moved-1-report/notes.txt").read_text() == "mine"


def test_only_due_compute_jobs_on_a_cluster_wait_for_the_preflight():
    def waiting(text="", on_cluster=True):
        schedule = Schedule(study(text), str, on_cluster=on_cluster)
        jobs, check = schedule.plan.jobs, schedule.plan.preflight.manifest
        return Counter(job.kind for folder, job in jobs.items() if check in schedule.checks(folder))

    assert not waiting(on_cluster=False)
    assert waiting().keys() == {job.kind for job in plan().jobs.values()} - {"model", "data"}
    first = finish(plan())
    assert not waiting()
    assert waiting("rerun: [grpo]") == ONE_RUN
    assert plan("rerun: [grpo]").preflight.folder != first.preflight.folder


def test_a_command_that_carries_on_needs_no_second_preflight_unless_it_asks_for_more():
    def preflight(text=""):
        schedule = Schedule(study(text), str, on_cluster=True)
        job = next(each for each in schedule.plan.jobs.values() if each.kind == "report")
        (manifest,) = (each for each in schedule.checks(job.folder) if "preflight" in each.parts)
        schedule.start([*schedule.targets(), manifest])
        return manifest

    passed = preflight()
    passed.write_text("{}")
    assert preflight("only: [grpo]") == passed
    assert preflight("compute: {ranks: 2}") != passed
    assert preflight("arms: {dapo: {}}") != passed


def test_the_audits_memory_follows_its_population():
    def gigabytes(prompts):
        planned = plan(f"{{audit: {{prompts: {prompts}}}, generation: {{max_tokens: 2000}}}}")
        return {job.kind: job.resources["mem_mb"] / 1024 for job in planned.jobs.values()}

    # One token, as `FrozenPolicy.restore` holds it, beside its four numbers in arrays.
    parts = (1000, 0.5, [0.5, 0.5], 0.5, 0.5)
    token = sum(map(sys.getsizeof, parts)) + 4 * 8 + 4 * 8
    population = 2048 * 16 * 2000 * token / 2**30
    assert all(8 + population < gigabytes(2048)[kind] < 64 for kind in ("freeze", "replay"))
    assert set(gigabytes(4).values()) == {8}


def test_each_job_asks_for_what_the_study_gives_its_rule():
    cluster = "cluster: {hours: {train: '1.5'}, memory_gb: {train: 100}, gpu_model: h100}"
    planned = plan(f"{{compute: {{device: cuda, ranks: 4, threads: 3}}, audit: , {cluster}}}")
    asked = {job.kind: job.resources for job in (planned.preflight, *planned.jobs.values())}
    gpus = {kind: each["gpu"] for kind, each in asked.items() if "gpu" in each}
    assert gpus == {"preflight": 4, "train": 4} | dict.fromkeys(
        ["heads", "generate", "freeze", "replay"], 1
    )
    assert {kind for kind, each in asked.items() if each.get("gpu_model") == "h100"} == gpus.keys()
    keys = ("cpus_per_task", "mem_mb", "runtime")
    assert [asked["train"][key] for key in keys] == [12, 102400, 90]
    assert [asked["grade"][key] for key in keys] == [3, 8192, 60]
    assert not any("gpu" in job.resources for job in plan().jobs.values())

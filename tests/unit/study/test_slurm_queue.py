"""The queue against a stand-in for Slurm's commands, with a clock that the test moves."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from pair.errors import UserError
from pair.study.cluster import commands
from pair.study.cluster.endings import cause_of, exceeded_limit
from pair.study.cluster.queue import Ending, Queue, Ticket
from pair.study.cluster.request import check_profile, request_for
from pair.study.jobs.job import job_class

LIMIT = """\
sbatch: error: QOSMaxSubmitJobPerUserLimit
sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit)
"""
OWN_WORDS = "sbatch: error: one job at a time, please\n"
EXPIRED = "sbatch: error: Invalid account or account/partition combination specified\n"
OUTAGE = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n"


@dataclass
class Listed:
    name: str
    cluster: str | None = None
    state: str = "PENDING"
    reason: str = "Priority"
    preempted: str = "N/A"


class Slurm:
    """Every job is in a hidden partition."""

    def __init__(self):
        self.jobs, self.refusals, self.calls, self.said = {}, {}, [], []
        self.now, self.last, self.loses_answers = 0, 0, False

    def queue(self):
        return Queue(self.said.append, lambda: self.now)

    def minutes(self, count, queue, tickets):
        for _ in range(2 * count):
            self.now += 30
            queue.advance([each for each in tickets if not each.ending])

    def run(self, command, env, **_):
        program, *words = command
        self.calls.append(program)
        self.environment = env
        options = dict(word.partition("=")[::2] for word in words)
        cluster, out, error = options.get("--clusters"), "", self.refusals.get(program, "")
        if not error and program == "sbatch" and "--test-only" not in options:
            self.last += 1
            self.jobs[str(self.last)] = Listed(options["--job-name"], cluster)
            out = f"Welcome to the cluster, founded in\n2019.\n{self.last};name\n"
            error = "Socket timed out on send/recv operation" * self.loses_answers
        elif not error and program == "squeue" and "--all" in options:
            out = "CLUSTER: name\n" + "".join(
                f"{number}  {job.state}  {job.preempted}  {job.name}  {job.reason}  \n"
                for number, job in self.jobs.items()
                if job.cluster == cluster
            )
        elif not error and program == "scancel":
            for job in (self.jobs[each] for each in words if each in self.jobs):
                job.state = "CANCELLED" if job.cluster == cluster else job.state
        return subprocess.CompletedProcess(command, bool(error), out, error)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands.subprocess, "run", (slurm := Slurm()).run)
    return slurm


def ticket(name="a", **resources):
    return Ticket(f"train {name}", name, request_for(resources, 1, {}), "", Path(f"{name}.done"))


@pytest.mark.parametrize(("words", "state"), [(LIMIT, "RUNNING"), (OWN_WORDS, "PENDING")])
def test_a_submit_limit_is_waited_out_for_days_and_room_is_used_at_once(slurm, words, state):
    slurm.jobs["90"], slurm.refusals["sbatch"] = Listed("my other job", state=state), words
    queue, tickets = slurm.queue(), [ticket(name) for name in "abcd"]
    queue.check(tickets)
    slurm.minutes(24 * 60, queue, tickets)
    assert not any(each.ending for each in tickets)
    assert slurm.calls.count("sbatch") < 24 * 60 / 4
    (warning,) = slurm.said
    assert words.rpartition(": ")[2].strip() in warning and "\n" not in warning

    slurm.jobs["90"].state, slurm.refusals = "COMPLETED", {}
    queue.advance(tickets)
    assert [each.number for each in tickets] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(("program", "words"), [("sbatch", LIMIT), ("squeue", OUTAGE)])
def test_a_lasting_refusal_ends_every_job_with_one_cause(slurm, monkeypatch, program, words):
    slurm.jobs["90"] = Listed("snakemake", state="RUNNING")
    monkeypatch.setenv("SLURM_JOB_ID", "90")
    for reason in ("JobHeldUser", "DependencyNeverSatisfied", "BeginTime", "PartitionTimeLimit"):
        slurm.jobs[str(90 + len(slurm.jobs))] = Listed("old", reason=reason)
    slurm.refusals[program] = words
    queue, tickets = slurm.queue(), [ticket("a"), ticket("b")]
    slurm.minutes(59, queue, tickets)
    assert not any(each.ending for each in tickets)
    slurm.minutes(7, queue, tickets)
    (cause,) = {cause_of(each) for each in tickets}
    assert words.rpartition(": ")[2].strip() in cause and "\n" not in cause


def test_an_account_that_expires_ends_the_waiting_jobs_at_once_and_spares_the_queued(slurm):
    queue, tickets = slurm.queue(), [ticket(name) for name in "abc"]
    queue.advance(tickets[:1])
    slurm.jobs["1"].state, slurm.refusals["sbatch"] = "RUNNING", EXPIRED
    queue.advance(tickets)
    assert [each.ending and each.ending.state for each in tickets] == [None, "REFUSED", "REFUSED"]
    (cause,) = {cause_of(each) for each in tickets[1:]}
    assert "Invalid account" in cause and not slurm.said


@pytest.mark.parametrize(
    "words",
    [
        "invalid partition specified: gpux",
        "allocation failure: Requested node configuration is not available",
        "QOSMaxWallDurationPerJobLimit",
    ],
)
def test_a_restart_with_a_typo_stops_before_it_cancels_anything(slurm, words):
    slurm.queue().advance([ticket()])
    slurm.refusals["sbatch"] = f"sbatch: error: {words}"
    with pytest.raises(UserError, match=words):
        slurm.queue().check([ticket(slurm_partition="gpux")])
    assert slurm.jobs["1"].state == "PENDING"


@pytest.mark.parametrize("cluster", [None, "other"])
def test_jobs_of_earlier_settings_are_named_and_cancelled_with_the_rest(slurm, cluster):
    names = ("old-mine", "later-mine", "kept-mine", "old-theirs")
    slurm.queue().advance(tickets := [ticket(name, slurm_cluster=cluster) for name in names])
    queue = slurm.queue()
    queue.check([tickets[2]], marks=["-mine"], planned=["later-mine"])
    assert slurm.said[-1].endswith("scancel --clusters=other 1" if cluster else "scancel 1")
    queue.cancel()
    assert [job.state for job in slurm.jobs.values()] == [*["CANCELLED"] * 3, "PENDING"]


@pytest.mark.parametrize(
    ("reason", "told"),
    [
        ("QOSMaxGRESPerUser", "QOSMaxGRESPerUser"),
        ("ReqNodeNotAvail, UnavailableNodes:node{}", "ReqNodeNotAvail"),
        ("Resources", None),
    ],
)
def test_an_unusual_reason_for_pending_is_told_once_if_it_lasts(slurm, reason, told):
    queue, tickets = slurm.queue(), [ticket("a"), ticket("b")]
    slurm.minutes(20, queue, tickets)
    for turn in range(3):
        assert bool(slurm.said) == bool(told and turn == 2)
        for job in slurm.jobs.values():
            job.reason = reason.format(turn)
        slurm.minutes(4, queue, tickets)
    assert slurm.said == [f"Slurm holds jobs back for the reason {told}; see squeue"] * bool(told)


def test_queued_jobs_outlast_any_outage(slurm):
    queue, tickets = slurm.queue(), [ticket("a"), ticket("b")]
    queue.advance(tickets[:1])
    slurm.refusals["squeue"] = OUTAGE
    slurm.minutes(300, queue, tickets)
    slurm.refusals = {}
    queue.advance(tickets)
    assert [(each.number, each.ending) for each in tickets] == [("1", None), ("2", None)]


def test_a_job_that_was_queued_though_sbatch_failed_is_not_queued_again(slurm):
    slurm.loses_answers, tickets = True, [ticket()]
    slurm.minutes(10, slurm.queue(), tickets)
    assert list(slurm.jobs) == [tickets[0].number]


@pytest.mark.parametrize("cluster", [None, "other"])
def test_a_new_process_picks_up_jobs_and_renews_only_a_pending_request_that_changed(slurm, cluster):
    slurm.queue().advance([ticket(name, slurm_cluster=cluster) for name in "abcd"])
    slurm.jobs["2"].state, slurm.jobs["4"].state = "RUNNING", "COMPLETED"
    Path("d.done").touch()
    queue, same = slurm.queue(), ticket("a", slurm_cluster=cluster)
    tickets = [same, *(ticket(name, slurm_cluster=cluster, runtime=9) for name in "bcd")]
    queue.advance(tickets)
    assert [each.number for each in tickets] == ["1", "2", "5", None]
    assert (slurm.jobs["3"].state, tickets[3].ending) == ("CANCELLED", Ending("COMPLETED"))

    slurm.jobs["90"] = Listed("another study.1234", cluster)
    queue.cancel()
    assert [number for number, job in slurm.jobs.items() if job.state == "PENDING"] == ["90"]


@pytest.mark.parametrize(("has_finished", "state"), [(True, "COMPLETED"), (False, "LOST")])
def test_a_job_that_slurm_has_forgotten_is_judged_by_its_result(slurm, has_finished, state):
    queue, job = slurm.queue(), ticket()
    queue.advance([job])
    slurm.jobs.clear()
    slurm.minutes(1, queue, [job])
    if has_finished:
        job.proof.touch()
    slurm.minutes(1, queue, [job])
    assert job.ending.state == state


@pytest.mark.parametrize(
    ("change", "state", "jobs"),
    [
        ({"state": "CANCELLED"}, "CANCELLED", ["CANCELLED"]),
        ({"state": "PREEMPTED"}, None, ["PREEMPTED", "PENDING"]),
        ({"state": "FAILED", "preempted": "2026-01-01T10:00:00"}, None, ["FAILED", "PENDING"]),
        ({"state": "REQUEUED"}, None, ["REQUEUED"]),
        ({"reason": "PartitionTimeLimit"}, "REFUSED", ["CANCELLED"]),
        ({"reason": "QOSMaxWallDurationPerJobLimit"}, "REFUSED", ["CANCELLED"]),
        ({"reason": "QOSMaxJobsPerUserLimit"}, None, ["PENDING"]),
        ({"reason": "launch failed requeued held"}, "BOOT_FAIL", ["CANCELLED"]),
    ],
)
def test_no_job_is_awaited_that_slurm_will_not_run(slurm, change, state, jobs):
    queue, job = slurm.queue(), ticket()
    queue.advance([job])
    vars(slurm.jobs["1"]).update(change)
    slurm.minutes(5, queue, [job])
    assert (job.ending and job.ending.state) == state
    assert [each.state for each in slurm.jobs.values()] == jobs


def test_a_request_that_is_at_fault_stops_the_study_before_any_job(slurm):
    slurm.refusals["sbatch"] = "sbatch: error: name a project, please\n"
    with pytest.raises(UserError, match="name a project"):
        slurm.queue().check([ticket()])
    slurm.jobs["90"], slurm.refusals["sbatch"] = Listed("other", state="RUNNING"), EXPIRED
    with pytest.raises(UserError, match=r"train a with --account=lba .*Invalid account"):
        slurm.queue().check([ticket(slurm_account="lba")])
    slurm.refusals["squeue"] = OUTAGE
    with pytest.raises(UserError, match="Unable to contact"):
        slurm.queue().check([ticket()])


def test_a_job_gets_the_sites_variables_and_not_those_of_snakemakes_own_job(slurm, monkeypatch):
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    for name in (*kept, "SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SQUEUE_PARTITION"):
        monkeypatch.setenv(name, "1")
    slurm.queue().advance([ticket()])
    assert {name for name in slurm.environment if name.startswith(("SL", "SB", "SQ"))} == kept


@pytest.mark.parametrize(
    ("resources", "options"),
    [
        ({"gpu": 2, "gpu_model": "1g.5gb+me"}, "--gpus=1g.5gb+me:2"),
        ({"gpu": 2, "gres": "gpu:a100:2"}, "--gres=gpu:a100:2"),
        ({"gpu": 2, "gres": "lscratch:50"}, "--gres=lscratch:50 --gpus=2"),
        ({"gpu": 4, "gres": "gpu:2080:1,lscratch:50"}, "--gres=gpu:2080:4,lscratch:50"),
        ({"gpu": 1, "gpu_model": "h100", "gres": "gpu:2"}, "--gres=gpu:h100:2"),
        ({"gpus_per_node": 8, "gpu_model": "h100"}, "--gres=gpu:h100:8"),
        ({"gpus_per_node": 8, "gres": "lscratch:50"}, "--gres=lscratch:50,gpu:8"),
        ({"gpus_per_node": 8, "gres": "gpu:a100"}, "--gres=gpu:a100:8"),
        ({"gres": "gpu:1", "tasks_per_gpu": 0}, "--gres=gpu:1"),
        ({"mem_mb": 9, "mem_mb_per_cpu": 3}, "--mem-per-cpu=3"),
        ({"slurm_extra": "'--exclusive --time-min=5'"}, "--exclusive --time-min=5"),
    ],
)
def test_resources_become_options(resources, options):
    found = request_for(resources, 3, {}).options
    assert " ".join(found) == f"--ntasks=1 --cpus-per-task=3 {options}"


@pytest.mark.parametrize(
    ("gpus", "option"),
    [
        ({"gpu": 2}, "--cpus-per-gpu=5"),
        ({"gpus_per_node": 2}, "--cpus-per-gpu=5"),
        ({"gres": "lscratch:50"}, "--cpus-per-task=8"),
    ],
)
def test_cpus_go_by_the_gpu_only_where_there_is_one(gpus, option):
    found = request_for({"cpus_per_task": 8, "cpus_per_gpu": 5} | gpus, 8, {}).options
    assert [each for each in found if each.startswith("--cpus")] == [option]


def test_a_profiles_option_is_passed_on_or_refused():
    assert request_for({}, 1, {"qos": "long"}).options[0] == "--qos=long"
    with pytest.raises(UserError, match="cannot use slurm-array-jobs"):
        check_profile({"array_jobs": "all"})
    with pytest.raises(UserError, match="may not hold -t"):
        request_for({"slurm_extra": "--exclusive -t 5"}, 1, {})


@pytest.mark.parametrize(
    ("kind", "state", "output", "key"),
    [
        ("grade", "OUT_OF_MEMORY", "", "memory_gb.grade"),
        ("train", "FAILED", "error: Detected 1 oom_kill event in StepId=7.0.", "memory_gb.train"),
        ("train", "LOST", "error: Detected 1 oom-kill event(s) in StepId=7.0.", "memory_gb.train"),
        ("report", "TIMEOUT", "", "hours.report"),
        (
            "report",
            "LOST",
            "*** JOB 7 ON a CANCELLED AT 10:00 DUE TO TIME LIMIT ***",
            "hours.report",
        ),
        ("train", "TIMEOUT", "", None),
        ("train", "NODE_FAIL", "", None),
    ],
)
def test_a_limit_that_a_retry_would_meet_again_is_a_fault(slurm, kind, state, output, key):
    slurm.queue().advance([job := ticket()])
    job.ending = Ending(state)
    job.output.write_text(output)
    cause = exceeded_limit(job, object.__new__(job_class(kind)))
    assert (cause and cause.rpartition("raise cluster.")[2]) == key

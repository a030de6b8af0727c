"""Each kind of job agrees with its rule, and survives being stored."""

import re
from dataclasses import replace

from support import ROOT
from support.plans import plan

from pair.study.jobs.job import Job, job_class, kind_names

RULES = ROOT / "workflow/rules"


def test_each_kind_has_a_rule_that_runs_it_where_it_says():
    rules = re.split(r"(?m)^(?:use rule \w+ as|rule) ", (RULES / "jobs.smk").read_text())[1:]
    is_local = {re.match(r"\w+", rule)[0]: "localrule: True" in rule for rule in rules}
    del is_local["reuse"]
    assert is_local == {kind: job_class(kind).is_local for kind in kind_names()}


def test_one_rule_file_holds_all_that_snakemake_does_not_promise():
    texts = {path.name: path.read_text() for path in RULES.parent.rglob("*.smk")}
    assert [name for name in texts if re.search(r"\bworkflow\.\w", texts[name])] == [
        "internals.smk"
    ]


def test_a_job_of_every_kind_is_read_as_it_was_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.jsonl").touch()
    planned = plan(
        "{arms: {pair: , vip: }, audit: , probe: true, data: {train: {source: own.jsonl},"
        " benchmarks: {a: {source: amc23}}},"
        " search: {learning_rates: [0.1, 0.2], problems: {source: aime24}}}"
    )
    jobs = {job.kind: job for job in (*planned.jobs.values(), planned.preflight)}
    assert sorted(jobs) == kind_names()
    for job in jobs.values():
        job.folder.mkdir(parents=True)
        job.write()
        read = Job.read(job.folder)
        assert (type(read), read.key_digest, read.inputs) == (type(job), job.key_digest, job.inputs)
        assert replace(job, compute=replace(job.compute, threads=7)).serves(read)

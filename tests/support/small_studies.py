"""Whole studies of the built-in model, small enough to run job by job in this process."""

import yaml

from pair.study.config.load import load_study
from pair.study.jobs.manifest import write_manifest
from pair.study.links import update_links
from pair.study.local import stage
from pair.study.planning.plan import plan_study

SMALL = yaml.safe_load("""
study: small
probe: false
audit: {enabled: false}
data: {train: {source: chains/train, limit: 8}, benchmarks: {test: {source: chains/test, limit: 8}}}
evaluation: {fractions: [1.0], samples: 1}
heads: {budget_share: 0}
""")


def small_plan(**settings):
    return plan_study(load_study(SMALL | settings))


def run_jobs(plan, kinds=None):
    """Run the due jobs of these kinds, or of all, and follow the plan as it grows."""
    while True:
        jobs = [plan.jobs[folder] for folder in plan.due if not plan.waits_before(folder)]
        jobs = [job for job in jobs if kinds is None or job.kind in kinds]
        stage(plan, jobs)
        for job in jobs:
            job.resolved().run()
            write_manifest(job, plan.disk.source.version, 0)
        if not (plan.waits and jobs):
            update_links(plan.root, plan.links)
            return plan
        plan = plan.remade()

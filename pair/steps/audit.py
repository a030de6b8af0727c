"""The paper's audit: six estimators, replayed on one frozen population."""

import logging
from dataclasses import asdict

import polars as pl

from pair.audit.selection import Population, audit_selection
from pair.config.schema import Audit
from pair.storage.documents import FORMAT_VERSION
from pair.storage.trees import read_tree
from pair.workflow.job import Job

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    audit = job.section("audit", Audit)
    population = Population(**read_tree(job.inputs["freeze"] / "population.safetensors"))
    if not population.gram_PRR.any():
        log.warning(
            "No audited group has both right and wrong rollouts, so every gradient is zero."
        )
    rows = audit_selection(
        population,
        fraction=audit.fraction,
        floor=audit.floor,
        draws=audit.draws,
        seed=job.settings["seed"],
    )
    table = pl.DataFrame([asdict(row) for row in rows]).with_columns(format_version=FORMAT_VERSION)
    table.write_csv(job.folder / "audit.csv")

# One rule for each kind of job. Its module in pair/study/kinds/ gives its inputs and its resources,
# and `snakemake --rulegraph` draws how the kinds follow each other.
#
# A rule inherits from `probe` if a cluster may queue it. If not, it inherits from `model`, and says
# `localrule`, which is never inherited. Jobs that fetch are local, since nodes are often offline.


# Fetch the starting model.
rule model:
    input:
        reads=planned(lambda study, found: study.inputs(folder_of(found)), job_is_due),
        checks=planned(lambda study, found: study.checks(folder_of(found)), job_is_due),
    output:
        f"{FOLDER}/manifest.json",
    log:
        LOG,
    wildcard_constraints:
        kind="model",
    retries: 0
    localrule: True
    params:
        command=job_command,
        what=description,
    message:
        "{params.what}"
    shell:
        "{params.command}"


# Fetch, check and tokenise one problem set.
use rule model as data with:
    wildcard_constraints:
        kind="data",
    localrule: True


# Look for the benchmarks' problems in the training set.
use rule model as overlap with:
    wildcard_constraints:
        kind="overlap",
    localrule: True


# Give the training problems sentence embeddings.
use rule model as embed with:
    wildcard_constraints:
        kind="embed",
    localrule: True
    threads: asked_threads


# Choose an arm's learning rate from its trial runs.
use rule model as tune with:
    wildcard_constraints:
        kind="tune",
    localrule: True


# Copy a finished job of any kind from a study that the key `reuse` names.
use rule model as reuse with:
    wildcard_constraints:
        kind="[a-z_]+",
        run=r"[^/]+\.reused",
    localrule: True


# Check that the starting model can learn. Every later job waits for it.
use rule model as probe with:
    wildcard_constraints:
        kind="probe",
    retries: RetriesUntilFault(1)
    threads: asked_threads
    resources:
        **asked_resources(*RESOURCES),


# Try a run on its ranks. On a cluster, every job that is not local waits for it.
use rule probe as preflight with:
    wildcard_constraints:
        kind="preflight",
    retries: 0


# Pretrain the correctness and cost heads for one prefix length and seed.
use rule probe as heads with:
    wildcard_constraints:
        kind="heads",


# Train one arm with one seed, up to its budget.
use rule probe as train with:
    wildcard_constraints:
        kind="train",


# Sample responses to the benchmarks from each checkpoint of a run.
use rule probe as generate with:
    wildcard_constraints:
        kind="generate",


# Grade stored responses, so that a new grader needs no new samples.
use rule probe as grade with:
    wildcard_constraints:
        kind="grade",


# Store a population of complete rollouts with their gradients.
use rule probe as freeze with:
    wildcard_constraints:
        kind="freeze",


# Run one method's own training step on the frozen population, many times.
use rule probe as replay with:
    wildcard_constraints:
        kind="replay",


# Measure each arm's bias and efficiency, and say which to use.
use rule probe as audit with:
    wildcard_constraints:
        kind="audit",


# Write the page, its tables and its figures.
use rule probe as report with:
    output:
        f"{FOLDER}/manifest.json",
        report(
            f"{FOLDER}/index.html",
            category="Results",
            labels={"Study": "{study}", "File": "Report"},
        ),
        report(
            f"{FOLDER}/summary.csv",
            category="Results",
            labels={"Study": "{study}", "File": "Summary table"},
        ),
    wildcard_constraints:
        kind="report",

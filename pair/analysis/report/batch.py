"""The study's batch beside the gradient noise scale, which says what a smaller batch can save.

The scale is B_simple = tr Σ / ‖g‖² of McCandlish et al., "An Empirical Model of Large-Batch
Training", arXiv 1812.06162.
In their model, a step's progress is proportional to 1 / (1 + scale / batch).
"""

from pair.analysis.audit.store import AuditResult
from pair.analysis.report.results import Results
from pair.methods.descriptions import BATCH_SHAPE, batch_in_words

FULL_GROUPS = "full_groups"
# Half of the batch makes under 57% of the progress below a third of the scale, and over 80% above
# three times it.
FAR = 3


def noise_scale(audit: AuditResult) -> float | None:
    """In prompts, for the first model. It is the relative squared error of one full group."""
    first = audit.record["checkpoints"][0]["name"]
    return next(iter(audit.audit.filter(estimator=FULL_GROUPS, checkpoint=first)["mse"]), None)


def batch_finding(results: Results) -> str:
    prompts, size = (results.study["training"][key] for key in BATCH_SHAPE)
    text = f"A full step has {batch_in_words([prompts, size])}."
    if not results.audit or not (scale := noise_scale(results.audit)):
        cause = "the audit found no clear gradient" if results.audit else "that takes the audit"
        return (
            f"{text} The gradient noise scale was not measured, since {cause}. So it is not known "
            "whether a smaller batch alone would save tokens."
        )
    audited = results.audit.record["group_size"]
    share = prompts * size / (scale * audited)
    kept = (1 + 1 / share) / (1 + 2 / share)
    if share < 1 / FAR:
        reading = (
            "So progress follows tokens, and a method that only trims the batch cannot keep the "
            "accuracy. It may do better at a larger batch."
        )
    elif share > FAR:
        reading = "So the batch is larger than it needs to be, and any smaller one saves tokens."
    else:
        reading = "So a plain smaller batch saves some tokens, at the price of more steps."
    about, times = (f"{float(f'{each:.2g}'):,g}" for each in (scale, share))
    return (
        f"{text} The gradient noise scale of the untrained model is about {about} prompts × "
        f"{audited}, so the batch is {times} times that. A step of half the batch would make about "
        f"{kept:.0%} of the progress. {reading}"
    )

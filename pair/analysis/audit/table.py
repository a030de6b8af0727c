"""One checkpoint's rows of `audit.csv`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pair.analysis.audit.efficiency import Measure, Tally

AuditRow = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    rows: dict[str, AuditRow]
    inconclusive: str | None


# A resample of very few prompts may hold no signal, and the intervals leave such samples out.
@np.errstate(divide="ignore", invalid="ignore")
def find(
    tallies: Mapping[str, Tally],
    settings: Mapping[str, Mapping[str, Any]],
    reference_tally: Tally,
    group_size: int,
) -> Findings:
    reference = Measure(reference_tally)
    inconclusive = reference.why_inconclusive()
    length = reference_tally.tokens_P.sum() / reference_tally.visits_P.sum() / group_size
    rows = {}
    for name, tally in tallies.items():
        rows[name] = spending(tally, settings[name], length) | {
            "note": caveats(tally, settings[name])
        }
        if inconclusive:
            continue
        if tally.mean_PK.any():
            rows[name] |= quality(Measure(tally, reference))
        else:
            rows[name]["note"] = "Its gradient is always zero."
    return Findings(rows, inconclusive)


def caveats(tally: Tally, settings: Mapping[str, Any]) -> str | None:
    notes = []
    if tally.ignored_stops:
        notes.append("Its forced endings change the policy, so they are left out.")
    if tally.prompts != settings["prompts"]:
        notes.append(f"With so few prompts, it was audited at prompts: {tally.prompts}.")
    return " ".join(notes) or None


def spending(tally: Tally, settings: Mapping[str, Any], mean_length: float) -> AuditRow:
    """An arm's cost, and how far it overruns its budget.

    A step's budget is `token_share` of the tokens of full groups. Without that setting, it is its
    prefix tokens, plus `fraction` of the remaining tokens of full groups.
    """
    full_tokens = tally.prompts * settings["group_size"] * mean_length
    share, unshared_tokens = settings.get("fraction"), tally.prefix_tokens
    if isinstance(settings.get("token_share"), float):
        share, unshared_tokens = settings["token_share"], 0.0
    planned_tokens = unshared_tokens + (full_tokens - unshared_tokens) * (
        share if isinstance(share, float) and share else 1
    )
    return {
        "tokens": tally.tokens_P.sum() / tally.visits_P.sum(),
        "flops": tally.flops_P.sum() / tally.visits_P.sum(),
        "overrun": tally.tokens_D.mean() / planned_tokens - 1,
        "overrun_p95": np.quantile(tally.tokens_D, 0.95) / planned_tokens - 1,
        "draws": len(tally.tokens_D),
    }


def quality(measure: Measure) -> AuditRow:
    everyone_1P, tally = measure.everyone_1P, measure.tally
    gain, (bias, floor, biased) = measure.gain(everyone_1P).item(), measure.bias()
    batch = tally.visits_P.sum() / len(tally.tokens_D)
    noise = batch * (measure.noise(everyone_1P) / measure.signal(everyone_1P)).item() / gain**2
    row = {
        "bias": bias,
        "noise_floor": floor,
        "biased": biased,
        "mse": noise + max(0.0, bias**2 - floor**2),
        "cosine": measure.cosine(),
        "gain": gain,
    }
    for column, found in (
        ("efficiency", measure.interval("tokens")),
        ("flop_efficiency", measure.interval("flops")),
    ):
        row |= {column: found.value, f"{column}_low": found.low, f"{column}_high": found.high}
    return row

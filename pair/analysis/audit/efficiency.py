"""The audit's measure of efficiency: the gradient noise that remains at a fixed cost.

With ĝ a step's gradient, T its cost and g the gradient of expected reward over all prompts,

    gain = ⟨E ĝ, g⟩ / ‖g‖²        work = tr Cov(ĝ) · E[T] / gain²

and efficiency is the work of full-group RLOO over the arm's. RLOO also supplies g. Every inner
product of means is taken between different prompts, so that no noise is multiplied by itself.

Axes: P prompts, K the sketch's width, D draws, S samples of the prompts. A sample is a count for
each prompt: all ones, or a bootstrap's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Cost = Literal["tokens", "flops"]

RESAMPLES = 2000
MIN_PROMPTS = 16
BIAS_LEVEL = 0.01
# Below this share of ‖g‖, a difference is rounding.
LEAST_BIAS = 1e-3

AuditRow = dict[str, Any]


@dataclass(frozen=True)
class Tally:
    """The results of an arm's draws, summed for each prompt."""

    visits_P: np.ndarray
    draws_P: np.ndarray
    """Each prompt's share of the draws. A draw is split evenly among its prompts."""
    tokens_P: np.ndarray
    flops_P: np.ndarray
    noise_P: np.ndarray
    """Each prompt's share of Σ ‖ĝ − mean ĝ‖²."""
    mean_PK: np.ndarray
    """For each prompt, the mean gradient of a step that consisted only of that prompt."""
    tokens_D: np.ndarray
    prefix_tokens: float
    """The tokens that a step generates before it chooses which rollouts to finish."""
    prompts: int
    """The method's `prompts` setting, as audited."""
    ignored_stops: int
    counts_attention: bool = True
    """Whether `flops_P` does. Two tallies compare per FLOP only if they agree in this."""


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Measure:
    """An arm against the reference, which is full-group RLOO on the same prompts."""

    def __init__(self, tally: Tally, reference: "Measure | None" = None) -> None:
        self.tally, self.reference = tally, reference or self
        mean_PK = tally.mean_PK.astype(float)
        self.own_PP = mean_PK @ mean_PK.T
        self.cross_PP = mean_PK @ self.reference.tally.mean_PK.T
        self.everyone_1P = np.ones((1, len(mean_PK)))
        # Variance about the sample mean understates that about the true mean by this much.
        spread_P = ((mean_PK - mean_PK.mean(axis=0)) ** 2).sum(axis=1)
        self.shortfall_P = spread_P / max(1, len(mean_PK) - 1)

    def noise(self, count_SP: np.ndarray) -> np.ndarray:
        """tr Cov(ĝ)."""
        about_own_mean_S = self.per_draw(self.tally.noise_P, count_SP)
        return about_own_mean_S + count_SP @ self.shortfall_P / count_SP.sum(axis=1)

    def gain(self, count_SP: np.ndarray) -> np.ndarray:
        return between_prompts(self.cross_PP, count_SP) / self.signal(count_SP)

    def signal(self, count_SP: np.ndarray) -> np.ndarray:
        """‖g‖²."""
        return between_prompts(self.reference.own_PP, count_SP)

    def per_draw(self, sum_P: np.ndarray, count_SP: np.ndarray) -> np.ndarray:
        return count_SP @ sum_P / (count_SP @ self.tally.draws_P)

    def efficiency(self, cost: Cost, count_SP: np.ndarray) -> np.ndarray:
        """Zero if the arm points away from g."""

        def price(arm: Measure) -> np.ndarray:
            return arm.noise(count_SP) * arm.per_draw(getattr(arm.tally, f"{cost}_P"), count_SP)

        return self.gain(count_SP).clip(min=0) ** 2 * price(self.reference) / price(self)

    def interval(self, cost: Cost) -> Interval:
        """The efficiency with a 95% interval, from resampling the prompts."""
        count_1P = self.everyone_1P
        low, high = np.nanquantile(self.efficiency(cost, resampled(count_1P[0])), [0.025, 0.975])
        return Interval(self.efficiency(cost, count_1P).item(), float(low), float(high))

    def cosine(self) -> float | None:
        own, cross = (
            between_prompts(each, self.everyone_1P) for each in (self.own_PP, self.cross_PP)
        )
        norms = (own * self.signal(self.everyone_1P)).item()
        return float(np.clip(cross.item() / norms**0.5, -1, 1)) if norms > 0 else None

    def bias(self) -> tuple[float, float, bool]:
        """The relative bias ‖E ĝ / gain − g‖ / ‖g‖, its noise floor, and whether it is significant.

        This is a sign-flip test. Without bias, the prompts' differences from the reference share no
        direction, so flipping their signs at random would not shorten their mean.
        """
        count_1P = self.everyone_1P
        prompts, gain = int(count_1P.sum()), self.gain(count_1P).item()
        both_PP = self.cross_PP + self.cross_PP.T
        difference_PP = self.own_PP / gain**2 - both_PP / gain + self.reference.own_PP
        difference_PP = difference_PP / (self.signal(count_1P).item() * prompts**2)
        square = max(0.0, difference_PP.sum())
        floor = max(0.0, (prompts * difference_PP.trace() - square) / (prompts - 1))
        sign_SP = np.random.default_rng(0).choice([-1.0, 1.0], (RESAMPLES, prompts))
        as_long = np.mean(((sign_SP @ difference_PP) * sign_SP).sum(axis=1) >= square)
        biased = gain < 0 or (as_long < BIAS_LEVEL and square > LEAST_BIAS**2)
        return square**0.5, floor**0.5, bool(biased)

    def why_inconclusive(self) -> str | None:
        """The reason why this population cannot rank the arms, or None if it can."""
        prompts = len(self.own_PP)
        if not self.reference.own_PP.any():
            return (
                "No prompt has both a better and a worse rollout, so there is no gradient to audit."
            )
        if prompts < MIN_PROMPTS:
            return (
                f"{prompts} prompts are too few to rank methods; it takes at least {MIN_PROMPTS}."
            )
        if np.quantile(self.signal(resampled(self.everyone_1P[0])), 0.025) <= 0:
            return (
                f"On {prompts} prompts the gradient cannot be told from zero, so methods cannot be "
                "ranked. Audit more prompts."
            )
        return None


def between_prompts(product_PP: np.ndarray, count_SP: np.ndarray) -> np.ndarray:
    """The mean over pairs of different prompts: in effect, over all splits into two halves."""
    same_SP = count_SP**2
    total_S = ((count_SP @ product_PP) * count_SP).sum(axis=1) - same_SP @ product_PP.diagonal()
    return total_S / (count_SP.sum(axis=1) ** 2 - same_SP.sum(axis=1))


def resampled(count_P: np.ndarray) -> np.ndarray:
    """The same samples for every arm, so that their ratios are paired."""
    size = int(count_P.sum())
    return np.random.default_rng(0).multinomial(size, count_P / size, RESAMPLES).astype(float)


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
    """One checkpoint's rows of `audit.csv`."""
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
            if tally.counts_attention != reference_tally.counts_attention:
                rows[name] |= {f"flop_efficiency{end}": None for end in ("", "_low", "_high")}
                note = "Its FLOPs and the reference's were counted in different ways."
                rows[name]["note"] = " ".join(filter(None, [rows[name]["note"], note]))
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

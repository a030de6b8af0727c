"""Each token's advantage: the reward, less later tokens' control variates, less a baseline.

At each position the policy samples either its greedy token, whose probability is p, or another. Two
regressions predict the reward: f after the greedy token, and g after any other. An earlier mistake
leaves little trace in later hidden states, so both predictions are scaled by `intact`: the product
of min(1, g / f) over the earlier positions at which the greedy token was not taken.

    control = intact · (f − g) · (took the greedy token − p)
    baseline = intact · ((1 − p) · f + p · g) + (1 − intact) · b

`control` is how far one draw moved the forecast, which earlier tokens deserve no credit for. It is
a trajectory-wise control variate (Cheng, Yan and Boots, 2019): whatever the regressions say, it has
mean zero given all that came before it. A token's baseline depends on neither that token nor a
later one. So the gradient is unbiased, provided that the engine's probabilities match the
trainer's.

The baseline with least variance weights each outcome by its squared score (Weaver and Tao, 2001;
Greensmith, Bartlett and Baxter, 2004), for which (1 − token probability)² stands in. Between two
outcomes, that gives the mixture of f and g above. A third regression, b, has those weights too. It
takes over as `intact` fades, which it does in a long response with many free choices.

The formulas measure rewards from the lowest of recent steps, which is 0 for rewards in [0, 1]. The
regressions keep the rewards' own unit, so what they have learnt still holds when that range moves.

Axes: T tokens, F features.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from pair.core.engine import Summarise, Summary, TokenStats
from pair.core.rollouts import Rollout
from pair.methods.pair_plus.regression import Regression, WeightedExamples, moments_of
from pair.methods.pair_plus.scale import UNIT, Scale

# f, g and b, by the keys that checkpoints store them under.
REGRESSIONS = ("favourite", "other", "baseline")
# A share of the range, added to both predictions: their ratio is meaningless near zero.
SMALLEST_FORECAST = 1e-3
TINY = 1e-6


def advantages_then_learn(
    regressions: Mapping[str, Regression],
    rollouts: Sequence[Rollout],
    on_each_rank: Callable[[Summarise], Summary],
    others_R: np.ndarray,
    by_forecast: bool = False,
    scale: Scale = UNIT,
) -> list[np.ndarray]:
    """Compute advantages with the regressions from earlier steps, and only then update those.

    `others_R` is what other rollouts of each prompt say of its reward: their mean or a forecast,
    as a place in `scale`.
    """
    describe = features_with_forecast if by_forecast else token_features

    @cache
    def fits(features: int) -> list[tuple[float, np.ndarray]]:
        found = [regressions[name].coefficients(features) for name in REGRESSIONS]
        # b has no examples until `intact` first falls below 1, and g is a better guess than zero.
        return found if regressions["baseline"].is_fitted else [*found[:2], found[1]]

    def summarise(places: list[int], token_stats: list[TokenStats]) -> Summary:
        advantages, moments = [], np.zeros(())
        for place, stats in zip(places, token_stats, strict=True):
            feature_TF = describe(stats, rollouts[place], others_R[place])
            forecasts = [
                (intercept + feature_TF @ slope_F).clip(scale.low, scale.high)
                for intercept, slope_F in fits(feature_TF.shape[1])
            ]
            advantage_T, lessons = credit(
                rollouts[place], stats, feature_TF, *forecasts, scale=scale
            )
            advantages.append(advantage_T)
            moments = moments + np.stack([moments_of(each) for each in lessons])
        return advantages, moments

    advantages, moments = on_each_rank(summarise)
    for name, own in zip(REGRESSIONS, moments, strict=True):
        regressions[name].add_moments(own, len(rollouts))
    return advantages


def credit(
    rollout: Rollout,
    stats: TokenStats,
    feature_TF: np.ndarray,
    after_greedy_T: np.ndarray,
    after_other_T: np.ndarray,
    baseline_T: np.ndarray,
    *,
    scale: Scale = UNIT,
) -> tuple[np.ndarray, list[WeightedExamples]]:
    """One rollout's advantages, and its examples for each of the regressions."""
    chance_T, took_T = stats.chance_T, stats.took_favourite_T
    least = SMALLEST_FORECAST * scale.width
    ratio_T = (after_other_T - scale.low + least) / (after_greedy_T - scale.low + least)
    kept_T = np.where(took_T, 1, ratio_T.clip(max=1))
    intact_T = np.append(1, kept_T[:-1].cumprod()).clip(TINY)

    control_T = intact_T * (after_greedy_T - after_other_T) * (took_T - chance_T)
    later_control_T = control_T.sum() - control_T.cumsum()
    mixture_T = (1 - chance_T) * after_greedy_T + chance_T * after_other_T
    unexplained_T = rollout.reward - later_control_T - intact_T * mixture_T

    # Fitting y ≈ c · x is the same as fitting y / c ≈ x with the weight c².
    faded_T, scaled_reward_T = 1 - intact_T, scale.low + (rollout.reward - scale.low) / intact_T
    score_T = np.expm1(rollout.logprobs)
    examples: list[WeightedExamples] = [
        # A near-certain greedy token has almost no control variate, so its forecast matters little.
        (feature_TF, intact_T**2 * took_T * (1 - chance_T), scaled_reward_T),
        (feature_TF, intact_T**2 * ~took_T, scaled_reward_T),
        (feature_TF, (faded_T * score_T) ** 2, unexplained_T / faded_T.clip(TINY)),
    ]
    return unexplained_T - faded_T * baseline_T, examples


def token_features(stats: TokenStats, rollout: Rollout, others: float) -> np.ndarray:
    """What is known before each token: the policy's state, and how unlikely its path has been."""
    earlier_T = np.array([0.0, *rollout.logprobs[:-1]])
    least_likely_T = np.exp(np.minimum.accumulate(earlier_T))
    surprise_T = np.log1p(-earlier_T.cumsum())
    others_T = np.full(len(earlier_T), others)
    columns = [stats.state_TH, stats.chance_T, least_likely_T, surprise_T, others_T]
    return np.column_stack(columns).astype(np.float32)


def features_with_forecast(stats: TokenStats, rollout: Rollout, forecast: float) -> np.ndarray:
    """Features for a prompt whose reward has been forecast, without regard to this rollout.

    They are multiplied by the forecast, since a slip costs more on a prompt that is usually solved.
    The three that describe probabilities are also kept as they are, since the reward after a very
    unlikely token depends little on the prompt.
    """
    feature_TF = token_features(stats, rollout, 1.0)
    return np.hstack([np.float32(forecast) * feature_TF, feature_TF[:, -4:-1]])

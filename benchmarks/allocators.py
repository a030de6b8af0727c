"""How each allocator's cost grows from 512 to 5,120 prompts: `python benchmarks/allocators.py`."""

from functools import partial
from timeit import repeat

import numpy as np

from pair.estimator.design import Design, solve
from pair.methods import coba, dppo, duet, hora, knapsack, vigor, vip


def allocators(prompts: int) -> dict[str, partial]:
    draws = np.random.default_rng(0)
    rate_P = draws.binomial(16, draws.beta(0.7, 0.7, prompts)) / 16
    length_P = draws.uniform(200, 2000, prompts)
    cost_PR = draws.uniform(200, 2000, (prompts, 16))
    place_P = np.arange(prompts)

    def rewards(active: np.ndarray, count: int) -> np.ndarray:
        return draws.random((len(active), count)) < rate_P[active, None]

    return {
        "pair": partial(
            solve, Design(draws.random((prompts, 16)), cost_PR, cost_PR.sum(axis=1) / 2)
        ),
        "dppo": partial(dppo.prompt_chances, rate_P, 0.5),
        "vip": partial(vip.allocate, rate_P, 8 * prompts, 4, 16),
        "vip, Gaussian process": partial(
            vip.update_logits, np.zeros(5120), draws.random((5120, 8)), 1.0, place_P, rate_P
        ),
        "hora": partial(hora.allocate, (rate_P * 2).round().astype(int), 2, 6 * prompts),
        "vigor": partial(vigor.allocate, rewards, 2, 4, place_P),
        "duet": partial(duet.allocate, rate_P + 0.1, length_P, 8 * length_P.sum()),
        "coba": partial(coba.allocate, rate_P, 0.5, coba.CobaSettings(prompts)),
        "knapsack": partial(knapsack.allocate, rate_P, knapsack.KnapsackSettings(prompts)),
    }


def main() -> None:
    small, large = allocators(512), allocators(5120)
    print(f"{'allocator':<24}{'512, ms':>10}{'5,120, ms':>12}{'ratio':>8}")
    for name in small:
        few, many = (1e3 * min(repeat(each[name], number=1, repeat=3)) for each in (small, large))
        print(f"{name:<24}{few:>10.2f}{many:>12.2f}{many / few:>8.1f}")


if __name__ == "__main__":
    main()

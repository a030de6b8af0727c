"""What a `pair_plus` step adds on several ranks: `python benchmarks/ranks.py`.

Each rank gets the same number of rollouts, so the tokens grow with the ranks. Times are a rank's
processor time without generation, so the ranks may outnumber the cores. The model is random and
tiny, with states as wide as a large model's are after their projection.
"""

import json
import os
import pickle
import subprocess
import sys
import time
from typing import Any

ROLLOUTS_PER_RANK, STEPS = 16, 3
CASES = [(2, 128), (2, 512), (4, 512)]
"""Ranks, and the tokens of a response."""


def measure(length: int) -> dict[str, float]:
    """Means for a step, on this rank. The first step is left out."""
    import torch
    import transformers
    from workloads import CoinGrader

    from pair.backends.engines.transformers.engine import TransformersEngine
    from pair.backends.models.policy import Policy
    from pair.backends.models.scoring import STATE_WIDTH, PolicyScorer
    from pair.backends.parallel.collective import CollectiveEngine, CollectiveScorer, Ranks
    from pair.core.metered import MeteredSampler
    from pair.core.problems import Problem, Prompt, Response
    from pair.methods.base import Context
    from pair.methods.pair_plus.method import PairPlus, PairPlusSettings

    torch.set_num_threads(1)
    torch.manual_seed(0)
    shape = {"hidden_size": STATE_WIDTH, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(vocab_size=64, **shape, **heads))
    ranks, totals = Ranks.join(on_gpu=False), dict.fromkeys(("engine", "method", "seconds"), 0.0)

    class Counted(Ranks):
        def __init__(self, purpose: str) -> None:
            super().__init__(ranks._group)
            self.purpose = purpose

        def gather(self, value: Any) -> list[Any]:
            values = super().gather(value)
            totals[self.purpose] += len(pickle.dumps(values))
            return values

        def sum(self, array: Any) -> Any:
            total = super().sum(array)
            # The most that a ring all-reduce receives.
            totals[self.purpose] += 2 * total.nbytes
            return total

    class Untimed(CollectiveEngine):
        def extend(self, requests: Any) -> Any:
            began = time.process_time()
            results = super().extend(requests)
            totals["seconds"] -= time.process_time() - began
            return results

    prompts = [Prompt(Problem(str(index), "", ""), (index % 64,)) for index in range(256)]
    sampler = MeteredSampler(
        prompts=prompts,
        engine=Untimed(TransformersEngine(model.eval(), []), Counted("engine")),
        scorer=CollectiveScorer(PolicyScorer(Policy(model)), Counted("method")),
        grader=CoinGrader(),
        decode=lambda responses, _: [Response(str(each[:8])) for each in responses],
        max_tokens=length,
        budget_tokens=1,
        seed=0,
    )
    settings = PairPlusSettings(prompts=ranks.size, group_size=ROLLOUTS_PER_RANK)
    method = PairPlus(settings, Context(0, length, prompts))
    for step in range(1 + STEPS):
        if step == 1:
            totals.update(dict.fromkeys(totals, 0.0))
        sampler.begin_step()
        began = time.process_time()
        method.step(sampler)
        totals["seconds"] += time.process_time() - began
    return {name: total / STEPS for name, total in totals.items()}


def main() -> None:
    print("ranks, tokens in all; what a rank receives and does in a step")
    for ranks, length in CASES:
        launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        launch += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", __file__, str(length)]
        found = json.loads(subprocess.run(launch, capture_output=True, check=True).stdout)
        print(
            f"{ranks}, {ranks * ROLLOUTS_PER_RANK * length:6,}: "
            f"{found['engine'] / 1e6:.2f} MB as any method; {found['method'] / 1e6:.2f} MB and "
            f"{found['seconds']:.2f} s for pair_plus"
        )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif (measured := measure(int(sys.argv[1]))) and os.environ["RANK"] == "0":
        print(json.dumps(measured))

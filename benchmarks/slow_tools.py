"""What a slow tool adds to 64 rollouts of the lookup task: `python benchmarks/slow_tools.py`."""

import time
from statistics import median

from pair.backends.models.loading import end_tokens
from pair.backends.training.actor import Actor
from pair.core.settings import Compute, EnvironmentSettings, Generation, Model, Prompting
from pair.study.input_files import local_folder
from pair.tasks.chains.lookup import environment
from pair.tasks.chains.problems import ChainGrader, generate
from pair.tasks.tools.prompting import ToolPrompter

SLEEP_SECONDS, PROMPTS, GROUP_SIZE, REPEATS = 0.5, 4, 16, 3


class Instant(environment.Records):
    pass


class Slow(environment.Records):
    def read(self, key: str) -> str:
        """Read a record, slowly.

        Args:
            key: The record's key.
        """
        time.sleep(SLEEP_SECONDS)
        return super().read(key)


def measure(factory: str) -> tuple[float, int, int]:
    """The seconds that the rollouts take, their calls, and the most calls of any one."""
    folder = local_folder(Model("builtin-lookup"))
    settings = EnvironmentSettings(factory=f"{__file__}:{factory}")
    prompter = ToolPrompter(folder, settings, Prompting(), end_tokens(folder))
    actor = Actor(folder, Generation(), Compute(), environment=prompter.environment(32))
    prompts, seconds = prompter.encode(generate("lookup/validation", PROMPTS)), []
    for _ in range(REPEATS):
        sampler = actor.sampler(prompts, ChainGrader(), 1, seed=0)
        sampler.begin_step()
        began = time.perf_counter()
        sampler.sample(sampler.take(PROMPTS), GROUP_SIZE)
        seconds.append(time.perf_counter() - began)
    calls = [each.tool_calls for group in sampler.groups for each in group.rollouts]
    return median(seconds), sum(calls), max(calls)


def main() -> None:
    (instant, *_), (slow, calls, turns) = measure("Instant"), measure("Slow")
    print(f"{calls} calls in up to {turns} turns: {instant:.2f} s, or {slow:.2f} s with the sleep")
    print(f"each turn adds {(slow - instant) / turns / SLEEP_SECONDS:.2f} sleeps")


if __name__ == "__main__":
    main()

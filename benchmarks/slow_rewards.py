"""How far slow calls of a reward overlap: `python benchmarks/slow_rewards.py`.

Each figure is the time of 32 calls that sleep for half a second, over the time of one such sleep.
The first batch includes finding out that the reward waits, and starting its workers.
"""

import asyncio
import time
from contextlib import closing

from pair.core.problems import Grader, Problem

CALLS, SECONDS = 32, 0.5


def plain(problem: Problem, response: str) -> float:
    time.sleep(SECONDS)
    return 1.0


async def coroutine(problem: Problem, response: str) -> float:
    await asyncio.sleep(SECONDS)
    return 1.0


def ratio(grader: Grader) -> float:
    began = time.perf_counter()
    grader.grade([Problem("", "", "", "text")] * CALLS, [""] * CALLS)
    return (time.perf_counter() - began) / SECONDS


def main() -> None:
    # Workers import this file, and need none of these.
    from pair.core.settings import Grading
    from pair.integrations.rewards import FunctionGrader
    from pair.tasks.grading import make_grader

    for reward in (plain, coroutine):
        graders = {
            "in workers": make_grader(Grading(reward=f"{__file__}:{reward.__name__}")),
            "in this process": FunctionGrader(reward, lambda: (0, 0.0)),
        }
        for place, grader in graders.items():
            with closing(grader):
                first, later = ratio(grader), ratio(grader)
            print(f"{reward.__name__}, {place}: first batch {first:.1f}, second {later:.1f}")


if __name__ == "__main__":
    main()

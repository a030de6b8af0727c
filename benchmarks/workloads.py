"""The models, problems and batch shapes on which speed is measured."""

import random
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pair.core.problems import Grade, Grader, Problem
from pair.core.settings import Model
from pair.study.input_files import local_folder
from pair.tasks.chains.problems import ChainGrader, generate

POOL = 512
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Workload:
    folder: Path
    problems: list[Problem]
    """Their prompts are the exact text that the model reads."""
    grader: Grader
    prompts: int
    group_size: int
    max_tokens: int
    learning_rate: float
    seed: int = 0
    warmup_steps: int = 0
    """Of the learning rate, which is then constant."""
    max_gradient_norm: float | None = 1.0
    """TRL's default. None gives our loop its own."""
    lora_rank: int | None = None
    """For TRL's trainer and `PairTrainer`."""
    warms_up: bool = True
    """Whether those two take a step before the first that counts. A long step needs none."""


class RuleGrader:
    def reward(self, problem: Problem, response: str) -> bool:
        raise NotImplementedError

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        rewards = map(float, map(self.reward, problems, responses))
        return [Grade(each, "correct" if each else "wrong", each) for each in rewards]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return False

    def close(self) -> None:
        pass


class CoinGrader(RuleGrader):
    """Nearly every group is mixed, so a trainer cannot gain by skipping the backward pass."""

    def reward(self, problem: Problem, response: str) -> bool:
        return bool(zlib.crc32(response.encode()) % 2)


class LastNumberGrader(RuleGrader):
    def reward(self, problem: Problem, response: str) -> bool:
        return re.findall(r"\d+", response)[-1:] == [problem.gold]


def builtin() -> Workload:
    return Workload(local_folder(Model()), generate("train", POOL), ChainGrader(), 8, 16, 128, 1e-4)


def two_digit() -> Workload:
    folder, problems = local_folder(Model("builtin-two-digit")), generate("two_digit/train", 256)
    return Workload(folder, problems, ChainGrader(), 8, 16, 288, 1e-4)


def chats(name: str, questions: Sequence[tuple[str, int]]) -> tuple[Path, list[Problem]]:
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    from pair.study.input_files import PATTERNS

    folder = Path(snapshot_download(name, allow_patterns=[*PATTERNS], ignore_patterns="*/*"))
    tokenizer, problems = AutoTokenizer.from_pretrained(folder), []
    for index, (text, answer) in enumerate(questions):
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        problems.append(Problem(str(index), text, str(answer)))
    return folder, problems


def smollm2(name: str = SMOLLM2) -> Workload:
    draws = random.Random(0)
    pens = [(draws.randint(2, 20), draws.randint(2, 9)) for _ in range(POOL)]
    text = "A box holds {} pens. {} more are put in. How many pens does it hold now?"
    questions = [(text.format(had, added), had + added) for had, added in pens]
    return Workload(*chats(name, questions), LastNumberGrader(), 2, 8, 64, 1e-6)


def smollm2_long(name: str = SMOLLM2) -> Workload:
    """Worked answers of uneven length. The model seldom solves these, so the reward is a coin."""
    draws = random.Random(0)
    text = (
        "A shop packs {} pens in each of {} boxes, and then sells {} pens. How many are left? "
        "Explain your reasoning step by step."
    )
    pens = [[draws.randint(6, 30) for _ in range(3)] for _ in range(POOL)]
    questions = [
        (text.format(each, boxes, sold), each * boxes - sold) for each, boxes, sold in pens
    ]
    return Workload(*chats(name, questions), CoinGrader(), 1, 8, 512, 1e-6)


def random_qwen3(folder: Path) -> Workload:
    """`folder` holds a model from `random_qwen3.py`."""
    draws = random.Random(0)
    texts = (" ".join(f"t{draws.randrange(3, 150_000)}" for _ in range(128)) for _ in range(POOL))
    problems = [Problem(str(index), text, "") for index, text in enumerate(texts)]
    return Workload(folder, problems, CoinGrader(), 8, 16, 256, 1e-6)

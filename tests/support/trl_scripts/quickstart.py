"""In the manner of TRL's quickstart: a negative reward for length, and the default settings."""

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from pair.tasks.chains.problems import generate
from support.models import BUILTIN


def near_twenty_characters(completions, **kwargs):
    return [-abs(len(text) - 20) for text in completions]


trainer = GRPOTrainer(
    model=str(BUILTIN),
    reward_funcs=near_twenty_characters,
    args=GRPOConfig(
        "out", max_steps=3, max_completion_length=64, use_cpu=not torch.cuda.is_available()
    ),
    train_dataset=Dataset.from_list([{"prompt": each.prompt} for each in generate("train", 32)]),
)
trainer.train()

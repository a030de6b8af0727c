"""In the manner of open-r1's recipes: all weights in bfloat16, weighted rewards, and vLLM."""

from importlib.util import find_spec
from itertools import pairwise

import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from pair.tasks.chains.problems import generate
from support.models import BUILTIN


def accuracy(completions, solution, **kwargs):
    """None where the solution cannot be read."""
    pairs = zip(completions, solution, strict=True)
    return [
        float(chat[0]["content"].endswith(f"#{gold}")) if gold else None for chat, gold in pairs
    ]


def one_answer(completions, **kwargs):
    return [float(chat[0]["content"].count("#") == 1) for chat in completions]


def no_repetition(completions, **kwargs):
    texts = [chat[0]["content"] for chat in completions]
    pairs = [list(pairwise(text)) for text in texts]
    return [len(set(each)) / len(each) - 1 if each else 0.0 for each in pairs]


tokenizer = AutoTokenizer.from_pretrained(BUILTIN)
tokenizer.chat_template = "{{ messages[-1].content }}"
rows = [
    {"prompt": [{"role": "user", "content": each.prompt}], "solution": each.gold if row % 5 else ""}
    for row, each in enumerate(generate("train", 32))
]
config = GRPOConfig(
    "out",
    model_init_kwargs={"dtype": "bfloat16"},
    bf16=True,
    use_vllm=find_spec("vllm") is not None,
    vllm_max_model_length=256,
    gradient_checkpointing=True,
    gradient_checkpointing_kwargs={"use_reentrant": False},
    reward_weights=[1.0, 0.5, 0.25],
    learning_rate=2e-5,
    lr_scheduler_type="cosine_with_min_lr",
    lr_scheduler_kwargs={"min_lr_rate": 0.1},
    warmup_steps=0.1,
    beta=0.04,
    temperature=0.7,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_generations=8,
    max_completion_length=64,
    max_steps=3,
    log_completions=True,
    num_completions_to_print=1,
    logging_steps=1,
    save_strategy="epoch",
    report_to="none",
    seed=42,
    use_cpu=not torch.cuda.is_available(),
)
trainer = GRPOTrainer(
    model=str(BUILTIN),
    reward_funcs=[accuracy, one_answer, no_repetition],
    args=config,
    train_dataset=Dataset.from_list(rows),
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()

"""In the manner of the usual GSM8K notebook: chats, LoRA, and rewards that add up to about 3."""

import re

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from pair.tasks.chains.problems import generate
from support.models import BUILTIN


def texts(completions):
    return [chat[0]["content"] for chat in completions]


def correctness(completions, answer, **kwargs):
    pairs = zip(texts(completions), answer, strict=True)
    return [2.0 * (text.rpartition("#")[2] == gold) for text, gold in pairs]


def is_integer(completions, **kwargs):
    return [0.5 * text.rpartition("#")[2].isdigit() for text in texts(completions)]


def has_format(completions, **kwargs):
    return [0.5 * bool(re.fullmatch(r"[^#]+#[^#]+", text)) for text in texts(completions)]


def marks_less_clutter(completions, **kwargs):
    return [0.125 * ("#" in text) - 0.01 * len(text) for text in texts(completions)]


tokenizer = AutoTokenizer.from_pretrained(BUILTIN)
tokenizer.chat_template = "{{ messages[-1].content }}"
system = {"role": "system", "content": "Show your working, then # and the answer."}
rows = [
    {"prompt": [system, {"role": "user", "content": each.prompt}], "answer": each.gold}
    for each in generate("train", 32)
]
config = GRPOConfig(
    "out",
    learning_rate=5e-6,
    adam_beta2=0.99,
    weight_decay=0.1,
    warmup_steps=0.1,
    lr_scheduler_type="cosine",
    max_grad_norm=0.1,
    bf16=True,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=4,
    num_generations=8,
    max_completion_length=64,
    max_steps=3,
    logging_steps=1,
    save_steps=100,
    report_to="none",
    use_cpu=not torch.cuda.is_available(),
)
trainer = GRPOTrainer(
    model=AutoModelForCausalLM.from_pretrained(BUILTIN, dtype=torch.bfloat16),
    processing_class=tokenizer,
    reward_funcs=[marks_less_clutter, has_format, is_integer, correctness],
    args=config,
    train_dataset=Dataset.from_list(rows),
    peft_config=LoraConfig(
        r=16, lora_alpha=64, lora_dropout=0.05, target_modules="all-linear", task_type="CAUSAL_LM"
    ),
)
trainer.train()

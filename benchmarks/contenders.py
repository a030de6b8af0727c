"""Each trainer behind one call: train, and report after every step."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from workloads import Workload

from pair.core.keys import stream

ENDLESS = 10**6

Report = Callable[..., bool]
"""Takes a step's figures by name, and says whether to take another."""


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        began = now()
        result = function(*arguments, **options)
        seconds.append(now() - began)
        return result

    return call


def assemble(work: Workload, name: str = "grpo", compute: Any = None, **settings: Any) -> tuple:
    """The arguments of our training loop."""
    from pair.backends.training.actor import Actor
    from pair.core.problems import Prompt
    from pair.core.settings import Compute, Generation, Training
    from pair.methods import Context
    from pair.methods.registry import method_class

    training = Training(learning_rate=work.learning_rate, max_gradient_norm=work.max_gradient_norm)
    if work.warmup_steps:
        warmup = work.warmup_steps / ENDLESS
        training = replace(training, budget_steps=ENDLESS, lr_warmup_ratio=warmup)
    compute = compute or Compute()
    actor = Actor(work.folder, Generation(work.max_tokens), compute, training)
    prompts = [Prompt(each, tuple(actor.tokenizer.encode(each.prompt))) for each in work.problems]
    kind, shape = method_class(name), {"prompts": work.prompts, "group_size": work.group_size}
    method = kind(kind.Settings(**shape | settings), Context(work.seed, work.max_tokens, prompts))
    return (
        method,
        actor.sampler(prompts, work.grader, 10**12, work.seed),
        actor.engine,
        actor.learner(),
    )


def accuracy(work: Workload, weights: Mapping[str, torch.Tensor], samples: int = 1) -> float:
    """In percent, on the workload's problems. One sampler judges every trainer."""
    _, sampler, engine, _ = assemble(work)
    engine.load_weights(weights)
    sampler.begin_step()
    groups = sampler.take(len(work.problems))
    sampler.sample(groups, samples)
    return 100 * float(np.mean([group.reward_R for group in groups]))


def assemble_pair(work: Workload, compute: Any = None) -> tuple:
    """PAIR with fitted heads, and with no fallback, so that every step solves its design."""
    from pair.methods.pair.heads import pretrain_heads

    parts = assemble(work, "pair", compute, warmup_steps=0, fallback=False)
    scout = assemble(replace(work, problems=work.problems[::-1]), compute=compute)[1]
    scout.budget_tokens = 20_000
    parts[0].heads = pretrain_heads(scout, parts[0].prefix_tokens, seed=0)
    return parts


def train_ours(work: Workload, report: Report) -> None:
    from pair.backends.training.loop import train

    method, *others = assemble(work)
    sampling, columns = [], ("generated_tokens", "trained_tokens", "flops")
    before = dict.fromkeys(columns, 0)
    method.step = timed(method.step, sampling)
    for row in train(method, *others):
        tokens, trained, flops = (row[column] - before[column] for column in columns)
        if not report(tokens=tokens, trained=trained, sampling=sampling[-1], flops=flops):
            return
        before = row


def fit_vllm_to_cpu() -> None:
    """TRL passes on neither option. Compiling for a CPU takes many minutes."""
    from pair.backends.engines.vllm.startup import import_vllm

    vllm = import_vllm(torch.device("cpu"))
    from trl.generation import vllm_generation

    vllm_generation.LLM = partial(vllm.LLM, dtype="float32", enforce_eager=True)


def trl_trainer(
    work: Workload, scratch: str, tokens: list[int], drop_in: bool = False, **settings: Any
) -> Any:
    """TRL's GRPO with our loss, optimiser and order of prompts. `tokens` gets each step's count."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback
    from trl import GRPOConfig, GRPOTrainer

    if settings.get("use_vllm") and not torch.cuda.is_available():
        fit_vllm_to_cpu()
    kind = GRPOTrainer
    if drop_in:
        from pair.integrations.trl import PairTrainer

        kind = partial(PairTrainer, method="grpo")

    order = stream(work.seed, "epoch", 0).permutation(len(work.problems)).tolist()
    rows = [{"prompt": work.problems[index].prompt, "index": index} for index in order]

    def reward(completions: list[str], completion_ids: list, index: list[int], **_: Any) -> list:
        tokens.append(sum(map(len, completion_ids)))
        grades = work.grader.grade([work.problems[each] for each in index], completions)
        return [grade.reward for grade in grades]

    on_gpu = torch.cuda.is_available()
    micro_batch = settings.pop("per_device_train_batch_size", work.group_size)
    config = GRPOConfig(
        output_dir=scratch,
        seed=work.seed,
        num_generations=work.group_size,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=work.prompts * work.group_size // micro_batch,
        max_completion_length=work.max_tokens,
        learning_rate=work.learning_rate,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=work.warmup_steps,
        loss_type="grpo",
        beta=0.0,
        shuffle_dataset=False,
        use_cpu=not on_gpu,
        bf16=on_gpu,
        optim="adamw_torch_fused",
        gradient_checkpointing=False,
        disable_dropout=True,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{"max_steps": ENDLESS} | settings,
    )
    adapters = work.lora_rank and LoraConfig(r=work.lora_rank, target_modules="all-linear")
    trainer = kind(
        AutoModelForCausalLM.from_pretrained(work.folder, dtype=torch.float32),
        reward,
        config,
        Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(work.folder, padding_side="left"),
        peft_config=adapters,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def train_trl(work: Workload, report: Report, drop_in: bool = False, **settings: Any) -> None:
    from transformers import TrainerCallback

    tokens: list[int] = []
    sampling: list[float] = []
    trained_before = 0

    class Reporter(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            if not work.warms_up:
                report()

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            nonlocal trained_before
            trained = sum(tokens)
            if drop_in:
                trained = trainer._sampler.ledger.trained_tokens - trained_before
                trained_before += trained
            more = report(tokens=sum(tokens), trained=trained, sampling=sampling[-1])
            tokens.clear()
            control.should_training_stop = not more

    with TemporaryDirectory() as scratch:
        trainer = trl_trainer(work, scratch, tokens, drop_in, **settings)
        trainer.add_callback(Reporter())
        sample = "_collect" if drop_in else "_generate_and_score_completions"
        setattr(trainer, sample, timed(getattr(trainer, sample), sampling))
        trainer.train()

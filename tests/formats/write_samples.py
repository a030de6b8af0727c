"""Writes the samples of the present format version: `make samples`.

They are a tiny study, run by the real steps. It refuses to touch a version that has its samples.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from itertools import islice, product
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from support.samples import archive_of, pack

from pair.cli.settings import merged_settings
from pair.core import usercode
from pair.core.settings import Model
from pair.core.storage.documents import FORMAT_VERSION
from pair.methods.base import Method
from pair.methods.registry import METHODS, method_class
from pair.study.config.load import load_study
from pair.study.input_files import local_folder
from pair.study.jobs.deadline import DEADLINE, OutOfTime
from pair.study.jobs.job import JobState
from pair.study.jobs.manifest import write_manifest
from pair.study.local import stage
from pair.study.planning.plan import plan_study
from pair.study.tracking.destination import Receipts

STUDY = """\
study: sample
seeds: [0]
arms:
  pair: {learning_rate: 0.01, prefix_tokens: 2, monitor_every: 2}
  grpo: {}
contrast: [pair, grpo]
model: {name: model}
data:
  train: {source: train.jsonl}
  benchmarks:
    test: {source: test.jsonl}
  chat_template: false
grading: {reward: "reward.py:reward"}
generation: {max_tokens: 6}
training: {budget_tokens: 160, prompts: 2, group_size: 4, learning_rate: 0.01}
heads: {budget_share: 0.25}
search:
  learning_rates: [0.001, 0.01]
  extra_trials: 2
  problems: {source: validation.jsonl}
evaluation: {fractions: [0.5, 1.0], matched_steps: 2, samples: 2}
audit: {prompts: 16, group_size: 4, prefix_tokens: 2, head_tokens: 60, sweep: false, draws: 50}
compute: {device: cpu}
"""
REWARD = """\
def reward(problem, response):
    return float("0" in response)
"""
# At its true width, the sketch of one rollout would take 16 kB.
SKETCH_WIDTH = 31
DRAWINGS = (".html", ".pdf", ".png")


def run_step(job):
    usercode.pin(job.user_code)
    job.resolved().run()


def interrupt(job):
    """Run a job until it has saved its work once, as at a cluster's time limit."""
    with patch.dict(os.environ, {DEADLINE: "0"}):
        try:
            run_step(job)
        except OutOfTime:
            return
    raise AssertionError(f"{job.folder} finished before it could be interrupted")


def write_inputs():
    Path("study.yaml").write_text(STUDY)
    Path("reward.py").write_text(REWARD)
    prompts = ["".join(digits) + "4" for digits in islice(product("0123", repeat=3), 38)]
    # One benchmark problem is also a training problem, so that there is an overlap to record.
    sets = {"train": prompts[:33], "test": prompts[32:36], "validation": prompts[36:]}
    for name, texts in sets.items():
        rows = (json.dumps({"id": f"p{text}", "prompt": text}) + "\n" for text in texts)
        Path(f"{name}.jsonl").write_text("".join(rows))

    # Eight tokens are the special ones and the digits up to 4.
    sizes = {"vocab_size": 8, "hidden_size": 4, "intermediate_size": 4, "head_dim": 2}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(
        **sizes, **counts, max_position_embeddings=32, eos_token_id=1, pad_token_id=0
    )
    torch.manual_seed(0)
    model = transformers.Qwen3ForCausalLM(config)
    # A direction common to all states gives the audit a gradient that few prompts can show.
    model.get_input_embeddings().weight.data[:, 0] += 0.1
    model.save_pretrained("model")
    for path in local_folder(Model()).glob("tokenizer*"):
        shutil.copyfile(path, Path("model", path.name))


def write_results():
    settings = merged_settings([Path("study.yaml")], None, None)
    plan = plan_study(load_study(settings))
    stage(plan, [])
    while plan.waits:
        finish(job for job in plan.jobs.values() if not plan.waits_before(job.folder))
        plan = plan.remade()
    finish(plan.jobs.values())

    def leave_unfinished(kind, **changes):
        jobs = plan_study(load_study(settings | changes)).jobs
        # The untrained model's evaluation comes first.
        job = [each for each in jobs.values() if each.kind == kind][-1]
        finish(jobs[folder] for folder in job.inputs.values())
        start(job)
        interrupt(job)

    for name in METHODS:
        if method_class(name).state_dict is not Method.state_dict:
            own = {"pair": {"prefix_tokens": 2}, "vip": {"embedder": "model", "fraction": 1.0}}
            own["spo"] = {"probes": 1}
            arms = {name: {"learning_rate": 0.02} | own.get(name, {})}
            evaluation = {"fractions": [1.0]}
            leave_unfinished("train", arms=arms, contrast=[], evaluation=evaluation)
    arms, evaluation = {"pair": settings["arms"]["pair"]}, settings["evaluation"] | {"samples": 1}
    leave_unfinished("generate", arms=arms, contrast=[], evaluation=evaluation)

    Receipts(plan.root / "wandb" / "sent" / "destination").write("run-sample", {"rows": 3})


def start(job):
    job.folder.mkdir(parents=True)
    job.write()
    job.record(JobState(began=0.0))


def finish(jobs):
    for job in jobs:
        if job.manifest.exists():
            continue
        start(job)
        run_step(job)
        for path in list(job.folder.rglob("*")):
            if path.suffix in DRAWINGS:
                path.unlink()
        shutil.rmtree(job.folder / "resume", ignore_errors=True)
        write_manifest(job, "sample", 0)


def main():
    archive = archive_of(FORMAT_VERSION)
    if archive.exists():
        sys.exit(f"{archive} exists, and samples are never rewritten")
    with (
        tempfile.TemporaryDirectory() as draft,
        chdir(draft),
        patch("pair.analysis.audit.frozen.SKETCH_WIDTH", SKETCH_WIDTH),
        # A manifest would name this machine's kernel.
        patch("platform.platform", return_value=sys.platform),
    ):
        write_inputs()
        write_results()
        pack(draft, FORMAT_VERSION)


if __name__ == "__main__":
    main()

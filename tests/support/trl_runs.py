"""Short runs of `PairTrainer`, and the two independent answers that they are held to."""

import json
import shutil
from copy import copy
from itertools import groupby

import torch
from datasets import Dataset
from safetensors.torch import load_file, save_file
from trl import GRPOConfig, GRPOTrainer

from pair.backends.models.weights import whole
from pair.backends.training.actor import Actor
from pair.backends.training.learner import Learner
from pair.core.problems import Problem, Prompt
from pair.core.settings import Compute, Generation, Training
from pair.integrations.trl import PairTrainer
from pair.methods import Context
from pair.methods.registry import method_class
from pair.tasks.chains.problems import ChainGrader, generate
from support.models import BUILTIN, make_method

PROBLEMS = generate("train", 8)
ROWS = [{"prompt": each.prompt, "answer": each.gold} for each in PROBLEMS]
SEED, MAX_TOKENS, ROLLOUTS = 3, 64, 16
PAIR_SETTINGS = {"warmup_steps": 1, "fallback": False, "monitor_every": 2}
PAIR_CONFIG = {"max_steps": 3, "shuffle_dataset": True, "learning_rate": 0.05}


def untied_builtin(folder):
    """vLLM's CPU build repacks a tied output layer, which TRL's weights then never reach."""
    shutil.copytree(BUILTIN, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    stored = load_file(BUILTIN / "model.safetensors")
    stored["lm_head.weight"] = stored["model.embed_tokens.weight"].clone()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


def right(completions, answer, **_):
    pairs = zip(completions, answer, strict=True)
    return [float(text.endswith(f"#{gold}")) for text, gold in pairs]


def uneven(completion_ids, **_):
    """No group is flat, whatever the model."""
    return [sum(ids) % 5 / 4 for ids in completion_ids]


def make(model, out, config, kind=PairTrainer, reward=right, rows=ROWS, **keywords):
    """Plain gradient descent with no clipping, so that an update is the gradient itself."""
    processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    usual = {
        **{"max_steps": 2, "per_device_train_batch_size": ROLLOUTS // 2 // processes},
        **{"gradient_accumulation_steps": 2, "num_generations": 8, "seed": SEED},
        **{"max_completion_length": MAX_TOKENS, "shuffle_dataset": False},
        **{"optim": "sgd", "learning_rate": 0.01, "lr_scheduler_type": "constant"},
        **{"max_grad_norm": 0.0, "use_cpu": True, "bf16": False, "report_to": "none"},
        **{"save_strategy": "no", "logging_steps": 1, "disable_tqdm": True},
        **{"gradient_checkpointing": False, "vllm_max_model_length": 256},
    }
    args = GRPOConfig(str(out), **usual | config)
    torch.manual_seed(0)
    # TRL appends an environment's reward to the list that it is given.
    return kind(str(model), copy(reward), args, rows and Dataset.from_list(rows), **keywords)


def weights(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([whole(weight.detach()).flatten().cpu() for weight in trained])


def update(trainer, **options):
    before = weights(trainer.model)
    trainer.train(**options)
    return weights(trainer.model) - before


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def grpo_updates(model, out, config, others=({},), **keywords):
    """Our update, then `GRPOTrainer`'s on the same rollouts under each of `others`."""
    config = {"loss_type": "grpo", "vllm_importance_sampling_clip_max": 1.02} | config
    batches = []

    class Recorded(method_class("grpo")):
        def step(self, sampler):
            minibatches = super().step(sampler)
            batches.append([each for group in sampler.groups for each in group.rollouts])
            return minibatches

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_):
            start = self.accelerator.process_index * len(prompt_ids)
            mine = next(self.batches)[start : start + len(prompt_ids)]
            assert [list(each.prompt.tokens) for each in mine] == prompt_ids
            return [each.tokens for each in mine], [each.logprobs for each in mine], None

    found = [update(make(model, out, config, reward=uneven, method=Recorded, **keywords))]
    # The replayed rollouts were truncated already.
    theirs = config | {"vllm_importance_sampling_mode": "token_truncate"}
    theirs |= {"top_k": 0, "top_p": 1.0, "min_p": None}
    for other in others:
        trainer = make(model, out, theirs | other, Replaying, uneven, **keywords)
        trainer.batches = iter(batches)
        found.append(update(trainer))
    return found


def own_loop_update(model, engine, name="pair", settings=PAIR_SETTINGS):
    """What a study's parts do under `PAIR_CONFIG`."""
    actor = Actor(
        model, Generation(MAX_TOKENS, engine=engine), Compute(device="cpu"), Training(), 64
    )
    prompts = [
        Prompt(
            Problem(str(row), each.prompt, each.gold, "chain"),
            tuple(actor.tokenizer(each.prompt)["input_ids"]),
        )
        for row, each in enumerate(PROBLEMS)
    ]
    sampler = actor.sampler(prompts, ChainGrader(), 10**6, SEED)
    context = Context(SEED, MAX_TOKENS, prompts)
    method = make_method(name, context, prompts=2, group_size=8, **settings)
    learner = Learner(actor.policy, Training(max_gradient_norm=1e9))
    optimizer = torch.optim.SGD(learner.weights, PAIR_CONFIG["learning_rate"])
    before = weights(actor.policy.model)
    for _ in range(PAIR_CONFIG["max_steps"]):
        sampler.begin_step()
        (minibatch,) = method.step(sampler)
        actor.engine.release()
        learner.backward(minibatch)
        optimizer.step()
        optimizer.zero_grad()
    return weights(actor.policy.model) - before


def tool_updates(model, out, config, **keywords):
    """Our trainer and `GRPOTrainer` with their updates. TRL runs the tools again on our turns."""
    config = {"loss_type": "grpo", "max_completion_length": 120, "max_steps": 1} | config
    batches = []

    class Recorded(method_class("grpo")):
        def step(self, sampler):
            minibatches = super().step(sampler)
            batches.append([each for group in sampler.groups for each in group.rollouts])
            return minibatches

    class Replaying(GRPOTrainer):
        def _generate(self, prompts):
            start = self.accelerator.process_index * len(prompts)
            self.turns = list(map(turns_of, batches.pop(0)[start : start + len(prompts)]))
            return super()._generate(prompts)

        def _generate_single_turn(self, prompt_ids, *_, **__):
            going = [turns.pop(0) for turns in self.turns if turns]
            assert [before for before, _, _ in going] == prompt_ids
            return [turn for _, turn, _ in going], [row for _, _, row in going], None

    ours = make(model, out, config, method=Recorded, **keywords)
    found = update(ours)
    assert max(each.tool_calls for each in batches[0]) > 1
    config |= {"vllm_importance_sampling_mode": "token_truncate"}
    theirs = make(model, out, config, Replaying, **keywords)
    return ours, found, theirs, update(theirs)


def turns_of(rollout):
    """Each turn's context, tokens and log-probabilities."""
    before, logprobs, turns = list(rollout.prompt.tokens), iter(rollout.logprobs), []
    for is_observed, run in groupby(rollout.exchange.response, lambda token: token < 0):
        tokens = [~token if is_observed else token for token in run]
        if not is_observed:
            turns.append((list(before), tokens, [next(logprobs) for _ in tokens]))
        before += tokens
    return turns

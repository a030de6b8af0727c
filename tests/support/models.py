"""Small real models, and the parts that drive them."""

import copy
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
import transformers

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer
from pair.backends.training.actor import Actor
from pair.core.metered import MeteredSampler
from pair.core.problems import Grade, Problem, Prompt, Response
from pair.core.settings import Compute, Generation, Training
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.base import Context
from pair.methods.registry import method_class
from pair.tasks.chains.problems import ChainGrader, generate

BUILTIN = Path(str(files("pair.tasks.chains") / "model"))
VOCABULARY = 12
END = 0

SHAPE = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2}
SHAPE |= {"initializer_range": 0.15, "eos_token_id": END, "bos_token_id": 1, "pad_token_id": END}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48}
ARCHITECTURES = {
    "qwen3": ATTENTION | {"head_dim": 16},
    "qwen2": ATTENTION,
    "llama": ATTENTION,
    "gpt2": {"num_attention_heads": 4},
    # The fast paths leave these out: a sliding window with capped logits, ALiBi, no attention.
    "gemma2": ATTENTION | {"head_dim": 16, "sliding_window": 5, "final_logit_softcapping": 2.0},
    "bloom": {"num_attention_heads": 4},
    "mamba": {"state_size": 4},
}


def tiny_model(architecture="qwen3", seed=0, **changes):
    torch.manual_seed(seed)
    settings = SHAPE | ARCHITECTURES[architecture] | changes
    config = transformers.AutoConfig.for_model(architecture, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def untouched_copy(model):
    """The same weights with none of our hooks."""
    config = copy.deepcopy(model.config)
    twin = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    twin.load_state_dict(model.state_dict())
    return twin.to(model.device).eval()


def reference_logprobs(model, prompt, response, temperature=1.0):
    """One unpadded sequence through the model's own forward pass."""
    tokens = torch.tensor([[*prompt, *response]], device=model.device)
    logits = model(input_ids=tokens).logits[0, len(prompt) - 1 : -1].float()
    return (logits / temperature).log_softmax(-1)[range(len(response)), list(response)]


def flat_gradient(module):
    parts = [
        torch.zeros_like(weight) if weight.grad is None else weight.grad
        for weight in module.parameters()
    ]
    module.zero_grad()
    return torch.cat([part.flatten() for part in parts])


def toy_prompts(count=8):
    draws = np.random.default_rng(0)
    return [
        Prompt(
            Problem(f"toy-{index}", f"prompt {index}", "", features=(float(index), index % 3)),
            tuple(draws.integers(1, VOCABULARY, 2 + index % 5).tolist()),
        )
        for index in range(count)
    ]


def letters(responses):
    return ["".join(chr(ord("a") + token) for token in response) for response in responses]


def read_letters(responses, prompts):
    texts = zip(letters(responses), responses, strict=True)
    return [Response.of(text, tuple(tokens), text) for text, tokens in texts]


class RuleGrader:
    """Rewards by a rule on the text. By default, a first token from the upper half is right."""

    def __init__(self, rule=lambda text: text[0] >= "g"):
        self.rule = rule

    def grade(self, problems, responses):
        rewards = [float(self.rule(text)) for text in responses]
        return [Grade(reward, "correct" if reward == 1 else "wrong", reward) for reward in rewards]

    def has_answer(self, problem, text):
        return "l" in text

    def close(self):
        pass


class Toy:
    """A random tiny model with its policy, engine and sampler."""

    def __init__(
        self,
        grader=None,
        *,
        seed=0,
        max_tokens=12,
        budget=10**6,
        temperature=1.0,
        pool=8,
        model=None,
    ):
        self.model = model or tiny_model()
        self.prompts = toy_prompts(pool)
        self.policy = Policy(self.model, temperature)
        self.engine = TransformersEngine(self.model, [END], temperature)
        self.context = Context(seed, max_tokens, self.prompts)
        self.sampler = MeteredSampler(
            prompts=self.prompts,
            engine=self.engine,
            scorer=PolicyScorer(self.policy),
            grader=grader or RuleGrader(),
            decode=read_letters,
            max_tokens=max_tokens,
            budget_tokens=budget,
            seed=seed,
        )

    def method(self, name, **settings):
        return make_method(name, self.context, **settings)

    def step(self, method):
        self.sampler.begin_step()
        return method.step(self.sampler)


def make_method(name, context, **settings):
    cls = method_class(name)
    return cls(cls.Settings(**settings), context)


def builtin_actor(
    pool=64, budget=10**6, seed=0, folder=BUILTIN, device="cpu", training=None, **compute
):
    """The shipped model on the built-in task: (actor, sampler, context)."""
    actor = Actor(folder, Generation(), Compute(device=device, **compute), training or Training())
    encode = partial(actor.tokenizer, return_attention_mask=False)
    prompts = [
        Prompt(problem, tuple(encode(problem.prompt)["input_ids"]))
        for problem in generate("train", pool)
    ]
    context = Context(seed, actor.generation.max_tokens, prompts)
    return actor, actor.sampler(prompts, ChainGrader(), budget, seed), context


def second_epoch(name, folder, **settings):
    """Two steps on four prompts, with a save and load between: (sampler, settings, first rates)."""
    _, sampler, context = builtin_actor(pool=4)
    first, second = (make_method(name, context, group_size=8, **settings) for _ in range(2))
    sampler.begin_step()
    first.step(sampler)
    assert [len(group.rollouts) for group in sampler.groups] == [8] * 4
    rates = {group.prompt.id: group.reward_R.mean() for group in sampler.groups}
    write_tree(folder / "state", first.state_dict())
    second.load_state_dict(read_tree(folder / "state"))

    sampler.begin_step()
    second.step(sampler)
    return sampler, first.settings, np.array([rates[group.prompt.id] for group in sampler.groups])


def round_down(engine, gap):
    """Make an engine report log-probabilities that are too low by `gap`."""
    extend = engine.extend

    def rounded(requests):
        results = extend(requests)
        for each in results:
            each.logprobs = [value - gap for value in each.logprobs]
        return results

    engine.extend = rounded

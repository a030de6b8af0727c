"""Environments for tests: one that works on token ids, and a chat model that follows a script."""

import json
from concurrent.futures import Future

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from pair.backends.engines.turns import ToolEngine
from pair.core.engine import Continuation, Ending
from pair.core.environment import Reply
from pair.core.problems import Episode
from support.models import END, Toy, tiny_model


def ready(value):
    future = Future()
    future.set_result(value)
    return future


class TokenEnvironment:
    """A turn that begins with an odd token is a call, and that token decides the observation."""

    def __init__(self, vocabulary=12, added=()):
        self.vocabulary, self.added = vocabulary, added

    def observation(self, turn):
        return [(turn[0] + 1) % self.vocabulary, END] if turn[0] % 2 else None

    def open(self, key, prompt):
        return ready((*prompt.tokens, *self.added))

    def answer(self, key, turn, room):
        if room is None or not (observation := self.observation(turn)):
            return ready(Reply(episode=Episode(key, [])))
        if len(observation) >= room:
            return ready(Reply((), 1, 0, Episode(key, []), overflowed=True))
        return ready(Reply(observation, 1))

    def longest_call(self):
        return 0.0

    def overdue(self):
        return ""

    def release(self):
        pass


def toy_with_tools(environment=None, **settings):
    toy = Toy(**{"max_tokens": 24} | settings)
    toy.engine = ToolEngine(toy.engine, environment or TokenEnvironment(), toy.context.max_tokens)
    toy.sampler._engine, toy.sampler.has_tools = toy.engine, True
    return toy


def byte_tokenizer(template="qwen3", words=()):
    """A token for each byte, with a real model's markers and chat template, as TRL ships it."""
    from trl import chat_template_utils

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    alphabet += [each.replace(" ", "Ġ") for each in words]
    backend = Tokenizer(models.BPE({each: id for id, each in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
    tags = ("tool_call", "tool_response", "think")
    tokenizer.add_tokens([f"<{slash}{tag}>" for tag in tags for slash in ("", "/")])
    tokenizer.chat_template = getattr(chat_template_utils, f"{template}_chat_template")
    return tokenizer


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class ScriptedTurns:
    """An engine that writes each turn as `reply(text so far, key)` gives it."""

    prefill_tokens = 0

    def __init__(self, tokenizer, reply):
        self.tokenizer, self.reply, self.batches = tokenizer, reply, []

    def extend(self, requests):
        self.batches.append([each.key for each in requests])
        return list(map(self._turn, requests))

    def _turn(self, request):
        text = self.reply(self.tokenizer.decode(request.sequence), request.key)
        whole = [*self.tokenizer.encode(text), self.tokenizer.eos_token_id]
        tokens = whole[: request.new_tokens]
        return Continuation(tokens, [-1.0] * len(tokens), Ending.EOS if tokens == whole else None)

    def release(self):
        pass


def tool_caller(folder):
    """A random model with a real tool template, which calls `add` in most of its turns.

    Each call's body is one token, and the last token decides the next, so nothing is taught.
    """
    bodies = [json.dumps({"name": "add", "arguments": {"step": each}}) for each in (1, 2, "x")]
    tokenizer = byte_tokenizer(words=[*bodies, "Done."])
    *calls, done = range(256, 260)
    opening, closing, end = tokenizer.encode("<tool_call></tool_call><|im_end|>")
    successors = [
        (tokenizer.encode("\n"), [opening, done]),
        ([opening], calls),
        (calls, [closing]),
        ([closing, done], [end]),
    ]
    ends = dict.fromkeys(("eos_token_id", "pad_token_id"), end)
    model = tiny_model(vocab_size=len(tokenizer), head_dim=32, tie_word_embeddings=False, **ends)
    states, logits = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    states[:, :4] = logits[:, :4] = 0.0
    for axis, (last, following) in enumerate(successors):
        states[last, axis], logits[following, axis] = 30.0, 2.5
    logits[opening, 0] += 0.1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder

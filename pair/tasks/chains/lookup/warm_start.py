"""Rebuilds the shipped model: `python -m pair.tasks.chains.lookup.warm_start OUT`."""

import argparse
import random
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

from pair.tasks.chains.imitation import (
    Transcript,
    build_model,
    build_tokenizer,
    fixed_schedule,
    imitate,
    save,
)
from pair.tasks.chains.lookup.demonstrations import demonstrate
from pair.tasks.chains.lookup.environment import Records
from pair.tasks.chains.problems import LOOKUP, warm_start_chains
from pair.tasks.tools.toolset import Toolset

LAYERS = 2
STEPS = 800
# All of printable ASCII, so that the error of a failed call can be read in a stored response.
ALPHABET = "".join(map(chr, range(32, 127)))
WORDS = ("<user>", "<reply>", "<call>", "</call>", "<result>", "read", " key=")

CHAT_TEMPLATE = """\
{{- (tools or []) | map(attribute="function.name") | join(",") }}
{%- for message in messages %}
    {%- if message.role == "assistant" %}
        {{- "<reply>" }}
        {%- generation %}
            {{- message.content or "" }}
            {%- for call in message.tool_calls or [] %}
                {{- "<call>" ~ call.function.name }}
                {%- for name, value in call.function.arguments.items() %}
                    {{- " " ~ name ~ "=" ~ value }}
                {%- endfor %}
                {{- "</call>" }}
            {%- endfor %}
            {{- eos_token }}
        {%- endgeneration %}
    {%- else %}
        {{- ("<result>" if message.role == "tool" else "<user>") ~ message.content }}
    {%- endif %}
{%- endfor %}
{{- "<reply>" if add_generation_prompt else "" -}}
"""
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<reply>",
    "fields": {
        "tool_calls": {
            "open_pattern": r"<call>(?P<name>\w*)",
            "close": "</call>",
            "repeats": True,
            "content": "kv-lines",
            "content_args": {"line_sep": " ", "kv_sep": "="},
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
        "content": {"close": "<eos>", "content": "text"},
    },
}


def build_chat_tokenizer() -> PreTrainedTokenizerFast:
    tokenizer = build_tokenizer(ALPHABET)
    tokenizer.add_tokens([AddedToken(word, normalized=False) for word in WORDS])
    tokenizer.chat_template, tokenizer.response_template = CHAT_TEMPLATE, RESPONSE_TEMPLATE
    return tokenizer


def transcripts(tokenizer: Any, chats: list[list[dict[str, Any]]]) -> list[Transcript]:
    tools = Toolset(factory=Records).schemas(None)
    batch = tokenizer.apply_chat_template(chats, tools=tools, return_assistant_tokens_mask=True)
    return [
        [token if is_written else ~token for token, is_written in zip(*row, strict=True)]
        for row in zip(batch["input_ids"], batch["assistant_masks"], strict=True)
    ]


def warm_start(out: Path, seed: int) -> None:
    torch.manual_seed(seed)
    rng = random.Random(seed)
    tokenizer = build_chat_tokenizer()
    model = build_model(tokenizer, LAYERS)
    chats = (demonstrate(each.lookup_problem(""), rng) for each in warm_start_chains(rng, LOOKUP))
    imitate(
        model,
        fixed_schedule(STEPS),
        lambda count: transcripts(tokenizer, list(islice(chats, count))),
    )
    save(model, tokenizer, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the lookup task's model.")
    parser.add_argument("out", type=Path, help="folder for the model and its tokenizer")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warm_start(arguments.out, arguments.seed)

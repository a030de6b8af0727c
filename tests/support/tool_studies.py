"""A user's environment in one file, and a tiny model with Qwen3's template that calls its tools."""

import json

import torch
import yaml

from support.models import tiny_model
from support.tools import byte_tokenizer

ENVIRONMENT = '''
class Cupboard:
    def reset(self, hidden_in, **row):
        self.hidden_in, self.found = hidden_in, False
        return f"Find the key in {row['room']}."

    def open(self, drawer: str) -> str:
        """Open a drawer.

        Args:
            drawer: Its name.
        """
        self.found |= drawer == self.hidden_in
        return "<b>the key</b>" if drawer == self.hidden_in else "<b>dust</b>"

    def get_reward(self):
        return float(self.found)
'''
STUDY = yaml.safe_load("""
study: cupboard
model: {name: tiny}
environment: {factory: "cupboard.py:Cupboard", max_turns: 3}
data: {train: {source: train.jsonl}, benchmarks: {test: {source: test.jsonl}}}
generation: {max_tokens: 160}
training: {budget_steps: 3, prompts: 2, group_size: 4, learning_rate: 0.001}
evaluation: {fractions: [1.0], samples: 2}
audit: {enabled: false}
compute: {device: cpu}
arms: {grpo: {}}
""")
CALLS = [
    "\n" + json.dumps({"name": "open", "arguments": {"drawer": each}}) + "\n"
    for each in ("top", "low")
]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_files(folder):
    """The rows have no prompt and no gold."""
    (folder / "cupboard.py").write_text(ENVIRONMENT)
    for name, rooms in ("train", range(6)), ("test", range(6, 9)):
        rows = [{"room": f"room {n}", "hidden_in": ("top", "low")[n % 2]} for n in rooms]
        write_rows(folder / f"{name}.jsonl", rows)


def write_model(folder):
    """Each token decides the next. A turn opens either drawer or finishes, at random."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([*CALLS, "Finished."])
    tokenizer.save_pretrained(folder)
    end, ids = tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids
    model = tiny_model(
        vocab_size=len(tokenizer),
        eos_token_id=end,
        pad_token_id=end,
        initializer_range=0.02,
        max_position_embeddings=2048,
    )
    follows = [
        (list(tokenizer.get_vocab()), ["<tool_call>", "Finished."]),
        (["<tool_call>"], CALLS),
        (CALLS, ["</tool_call>"]),
        (["</tool_call>", "Finished."], [tokenizer.eos_token]),
    ]
    with torch.no_grad():
        for axis, (earlier, later) in enumerate(follows):
            model.get_input_embeddings().weight[ids(earlier), :4] = torch.eye(4)[axis]
            model.lm_head.weight[ids(later), axis] = 4
    model.save_pretrained(folder)

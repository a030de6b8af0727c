"""Turns problems into the token ids that a model reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from pair.tasks.maths.problems import with_instruction
from pair.tasks.problem import Problem, Prompt


def prompt_tokenizer(folder: Path) -> Any:
    # AutoTokenizer imports torch, which takes longer than tokenising most sets.
    if (folder / "tokenizer.json").exists():
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


def tokenise(problems: Sequence[Problem], tokenizer: Any) -> list[Prompt]:
    """Encode each prompt once, as a user's turn if the tokenizer has a chat template.

    If the tokenizer starts texts with BOS, a prompt gets one unless its template has written it.
    """
    texts = [
        with_instruction(problem.prompt) if problem.kind == "math" else problem.prompt
        for problem in problems
    ]
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    encoded = tokenizer(texts, add_special_tokens=False, truncation=False, verbose=False)
    probe = tokenizer("a", return_special_tokens_mask=True)
    bos = probe["input_ids"][:1] if probe["special_tokens_mask"][:1] == [1] else []
    return [
        Prompt(problem, tuple(tokens if tokens[:1] == bos else bos + tokens))
        for problem, tokens in zip(problems, encoded["input_ids"], strict=True)
    ]

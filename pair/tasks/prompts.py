"""Turns problems into the token ids that a model reads."""

from collections.abc import Sequence
from typing import Any

from pair.tasks.maths.problems import with_instruction
from pair.tasks.problem import Problem, Prompt


def tokenise(problems: Sequence[Problem], tokenizer: Any) -> list[Prompt]:
    """Encode each prompt once, as a user's turn if the tokenizer has a chat template.

    A template writes its own special tokens, so the tokenizer adds them only to plain prompts.
    """
    texts = [
        with_instruction(problem.prompt) if problem.kind == "math" else problem.prompt
        for problem in problems
    ]
    is_chat = bool(tokenizer.chat_template)
    if is_chat:
        chats = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    encoded = tokenizer(texts, add_special_tokens=not is_chat, truncation=False, verbose=False)
    return [
        Prompt(problem, tuple(tokens))
        for problem, tokens in zip(problems, encoded["input_ids"], strict=True)
    ]

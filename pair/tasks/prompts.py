"""Turns problems into the token ids that a model reads."""

from collections.abc import Sequence
from typing import Any

from pair.tasks.maths.problems import with_instruction
from pair.tasks.problem import Problem, Prompt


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
    bos = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    return [
        Prompt(problem, tuple(tokens if tokens[:1] == bos else bos + tokens))
        for problem, tokens in zip(problems, encoded["input_ids"], strict=True)
    ]

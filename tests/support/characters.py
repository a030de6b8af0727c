"""A tokenizer of one character a token, which shows a prompt as the model reads it."""

import string

from tokenizers import Tokenizer, decoders, models, processors
from transformers import PreTrainedTokenizerFast

from pair.tasks.prompts import tokenise

TURN = "U:{{ messages[0].content }}{% if add_generation_prompt %} A:{% endif %}"


def character_tokenizer(frame="<s> $A", template=None):
    vocabulary = {token: index for index, token in enumerate(["<s>", "</s>", *string.printable])}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.decoder = decoders.Fuse()
    backend.post_processor = processors.TemplateProcessing(
        single=frame, special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def rendered(problem, template=None, **settings):
    tokenizer = character_tokenizer("$A", template)
    return tokenizer.decode(list(tokenise([problem], tokenizer, **settings)[0].tokens))

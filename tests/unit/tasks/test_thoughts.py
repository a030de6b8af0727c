from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from pair.analysis.audit.frozen import _GradedOnce
from pair.analysis.evaluation.responses import plan_attempts, sample_responses, stored_responses
from pair.backends.models.responses import ResponseReader
from pair.core.engine import Continuation, Ending
from pair.core.metered import MeteredSampler
from pair.core.problems import Problem
from pair.core.rollouts import Rollout
from pair.tasks.code.solutions import solution
from pair.tasks.maths.answers import final_answer
from pair.tasks.maths.grader import MathGrader
from pair.tasks.prompts import tokenise
from pair.tasks.templates import TAG, thought_markers
from pair.tasks.thoughts import KNOWN_MARKERS, after_thought

PROBLEM = Problem("1", "What is 3 + 4?", "7")
GUESS, ANSWER = r"Perhaps \boxed{7}, but", r"It is \boxed{8}."
HARMONY = (
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
)
FAMILIES = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    HARMONY,
]


def template(turn="{{ m.content }}", start=""):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n" + turn + "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + start + "{% endif %}"
    )


def make_tokenizer(chat_template=None, special=(), ordinary=()):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({each: index for index, each in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>", *special])
    backend.add_tokens(list(ordinary))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    )


def read(tokenizer, *texts, problem=PROBLEM, **settings):
    (prompt,) = tokenise([problem], tokenizer, **settings)
    tokens = [tokenizer.encode(text) for text in texts]
    return ResponseReader(tokenizer)(tokens, [prompt.tokens] * len(texts))


def answers(tokenizer, *texts, **settings):
    return [final_answer(response) for response in read(tokenizer, *texts, **settings)]


@pytest.mark.parametrize(("opening", "closing"), [*FAMILIES, ("analysis", "assistantfinal")])
def test_known_families_need_no_tokenizer(opening, closing):
    assert final_answer(opening + GUESS) is None
    assert final_answer(opening + GUESS + closing + "I give up.") is None
    assert final_answer(opening + GUESS + closing + ANSWER) == "8"
    assert solution(opening + "So:\n```python\nprint(1)\n```", "") is None


def test_a_thought_is_closed_only_by_its_own_marker():
    assert after_thought("<think>a[/THINK]b") == ""
    assert after_thought("<think>a[THINK]b</think>c") == "c"
    assert after_thought("a</think>b<think>c") == "b"


@pytest.mark.parametrize(("opening", "closing"), FAMILIES)
def test_markers_that_are_special_tokens(opening, closing):
    tokenizer = make_tokenizer(template(), special=TAG.findall(opening + closing))
    texts = opening + GUESS, f"{opening}{GUESS}{closing}Answer: 8<|im_end|>", ANSWER
    assert answers(tokenizer, *texts) == [None, "8", "8"]
    for text, response in zip(texts, read(tokenizer, *texts), strict=True):
        assert list(response.tokens) == tokenizer.encode(text)
        assert response == tokenizer.decode(response.tokens, skip_special_tokens=True)


@pytest.mark.parametrize("kind", ["special", "ordinary"])
@pytest.mark.parametrize("lead", ["", "\n", "\nOkay,"])
@pytest.mark.parametrize("markers", [("<think>", "</think>"), ("<|mull_start|>", "<|mull_end|>")])
def test_a_thought_that_the_template_opens(markers, lead, kind):
    tokenizer = make_tokenizer(template(start=markers[0] + lead), **{kind: markers})
    assert answers(tokenizer, GUESS, GUESS + markers[1] + ANSWER) == [None, "8"]


@pytest.mark.parametrize("kind", ["special", "ordinary"])
def test_markers_inside_a_program_are_part_of_it(kind):
    tokenizer = make_tokenizer(template(start="<think>"), **{kind: ["<think>", "</think>"]})
    code = "TAGS = '<think>', '</think>'\n"
    block = f"\n```python\n{code}```\n"
    responses = read(tokenizer, f"Hm.</think>{block}", block + block)
    assert [solution(response, "") for response in responses] == [code, None]


def test_the_prompt_decides_whether_a_thought_is_open():
    start = "<think>{% if enable_thinking is false %}</think>{% endif %}"
    tokenizer = make_tokenizer(template(start=start))
    assert answers(tokenizer, ANSWER, thinking=True) == [None]
    assert answers(tokenizer, ANSWER, thinking=False) == ["8"]
    assert answers(tokenizer, ANSWER, chat_template=False) == ["8"]
    assert answers(make_tokenizer(), ANSWER, instruction="Assistant: <think>") == [None]
    assert answers(make_tokenizer(template()), ANSWER, instruction="Begin with <think>") == ["8"]


WRITES = "{% if m.thinking %}OPEN{{ m.thinking }}CLOSE{% endif %}{{ m.content }}"


@pytest.mark.parametrize(
    ("opening", "closing", "turn", "start"),
    [
        ("<|reason_begin|>", "<|reason_end|>", "{{ m.content }}", ""),
        ("<mull>", "</mull>", "{{ m.content.split('CLOSE')[-1] }}", ""),
        ("<mull>", "</mull>", "{{ m.content }}", "{{ 'OPENCLOSE' if enable_thinking is false }}"),
        ("<|aside|>", "<|aloud|>", WRITES, ""),
        ("<|lane|>draft<|go|>", "<|lane|>reply<|go|>", WRITES, ""),
    ],
)
def test_an_unseen_family(opening, closing, turn, start):
    chat_template = template(turn, start).replace("OPEN", opening).replace("CLOSE", closing)
    tokenizer = make_tokenizer(chat_template, special=TAG.findall(opening + closing))
    texts = opening + GUESS, opening + GUESS + closing, opening + GUESS + closing + "Answer: 8"
    assert answers(tokenizer, *texts, ANSWER) == [None, None, "8", "8"]


def test_other_pairs_of_tags_are_no_thoughts():
    tags = ["<answer>", "</answer>", "<tool_call>", "</tool_call>"]
    tokenizer = make_tokenizer(template(start="<answer>"), special=tags)
    assert set(thought_markers(tokenizer)) == set(KNOWN_MARKERS)


@pytest.mark.parametrize(
    ("name", "opening", "closing"),
    [
        ("deepseek_r1_distill", "", "</think>"),
        ("qwen3_5_think", "", "</think>"),
        ("qwen3", "<think>", "</think>"),
        ("mistral_medium_3_5", "[THINK]", "[/THINK]"),
        ("gemma4", "<|channel>thought\n", "<channel|>"),
        ("gptoss", *HARMONY),
        ("llama3_1", "<think>", "</think>"),
    ],
)
def test_published_templates(name, opening, closing):
    import trl

    text = (Path(trl.__file__).parent / f"chat_templates/{name}.jinja").read_text()
    tokenizer = make_tokenizer(text, special=TAG.findall(text + opening + closing))
    assert answers(tokenizer, opening + GUESS, opening + GUESS + closing + ANSWER) == [None, "8"]
    assert answers(tokenizer, ANSWER) == ["8" if opening else None]


@pytest.fixture
def thinker():
    """The template opens a thought, and only a special token tells these two responses apart."""
    tokenizer = make_tokenizer(template(start="<think>"), special=["<think>", "</think>"])
    texts = [f"Hm.{marker}{' ' * 40}\\boxed{{7}}" for marker in ("", "</think>")]
    (prompt,) = tokenise([PROBLEM], tokenizer)
    return ResponseReader(tokenizer), prompt, [tokenizer.encode(text) for text in texts]


@pytest.mark.parametrize("wrap", [lambda grader: grader, _GradedOnce])
def test_the_sampler_and_the_audit_pay_no_guess(thinker, wrap):
    reader, prompt, responses = thinker
    with closing(MathGrader()) as grader:
        parts = {"engine": None, "scorer": None, "grader": wrap(grader), "decode": reader}
        sampler = MeteredSampler(prompts=[prompt], max_tokens=99, budget_tokens=99, seed=0, **parts)
        rollouts = [Rollout(prompt, 0, tokens=each, ending=Ending.LENGTH) for each in responses]
        sampler.grade(rollouts)
        assert [rollout.grade.reward for rollout in rollouts] == [0, 1]
        for last, found in [(None, [False, True]), (20, [False, True]), (3, [False, False])]:
            assert [sampler.has_answer(prompt, each, last) for each in responses] == found


def test_stored_responses_keep_their_thoughts(thinker):
    reader, prompt, responses = thinker

    class Engine:
        def extend(self, requests):
            return [Continuation(each, [], Ending.EOS) for each in responses]

    attempts = plan_attempts({"test": [prompt]}, seed=0, samples=lambda _: 2, max_tokens=99)
    table = sample_responses(Engine(), reader, attempts, 0)
    assert [final_answer(each) for each in stored_responses(table)] == [None, "7"]
    assert [list(each.tokens) for each in stored_responses(table)] == responses
    text_only = pl.DataFrame({"response": ["<think>" + GUESS, ANSWER], "token_ids": [None, None]})
    assert [final_answer(each) for each in stored_responses(text_only)] == [None, "8"]

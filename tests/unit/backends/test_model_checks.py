"""What a model's files rule out, and which tokens end its responses."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.families import letter_tokenizer, prepared, save_checkpoint
from support.models import END
from tokenizers import AddedToken

from pair.backends.engines.factory import make_engine
from pair.backends.models.configs import require_steady_rope
from pair.backends.models.loading import load_model
from pair.core.engine import Ending, Request
from pair.core.problems import Problem
from pair.core.settings import Compute, Generation, Model
from pair.errors import UserError
from pair.standalone import Collector
from pair.study.config.load import check_model
from pair.tasks.templates import end_of_turn

CPU = Compute(device="cpu")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "t5", "is_encoder_decoder": True}, "encoder-decoder"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "an encoder"),
        ({"model_type": "qwen3", "architectures": ["Qwen3ForSequenceClassification"]}, "reward"),
        ({"model_type": "qwen3", "quantization_config": {"quant_method": "awq"}}, "quantised"),
        (
            {"model_type": "qwen3_5", "text_config": {"quantization_config": {"bits": 4}}},
            "quantised",
        ),
        ({"model_type": "rwkv"}, "recurrent state"),
        ({"dim": 4096}, "no model_type"),
        ([], "cannot be read"),
    ],
)
def test_planning_refuses_what_the_config_rules_out(config, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"^model.name: .*{cause}"):
        check_model(Model(str(tmp_path)))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "remote code"),
        ({"model_type": "own"}, "does not know the type own"),
        ({"model_type": "t5"}, "not a causal language model: t5 is an encoder-decoder"),
        ({"model_type": "bert", "architectures": ["BertModel"]}, "not a causal.*has no head"),
        ({"model_type": "clip"}, "cannot run the text model of clip"),
    ],
)
def test_the_model_job_refuses_what_only_transformers_knows(config, cause, tmp_path):
    save_checkpoint("llama", tmp_path / "origin")
    (tmp_path / "origin" / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"^model.name: .*{cause}"):
        prepared(tmp_path / "origin", tmp_path / "job")


@pytest.mark.parametrize("family", ["llama", "qwen3_vl"])
def test_a_missing_weight_is_never_drawn_at_random(family, tmp_path):
    save_checkpoint(family, origin := tmp_path / "origin")
    weights = load_file(origin / "model.safetensors")
    kept = {name: weight for name, weight in weights.items() if "1.mlp.up_proj" not in name}
    save_file(kept, origin / "model.safetensors")
    with pytest.raises(UserError, match=r"^model.name: .*lacks 1 of the weights.*up_proj"):
        prepared(origin, tmp_path / "job")
    with pytest.raises(UserError, match="lacks 1 of the weights"):
        load_model(origin, Generation(), CPU)


@pytest.mark.parametrize(
    "config",
    [
        {
            "original_max_position_embeddings": 32,
            "rope_scaling": {"type": "su", "long_factor": [2]},
        },
        {"rope_parameters": {"long_factor": [2], "original_max_position_embeddings": 32}},
        {"max_position_embeddings": 32, "rope_scaling": {"type": "dynamic"}},
        {"max_position_embeddings": 32, "rope_parameters": {"full": {"rope_type": "dynamic"}}},
    ],
)
def test_rope_that_rescales_is_refused_only_past_its_length(config):
    require_steady_rope(config, 12, 20)
    with pytest.raises(UserError, match="RoPE rescales all positions once a sequence passes 32"):
        require_steady_rope(config, 13, 20)


def chat_tokenizer(turn, last=""):
    tokenizer = letter_tokenizer()
    tokenizer.add_tokens([AddedToken(each, special=True) for each in ("<eot>", "<next>")])
    tokenizer.add_tokens(["</answer>", "\n"])
    tokenizer.chat_template = "{% for m in messages %}" + turn + "{% endfor %}" + last
    return tokenizer


@pytest.mark.parametrize(
    ("turn", "last", "expected"),
    [
        ("<next>{{ m.content }}<eot>\n", "", "<eot>"),
        ("{{ m.content }}\n<eot>", "<end>", "<eot>"),
        ("{{ m.content }}</answer><eot>", "", "<eot>"),
        ("{{ m.content }}\n</answer>", "", "</answer>"),
        ("{{ m.content }}{{ '<eot>' if loop.last else '<next>' }}", "", "<eot>"),
        ("<next>{{ m.content }}", "", "<next>"),
        ("b: {{ m.content }}\n", "", None),
        ("{{ raise_exception('no') }}", "", None),
    ],
)
def test_the_end_of_turn_is_read_from_the_template(turn, last, expected):
    tokenizer = chat_tokenizer(turn, last)
    assert end_of_turn(tokenizer) == (expected and tokenizer.convert_tokens_to_ids(expected))


def test_an_undeclared_end_of_turn_ends_responses(tmp_path):
    model, tokenizer = (
        save_checkpoint("llama", tmp_path, vocab_size=16),
        chat_tokenizer("{{ m.content }}<eot>"),
    )
    tokenizer.save_pretrained(tmp_path)
    closing = tokenizer.convert_tokens_to_ids("<eot>")
    engine = make_engine(tmp_path, Generation(), CPU, 2)
    results = engine.extend([Request(key, (1, 2), 20) for key in range(32)])
    assert {each.tokens[-1] for each in results if each.ending is Ending.EOS} == {END, closing}

    problems = [Problem(str(index), "bcd", "1") for index in range(4)]
    collector = Collector(
        "grpo", model, tokenizer, problems, max_tokens=20, budget_tokens=10**4, prompts=4
    )
    with torch.no_grad():
        (minibatch,) = collector.step()
    collected = [sample.exchange.response for sample in minibatch.samples]
    for responses in (collected, [each.tokens for each in results]):
        assert any(response[-1] == closing for response in responses)
        assert not any(closing in response[:-1] for response in responses)

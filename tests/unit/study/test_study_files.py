"""Study files are read as their authors meant, or refused with a line."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from snakemake.cli import parse_config
from snakemake.common.configfile import load_configfile
from snakemake.utils import update_config
from support import ROOT

from pair.errors import UserError
from pair.study.config.arms import resolve_arms
from pair.study.config.files import read_settings, read_study
from pair.study.config.load import load_study

ARMS = "arms: {grpo: }\n"
SEEDED = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", autouse=True)
def study_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("study"))
        yield


def saved(text, name="study.yaml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


def read(text, *overrides):
    return read_study([saved(text)], overrides)


def aliases(template, levels):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{level}: &a{level} {template.replace('@', f'*a{level - 1}')}\n"
        for level in range(1, levels)
    )


REFUSED = [
    ("training: {prompts: 1}\nseeds: [0]\ntraining: {}", 3, "'training' is given twice.*line 1"),
    ("arms:\n  grpo:\n  'grpo': {}", 3, "'grpo' is given twice.*line 2"),
    ('{\n\t"seeds": [0],\n\t"seeds": [1]\n}', 3, "'seeds' is given twice"),
    ('data:\n  instruction: "Put it\n    in \\boxed{}."', 3, r"\\boxed.*single quotes"),
    ('{"data":\n{"instruction": "In \\boxed{}."}}', 2, r"\\boxed.*double the backslash"),
    *(
        (f'data:\n  instruction: "Use \\{command}{{}}."', 2, "single quotes")
        for command in ("frac", "text", "right", "neq", "alpha", "sqrt", "underline", "Pi")
    ),
    ("seeds: [0\narms: {}", 2, "flow sequence on line 1"),
    ("arms:\n\tgrpo: {}", 2, "spaces, not tabs"),
    ("data:\n  instruction: End with Answer: 5", 2, "colon"),
    ("data:\n  instruction: {{answer}}", 2, "single quotes"),
    ("seeds: [0]\n---\nseeds: [1]", 2, "single document"),
    ("\nseeds: *absent", 2, "undefined alias"),
    ("\narms: {<<: 1}", 2, "merging"),
    ("\nseeds: " + "[" * 2000 + "]" * 2000, 2, "nested at most 50"),
    ('{"seeds":\n' + "[" * 2000 + "]" * 2000 + "}", 2, "nested at most 50"),
    (aliases("[@]", 100), 49, "nested at most 50"),
    (aliases("[@, @, @, @, @, @, @, @, @, @]", 12), 7, "aliases expand"),
    (aliases("{<<: [@, @, @, @, @, @, @, @, @, @]}", 12), 7, "aliases expand"),
    ("\nseeds: &loop [*loop]", 2, "block that holds it"),
    ("\nstudy: !!python/name:os.getcwd", 2, "tag"),
    ("\nseeds: !!set {1}", 2, "tag"),
    ("\nseeds: [!!int one]", 2, "no valid int"),
    ("cluster:\n  hours: {train: 12:00:00}", 2, "one number"),
    ("\nstudy: café".encode("latin-1"), 2, "UTF-8"),
    ("\nstudy: a\0", 2, "not allowed"),
    ("", 1, "holds keys"),
    ("- grpo", 1, "holds keys"),
]


@pytest.mark.parametrize(("text", "line", "cause"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_refusal_is_one_line_with_the_file_and_line(text, line, cause):
    ending = b"\n\n" if isinstance(text, bytes) else "\n\n"
    with pytest.raises(UserError, match=rf"^study\.yaml, line {line}: .*{cause}.*\Z"):
        read(text + ending)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"'In \boxed{}.'", r"In \boxed{}."),
        (r"In \boxed.", r"In \boxed."),
        (r'"In \\boxed{}."', r"In \boxed{}."),
        (r'"Think.\nnow\n\nAnswer:\t\"\u00e9\"\r\n"', 'Think.\nnow\n\nAnswer:\t"é"\r\n'),
        ("null", None),
        ("'null'", "null"),
        ("no", "no"),
    ],
)
def test_text_is_the_same_in_a_file_and_on_the_command_line(written, meant):
    assert read(f"{ARMS}data:\n  instruction: {written}").data.instruction == meant
    study = read(ARMS + "data: {instruction: old}", f"data={{instruction: {written}}}")
    assert study.data.instruction == meant


def test_null_on_the_command_line_unsets_a_number():
    study = read(ARMS + "training: {lora_rank: 8, prompts: 3}", "training={lora_rank: null}")
    assert (study.training.lora_rank, study.training.prompts) == (None, 3)


@pytest.mark.parametrize(
    "name", ["2025.10", "off", "no", "007", "2025-01-02", "1_0", "1e3", "null"]
)
def test_a_name_stays_as_it_is_written(name):
    entries = {
        "study": name,
        "arms": f"{{{name}: {{method: grpo}}, false: {{method: rloo}}}}",
        "contrast": f"[{name}, false]",
        "only": f"{name},false",
        "rerun": f"[{name}]",
        "data": f"{{benchmarks: {{{name}: {{source: chains/test}}}}}}",
    }
    in_file = read("".join(f"{key}: {value}\n" for key, value in entries.items()))
    assert in_file == read_study([], [f"{key}={value}" for key, value in entries.items()])
    assert list(in_file.arms) == in_file.contrast == in_file.only == [name, "false"]
    assert [in_file.study] == in_file.rerun == list(in_file.data.benchmarks) == [name]


def test_switches_and_a_methods_own_settings_keep_their_yaml_meaning():
    text = """
        data: {thinking: no}
        audit: {enabled: off}
        arms:
          own: &own {flag: on, table: {1: 2.50, yes: [0x10, 1e-4]}, grid: {rate: [1.0e-4]}}
          other: {<<: *own, flag: off}
    """
    assert read_settings([saved(text)], []) == yaml.safe_load(text)
    words = ["arms={own: {mode: off, grid: {rate: [0.50]}}}"]
    assert read_settings([], words) == parse_config(words)


@pytest.mark.parametrize("number", ["1e3", "1E+3", "1.0e3", "0.1e+4", "1_000", "01000"])
def test_spellings_of_a_whole_number(number):
    text = f"{{training: {{budget_tokens: {number}}}, seeds: [{number}], "
    text += f"arms: {{grpo: {{prompts: {number}}}}}}}"
    study = read(text, f"evaluation={{matched_steps: {number}}}")
    found = [study.training.budget_tokens, *study.seeds, study.evaluation.matched_steps]
    assert repr([*found, resolve_arms(study)[0].settings.prompts]) == repr([1000] * 4)


@pytest.mark.parametrize("number", ["1.25e1", "1e-3", "100.000", "1e999999999"])
def test_an_error_about_a_key_says_where_it_was_set(number):
    message = r"^training\.budget_tokens must be a whole number.* \({}\)$"
    with pytest.raises(UserError, match=message.format("study.yaml, line 3")):
        read(f"{ARMS}training:\n  budget_tokens: {number}", "training={prompts: 1}")
    with pytest.raises(UserError, match=message.format("--config")):
        read(ARMS + "training: {budget_tokens: 1}", f"training={{budget_tokens: {number}}}")


@pytest.mark.parametrize("word", ["seeds", "seeds=[0", "arms={a: , a: }", 'data={a: "\\frac"}'])
def test_a_bad_override_is_one_line(word):
    with pytest.raises(UserError, match=r"^--config.*\Z"):
        read(ARMS, word)


def test_json_and_a_byte_order_mark():
    data = {"arms": {"own": {"rate": 1e-07, "most": float("inf")}}, "data": {"instruction": "🙂/"}}
    for text in (json.dumps(data, indent="\t"), json.dumps(data, separators=",:"), yaml.dump(data)):
        assert read_settings([saved("\ufeff" + text.replace("\n", "\r\n"))], []) == data


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_shipped_studies_mean_what_they_do_to_snakemake(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert read_study([path], []) == load_study(load_configfile(path))


def mappings(values):
    return st.dictionaries(st.sampled_from(["aa", "bb"]), values)


LAYERS = st.lists(mappings(st.recursive(st.sampled_from(["x", ["y"]]), mappings)), max_size=3)


@SEEDED
@given(LAYERS, LAYERS)
def test_layers_merge_as_in_snakemake(in_files, in_words):
    files = [saved(yaml.dump(layer), f"{index}.yaml") for index, layer in enumerate(in_files)]
    words = [f"{key}={json.dumps(value)}" for layer in in_words for key, value in layer.items()]
    expected = {}
    for layer in [*map(load_configfile, files), parse_config(words)]:
        update_config(expected, layer)
    assert read_settings(files, words) == expected


PIECES = [*"[]{},\"'\\\n\t#|?=~", ": ", "- ", " ", "&a ", "*a", "<<", "!!int ", "!!binary "]
PIECES += ["2025-13-01", "2025-01-01", "0x_", "\\U99999999", "seeds", "arms", "1:30"]


@settings(SEEDED, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_is_refused_or_gives_data_that_json_can_hold(text):
    with suppress(UserError):
        assert json.dumps(read_settings([saved(f"key: {text}")], []))


def test_merging_leaves_text_and_a_methods_own_keys_alone():
    first = saved("arms: {own: {table: {1: a, null: c}, text: old}}", "first.yaml")
    second = saved("arms: {own: {text: '???', more: '${x', table: {'1': b}}}", "second.yaml")
    assert read_settings([first, second], [])["arms"]["own"] == {
        "table": {1: "a", "1": "b", None: "c"},
        "text": "???",
        "more": "${x",
    }


def test_the_deepest_file_that_is_allowed_can_be_merged():
    text = "{a: " * 49 + "1" + "}" * 49
    assert read_settings([saved(text)] * 2, []) == yaml.safe_load(text)

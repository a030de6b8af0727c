import contextlib
import re
from dataclasses import asdict, fields, is_dataclass
from typing import get_type_hints

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from pair.core.sections import build_section
from pair.core.settings import ProblemSet
from pair.errors import UserError
from pair.methods.registry import METHODS, method_class
from pair.study.config.arms import resolve_arms
from pair.study.config.load import load_study
from pair.study.config.schema import Study

CONFIG = ROOT / "config"

OWN = """
from dataclasses import dataclass
from pathlib import Path
from pair.methods import Method, MethodSettings
class Own(Method):
    @dataclass
    class Settings(MethodSettings):
        {}
    def step(self, sampler): ...
"""


def load(text=""):
    return load_study({"arms": {"grpo": None}} | (yaml.safe_load(text) or {}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1", "seed is not a setting; did you mean seeds?"),
        ("training: {budget_token: 1}", "training.budget_token is not a setting; did you mean"),
        ("training: {zzz: 1}", "training.zzz is not a setting; the keys are budget_tokens"),
        ("training: 5", "training must hold keys and values"),
        ("training: {prompts: many}", "training.prompts must be a whole number, not 'many'"),
        ("training: {prompts: 2.5}", "training.prompts must be a whole number"),
        ("training: {prompts: true}", "training.prompts must be a whole number"),
        ("training: {prompts: null}", "training.prompts must be a whole number"),
        ("training: {prompts: [1]}", "training.prompts must be a whole number"),
        ("training: {prompts: '???'}", "training.prompts must be a whole number"),
        ("training: {prompts: '${seeds}'}", "training.prompts must be a whole number"),
        ("training: {prompts: 0}", "training.prompts must be above zero"),
        ("training: {learning_rate: .nan}", "training.learning_rate must be above zero"),
        ("compute: {device: tpu}", "compute.device must be one of auto, cpu, cuda"),
        ("evaluation: {fractions: [2]}", "evaluation.fractions must be in"),
        ("audit: {prefix_tokens: 9999}", "audit.prefix_tokens"),
        ("audit: {prefix_turns: 1}", "audit.prefix_turns needs tools"),
        ("audit: {prefix_turns: 1, prefix_tokens: 4}", "audit.prefix_turns replaces"),
        ("audit: {prompts: 9999}", "audit.prompts"),
        ("audit: {checkpoints: [0.5]}", "audit.run"),
        ("audit: {run: nobody, checkpoints: [0.5]}", "audit.run"),
        ("audit: {problems: {source: none.csv}}", "audit.problems.source"),
        ("audit: {arms: {mine: {method: rloo, grop_size: 2}}}", "audit.arms.mine.grop_size"),
        ("search: {learning_rates: [0.1]}", "search.learning_rates"),
        ("search: {learning_rates: [0.1, 0.2], seeds: [0]}", "search.seeds"),
        (
            "search: {learning_rates: [0.1, 0.2], problems: {source: chains/test}}",
            "search.problems",
        ),
        (
            "cluster: {hours: {trian: 1}}",
            "cluster.hours.trian is not a setting; did you mean train?",
        ),
        ("cluster: {hours: {train: '2h'}}", "cluster.hours.train must be a number, not '2h'"),
        ("cluster: {memory_gb: {train: 0}}", "cluster.memory_gb.train must be above zero"),
        ("cluster: {memory_gb: 64}", "cluster.memory_gb must hold keys and values"),
        ("cluster: {gpu_model: 'h100:2'}", "cluster.gpu_model must be one name"),
        ("contrast: [grpo]", "contrast must name two arms"),
        ("contrast: [grpo, grpo]", "contrast must name two arms"),
        ("contrast: [pair, grpo]", "contrast: there is no arm 'pair'"),
        ("ablations: true", "ablations needs an arm named pair"),
        ("seeds: 3", "seeds must be a list"),
        ("seeds: {a: 1}", "seeds must be a list"),
        ("seeds: [[1]]", "seeds must be a list"),
        ("seeds: [a]", "seeds must be a list"),
        ("seeds: []", "seeds must list at least one"),
        ("seeds: [1, 1]", "seeds must all differ"),
        ("seeds: [-1]", "seeds must be zero or more, not -1"),
        ("study: ../up", "study: '../up' cannot name a folder"),
        ("arms: {}", "arms is empty"),
        ("arms: [grpo]", "arms must hold keys and values"),
        ("arms: {grpo: 3}", "arms.grpo must hold keys and values"),
        ("arms: {untrained: {method: grpo}}", "arms.untrained: the report uses this name"),
        ("arms: {a/b: {method: grpo}}", "arms: 'a/b' cannot name a folder"),
        ("arms: {grpo: , GRPO: {method: grpo}}", "arms.GRPO differs"),
        ("arms: {gpro: }", "arms.gpro.method: unknown method 'gpro'; the known ones are pair, "),
        ("arms: {own: {method: 'absent.py:Own'}}", "arms.own.method: there is no file 'absent.py'"),
        ("arms: {grpo: {grid: {updates: 2}}}", "arms.grpo.grid.updates must list some values"),
        ("arms: {grpo: {grid: {updates: [1, 99]}}}", "arms.grpo.updates must be from 1"),
        ("arms: {grpo: {grid: {updates: [1, 1]}}}", "arms.grpo+updates-1 differs"),
        ("arms: {grpo: {loss: pair, advantage: centred}}", "arms.grpo.advantage has no effect"),
        ("only: rloo", "only: there is no arm 'rloo'; the arms are grpo"),
        ("rerun: [rloo]", "rerun: there is no arm 'rloo'"),
        ("arms: {grpo: {groupsize: 4}}", "arms.grpo.groupsize is not a setting; did you mean"),
        ("arms: {grpo: {group_size: 0}}", "arms.grpo.group_size must be"),
        ("arms: {grpo: {learning_rate: -1}}", "arms.grpo.learning_rate must be above zero"),
        ("arms: {pair: {prefix_tokens: 9999}}", "arms.pair.prefix_tokens"),
        ("model: {name: ./absent}", "model.name: there is no folder './absent'"),
        ("model: {revision: main}", "model.revision applies only"),
        ("data: {train: {source: chains/test}}", "data.benchmarks.test is the training set"),
        ("arms: {pair: {clip_low: 0.2}}", "arms.pair.updates must be above 1"),
        ("data: {train: {source: absent.jsonl}}", "data.train.source: there is no file"),
        ("data: {train: {source: chains/tset}}", "data.train.source: 'chains/tset' is no split"),
        ("data: {benchmarks: {a: {limit: 1}}}", "data.benchmarks.a.source is required"),
        ("data: {benchmarks: {average: {source: chains/test}}}", "data.benchmarks.average: "),
    ],
)
def test_a_mistake_is_one_line_that_opens_with_its_key(text, message):
    with pytest.raises(UserError, match=f"^{re.escape(message)}[^\n]*$"):
        load(text)


def test_arms_take_training_defaults_unless_they_override_them():
    study = load("""
        training: {prompts: 3, group_size: 6, learning_rate: 1e-6}
        arms: {rloo: , small: {method: grpo, group_size: 2, learning_rate: 3e-5}}
    """)
    found = [
        (arm.name, arm.method, arm.settings.prompts, arm.settings.group_size, arm.learning_rate)
        for arm in resolve_arms(study)
    ]
    assert found == [("rloo", "rloo", 3, 6, 1e-6), ("small", "grpo", 3, 2, 3e-5)]


def test_a_grid_is_one_arm_for_each_combination():
    study = load("arms: {g: {method: grpo, grid: {group_size: [2, 4], loss: [native, pair]}}}")
    assert [
        (arm.name, arm.settings.group_size, arm.settings.loss) for arm in resolve_arms(study)
    ] == [
        (f"g+group_size-{size}+loss-{loss}", size, loss)
        for size in (2, 4)
        for loss in ("native", "pair")
    ]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\nimport absent_module", "own.py, line 2: ModuleNotFoundError"),
        ("def broken(:", "own.py: SyntaxError.*line 1"),
        ("x = 1", "own.py defines no Own"),
        (OWN.format("table: Path = Path('x')"), "settings must be numbers"),
        (
            OWN.format("weights: dict[str, float] = None"),
            "weights must hold keys and values, not None",
        ),
        (OWN.format("depth: int = None"), "depth must be a whole number, not None"),
        ("class Own: pass", "must be a subclass"),
        ("from pair.methods import Method\nclass Own(Method): pass", "that defines step"),
    ],
)
def test_a_broken_method_file_is_one_line(tmp_path, code, message):
    (tmp_path / "own.py").write_text(code)
    with pytest.raises(UserError, match=f"^arms.own[^\n]*{message}[^\n]*$"):
        load(f"arms: {{own: {{method: '{tmp_path}/own.py:Own'}}}}")


def test_a_methods_own_group_size_stands(tmp_path):
    (tmp_path / "own.py").write_text(OWN.format("group_size: int = 3"))
    study = load(
        f"{{training: {{prompts: 7}}, arms: {{own: {{method: '{tmp_path}/own.py:Own'}}}}}}"
    )
    (arm,) = resolve_arms(study)
    assert (arm.settings.prompts, arm.settings.group_size) == (7, 3)


def test_only_chains_have_default_benchmarks(tmp_path):
    data = load("data: {train: {limit: 8}}").data
    assert data.train == ProblemSet("chains/train", 8)
    assert data.benchmarks == {name: ProblemSet(f"chains/{name}") for name in ("test", "test_long")}
    (tmp_path / "own.jsonl").touch()
    with pytest.raises(UserError, match=r"data\.benchmarks is empty"):
        load(f"data: {{train: {{source: {tmp_path}/own.jsonl}}}}")


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["${", "}", "\\", "$", "oc.env:HOME", "'", " "])).map("".join))
def test_text_is_never_interpolated(text):
    assert build_section(ProblemSet, {"source": text}).source == text


@pytest.mark.parametrize("path", sorted(CONFIG.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_studies_load(path):
    with contextlib.chdir(CONFIG.parent):
        study = load_study(yaml.safe_load(path.read_text()))
    assert study.study == path.stem.replace("config", "quickstart")


def dotted_keys(schema, prefix=""):
    hints = get_type_hints(schema)
    for field in (each for each in fields(schema) if not each.metadata):
        if is_dataclass(hints[field.name]) and field.name != "problems":
            yield from dotted_keys(hints[field.name], f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


@pytest.mark.parametrize("name", METHODS)
def test_the_manual_lists_each_methods_settings(name):
    manual = (CONFIG.parent / "docs/methods.md").read_text()
    keys = {name, *dotted_keys(method_class(name).Settings)} - {"prompts", "group_size"}
    assert not {key for key in keys if f"`{key}`" not in manual}


def test_the_manual_lists_exactly_the_keys():
    listed = re.findall(r"^\| `([a-z_.]+)` \|", (CONFIG / "README.md").read_text(), re.MULTILINE)
    assert {key for key in listed if not key.endswith(".yaml")} == set(dotted_keys(Study))


@pytest.mark.parametrize(
    ("problems", "message"),
    [
        ("source: chains/test, split: a", "split does not apply to chains"),
        ("source: math500, release: 5", "release applies only"),
        ("source: livecodebench, release: 7", "release must be at most 6"),
        ("source: livecodebench, end_date: soon", "end_date must be a date"),
        ("source: math500, path: absent", "path: there is no file"),
        ("source: some/set, kind: text", "kind is text, which needs grading.reward"),
    ],
)
def test_a_problem_set_is_checked_before_any_job(problems, message):
    with pytest.raises(UserError, match=rf"^data\.benchmarks\.a\.{message}"):
        load(f"data: {{benchmarks: {{a: {{{problems}}}}}}}")


def test_splits_dates_and_the_kind_under_a_reward(tmp_path):
    (tmp_path / "own.py").write_text("def reward(problem, response): return 1")
    data = load(f"""
        grading: {{reward: "{tmp_path}/own.py:reward"}}
        data:
          train: {{source: gsm8k, split: train}}
          benchmarks:
            a: {{source: gsm8k}}
            b: {{source: some/set, start_date: 2024-08-01}}
    """).data
    assert data.train.kind == "auto"
    assert (data.benchmarks["b"].kind, data.benchmarks["b"].start_date) == ("text", "2024-08-01")


def test_an_ablation_differs_from_the_arm_pair_in_one_setting():
    own = "pair: {fraction: 0.3, learning_rate: 0.5}, pair_uniform: {method: rloo}"
    arms = {arm.name: arm for arm in resolve_arms(load(f"{{ablations: true, arms: {{{own}}}}}"))}
    base = asdict(arms.pop("pair").settings)
    assert arms.pop("pair_uniform").method == "rloo"
    assert {arm.learning_rate for arm in arms.values()} == {0.5}
    assert {name: asdict(arm.settings).items() - base.items() for name, arm in arms.items()} == {
        "pair_no_correction": {("correction", "none")},
        "pair_marginal": {("correction", "marginal")},
        "pair_pointwise": {("design", "pointwise")},
        "pair_no_cost_head": {("cost_head", False)},
        "pair_shuffled": {("shuffle", True)},
    }


def test_a_dotted_key_is_told_how_to_nest():
    with pytest.raises(UserError, match=re.escape("as in training={budget_steps: VALUE}")):
        load_study({"training.budget_steps": 2})

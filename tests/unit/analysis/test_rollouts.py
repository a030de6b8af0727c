"""`pair rollouts`, and the same figures in a study's report."""

import json
import re
from dataclasses import asdict
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from support import run_without
from support.samples import samples
from typer.testing import CliRunner

from pair.analysis.audit.selection import Population
from pair.analysis.rollouts.figures import starting_figures
from pair.cli import app
from pair.core.storage.lines import encode_lines
from pair.core.storage.tables import write_table
from pair.core.storage.trees import write_tree
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.planning.plan import plan_study

HEADLINE = ("accuracy", "mixed_groups", "prompt_share", "length_spread")
SMALL = pl.DataFrame({"problem": [*"aabb"], "reward": [1, 0, 0, 0], "tokens": [10, 30, 25, 35]})
HEADER = "problem,reward,tokens\n"


def printed(*arguments):
    result = CliRunner().invoke(app, ["rollouts", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def figures(*arguments):
    return json.loads(printed(*arguments, "--json"), parse_constant=pytest.fail)


def table(folder, reward_PR, tokens_PR):
    problem = np.arange(len(reward_PR)).repeat(reward_PR.shape[1])
    columns = {"problem": problem, "reward": reward_PR.ravel(), "tokens": tokens_PR.ravel()}
    pl.DataFrame(columns).write_parquet(folder / "log.parquet")
    return folder / "log.parquet"


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("size", "expected", "length"),
    [
        ("0.6b", [0.12, 0.35, 0.50, 0.42], 14_773),
        ("1.7b", [0.34, 0.52, 0.63, 0.33], 16_739),
        ("4b", [0.59, 0.48, 0.69, 0.33], 16_369),
    ],
)
def test_real_rollouts_of_qwen3(real_data, size, expected, length):
    found = figures(real_data / f"rollouts/qwen3-{size}-outcomes.csv")
    assert [found[key] for key in HEADLINE] == pytest.approx(expected, abs=0.01)
    assert round(found["mean_length"]) == length


@pytest.mark.parametrize("size", [2, 4, 7])
def test_resized_groups_agree_with_every_subset(tmp_path, size):
    random = np.random.default_rng(size)
    reward_PR = random.choice([0, 0.5, 1], (12, 7), p=[0.75, 0.1, 0.15])
    tokens_PR = random.integers(1, 99, (12, 7))
    subsets = list(combinations(range(7), size))
    flat_PS, length_PS = np.ptp(reward_PR[:, subsets], axis=2) == 0, tokens_PR[:, subsets].sum(2)
    found = figures(table(tmp_path, reward_PR, tokens_PR), "--group-size", size)
    assert found["mixed_groups"] == pytest.approx(1 - flat_PS.mean())
    share = length_PS[flat_PS].sum() / length_PS.sum()
    assert found["flat_share_at_group_size"] == pytest.approx(share)
    assert found["flat_length"] == tokens_PR[np.ptp(reward_PR, axis=1) == 0].sum()
    spread = np.mean(tokens_PR.std(1, ddof=1) / tokens_PR.mean(1))
    assert found["length_spread"] == pytest.approx(spread)
    assert found["accuracy"] is None and found["mean_reward"] == pytest.approx(reward_PR.mean())


@pytest.mark.parametrize("size", [2, 8])
def test_small_groups_do_not_inflate_the_prompts_share(tmp_path, size):
    """With pass rates from Beta(a, b), the share is 1 / (a + b + 1)."""
    random = np.random.default_rng(0)
    reward_PR = 1.0 * (random.random((10_000, size)) < random.beta(1, 3, (10_000, 1)))
    found = figures(table(tmp_path, reward_PR, np.ones_like(reward_PR)))
    assert found["prompt_share"] == pytest.approx(0.2, abs=0.025)
    assert found["mixed_groups"] is None and f"--group-size {size}" in found["notes"][-1]


def test_a_run_that_favours_right_rollouts_is_weighted_back(tmp_path):
    random = np.random.default_rng(0)
    right_PR = random.random((6000, 16)) < random.beta(1, 3, (6000, 1))
    probability_PR = np.where(right_PR, 0.9, 0.3)
    finished_PR = random.random(right_PR.shape) < probability_PR
    tokens_PR = np.where(finished_PR, np.where(right_PR, 100, 200), 10)
    prompt = np.arange(6000).repeat(16)
    rows = pl.DataFrame(
        {"step": prompt // 4, "group": prompt % 4, "id": (prompt % 7).astype(str)}
        | {"tokens": tokens_PR.ravel(), "finished": finished_PR.ravel()}
        | {"probability": probability_PR.ravel(), "right": right_PR.ravel()}
    ).with_columns(
        reward=pl.when("finished").then(pl.col("right") * 1.0),
        status=pl.when("finished").then(pl.Series(np.where(right_PR.ravel(), "correct", "wrong"))),
    )
    write_table(tmp_path / "rollouts.parquet", rows.drop("right"))
    found = figures(tmp_path)
    assert found == figures(tmp_path / "rollouts.parquet")
    assert found["accuracy"] == pytest.approx(0.25, abs=0.01)
    assert found["prompt_share"] == pytest.approx(0.2, abs=0.015)
    assert found["mean_length"] == pytest.approx(175, abs=1)
    mixed_P = (finished_PR & right_PR).any(1) & (finished_PR & ~right_PR).any(1)
    assert found["flat_length"] == tokens_PR[~mixed_P].sum()
    assert found["total_length"] == tokens_PR.sum() and found["mixed_groups"] is None
    assert "holds no responses" in printed(tmp_path, "--show", 1)


def test_it_reads_the_released_runs():
    paths = list(samples(1).rglob("rollouts.parquet"))
    assert paths
    for path in paths:
        assert figures(path.parent)["total_length"] == pl.read_parquet(path)["tokens"].sum()


def test_every_kind_of_table_reads_alike_without_torch(tmp_path):
    SMALL.write_csv(tmp_path / "a.csv", include_bom=True)
    SMALL.write_csv(tmp_path / "a.tsv", separator="\t")
    SMALL.write_ndjson(tmp_path / "a.jsonl")
    SMALL.write_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        found = figures(path, "--group-size", 2)
        assert (found["accuracy"], found["mixed_groups"], found["flat_share"]) == (0.25, 0.5, 0.6)
    assert "60 of 100 tokens (60.0%) went to groups that taught nothing" in printed(path)
    script = f"from pair.cli import app\napp(['rollouts', {str(path)!r}, '--show', '1'])"
    run_without("torch transformers snakemake", script)


@pytest.mark.parametrize(
    "content",
    [
        "Problem,Reward,TOKENS\na,1,10\na,0,30\nb,0,25\nb,0,35",
        "My run\n\nproblem;reward;tokens\na;1,0;10\n;;\na;0,0;30\n\nb;0;25\nb;0;35\n",
        "problem\treward\ttokens\r\na\tTRUE\t10\r\na\tFALSE\t30\r\nb\t0\t25\r\nb\t0\t35\r\n",
        f"{HEADER}a,1,10\na,0,30\n\ufeff{HEADER}b,0,25\nb,0,35\n",
    ],
)
def test_a_spreadsheets_table_is_read(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    SMALL.write_parquet(tmp_path / "a.parquet")
    assert figures(tmp_path / "a.csv", "--reward", "Reward") == figures(tmp_path / "a.parquet")


def test_a_count_may_group_its_thousands(tmp_path):
    (tmp_path / "a.csv").write_text("problem;reward;tokens\na;1;1.250\na;0;2,000\na;0;7.0\n")
    assert figures(tmp_path / "a.csv")["total_length"] == 3257


def test_verls_dump_may_spell_its_flags_and_be_cut_anywhere_in_its_last_line(tmp_path):
    rows = [{"input": "q", "output": "é", "score": 0.5, "acc": acc} for acc in ("True", "False")]
    first, second = (json.dumps(row, ensure_ascii=False).encode() + b"\n" for row in rows)
    for end in range(1, len(first) - 1):
        (tmp_path / "1.jsonl").write_bytes(first + second + first[:end])
        found = figures(tmp_path, "--show", 9)
        assert (found["rollouts"], found["accuracy"], len(found["responses"])) == (2, 0.5, 2)
        assert "1.jsonl ends in the middle of a row, which is left out." in found["notes"]


@pytest.mark.parametrize("rows", ["a,1,5\nb,0,7\n", "a,1,5\na,,3\nb,0,7\n"])
def test_one_rollout_to_a_prompt_says_what_it_cannot_tell(tmp_path, rows):
    (path := tmp_path / "a.csv").write_text(HEADER + rows)
    assert [figures(path)[key] for key in HEADLINE] == [0.5, None, None, None]
    assert "No prompt has two graded rollouts" in printed(path)


@pytest.mark.parametrize("rows", ["a,,1\na,,1\n", "a,1,0\na,1,0\n", "a,1,1\na,1,1\nb,0,1\n"])
def test_a_log_with_nothing_to_compare_has_no_prompt_share(tmp_path, rows):
    (path := tmp_path / "a.csv").write_text(HEADER + rows)
    assert figures(path, "--group-size", 2)["prompt_share"] is None
    assert "cannot tell" in printed(path)


def test_verls_dump_is_grouped_by_step_and_prompt(tmp_path):
    for step, right in ((2, [True, False]), (10, [False, False])):
        rows = [
            {"input": "q", "output": "é" * step, "gts": "1", "score": each - 0.3}
            | {"step": step, "acc": each}
            for each in right
        ]
        write_lines(tmp_path / f"{step}.jsonl", rows)
    found = figures(tmp_path, "--show", 9)
    assert (found["source"], found["groups"], found["accuracy"]) == ("verl", 2, 0.25)
    assert (found["length_unit"], found["flat_length"]) == ("characters", 20)
    assert [each["step"] for each in found["responses"]] == [2, 2, 10, 10]


@pytest.mark.parametrize("chat", [False, True])
def test_it_reads_what_trl_wrote(tmp_path, chat):
    from datasets import Dataset
    from support.models import BUILTIN
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    from pair.tasks.chains.problems import generate

    texts = []

    def right(completions, **kwargs):
        texts.extend(each[0]["content"] if chat else each for each in completions)
        return [1.0, 0.0, 0.0, 1.0] + [0.0] * 4

    def bonus(completions, log_extra, **kwargs):
        log_extra("steps_taken", [10.0 + place for place in range(8)])
        return [None] * 7 + [0.5]

    tokenizer = AutoTokenizer.from_pretrained(BUILTIN, padding_side="left")
    tokenizer.chat_template = "{% for each in messages %}{{ each.content }}{% endfor %}"
    prompts = [each.prompt for each in generate("train", 2)]
    rows = [{"prompt": [{"role": "user", "content": each}] if chat else each} for each in prompts]
    # The second step reuses the first one's batch.
    args = GRPOConfig(
        str(tmp_path),
        **{"max_steps": 2, "num_iterations": 2, "logging_steps": 1, "log_completions": True},
        **{"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 12},
        **{"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"},
    )
    data = Dataset.from_list(rows)
    GRPOTrainer(str(BUILTIN), [right, bonus], args, data, processing_class=tokenizer).train()

    assert len(list((tmp_path / "completions").iterdir())) == 2
    found = figures(tmp_path, "--group-size", 4)
    assert found == figures(tmp_path / "completions", "--group-size", 4)
    assert (found["rollouts"], found["mean_reward"], found["mixed_groups"]) == (8, 2.5 / 8, 1)
    assert (found["length_unit"], found["total_length"]) == ("characters", len("".join(texts)))
    found = figures(tmp_path, "--reward", "right")
    assert (found["accuracy"], found["flat_length"]) == (0.25, len("".join(texts[4:])))
    assert figures(tmp_path, "--reward", "right", "--reward", "bonus=4")["mean_reward"] == 0.5
    shown = figures(tmp_path / "completions/completions_00001.parquet", "--show", 8)["responses"]
    assert [each["response"] for each in shown] == texts


def trl_log(folder, total, **columns):
    """Two groups of four, with the advantages that TRL gives for these total rewards."""
    total_PR = np.reshape(total, (2, 4)).astype(np.float32)
    centred_PR = total_PR - total_PR.mean(axis=1, keepdims=True)
    advantage_PR = centred_PR / (total_PR.std(axis=1, ddof=1, keepdims=True) + 1e-4)
    table = {"step": 1, "prompt": [*"aaaabbbb"], "completion": "text"} | columns
    table["advantage"] = advantage_PR.ravel().astype(float)
    pl.DataFrame(table).write_parquet(folder / "completions_00001.parquet")
    return folder


RIGHT, TIDY = np.array([1.0, 0, 0, 1, 0, 0, 0, 0]), np.array([1.0, 1, 0, 0, 1, 0, 0, 0])


@pytest.mark.parametrize(
    ("total", "columns", "accuracy"),
    [
        (RIGHT, {"right": RIGHT, "words": np.arange(8.0)}, 0.25),
        (RIGHT, {"right": RIGHT, "probability": np.arange(8.0)}, 0.25),
        (RIGHT, {"right": RIGHT, "unused": np.zeros(8), "tidy": TIDY}, 0.25),
        (RIGHT + TIDY, {"right": RIGHT, "tidy": TIDY, "words": np.arange(8.0)}, None),
        (TIDY, {"right": np.zeros(8), "tidy": TIDY}, None),
    ],
)
def test_only_trls_rewards_are_added(tmp_path, total, columns, accuracy):
    found = figures(trl_log(tmp_path, total, **columns))
    assert (found["mean_reward"], found["accuracy"]) == (total.mean(), accuracy)


@pytest.mark.parametrize(
    ("total", "other"), [(RIGHT + 0.2 * TIDY, TIDY), (RIGHT, np.repeat([3.0, 9.0], 4))]
)
def test_it_asks_where_the_advantages_do_not_settle_the_rewards(tmp_path, total, other):
    with pytest.raises(UserError, match=r"which of right, other are rewards.*--reward NAME=WEIGHT"):
        printed(trl_log(tmp_path, total, right=RIGHT, other=other))
    assert figures(tmp_path, "--reward", "right")["mean_reward"] == 0.25


def test_the_table_and_the_headline_give_one_share(tmp_path):
    """Half of the groups of 4 are flat, and in the others a third of the pairs are."""
    reward_PR = np.array([[1, 1, 0, 0], [0, 0, 0, 0]])
    path = table(tmp_path, reward_PR, np.ones_like(reward_PR))
    pairs, logged = (printed(path, "--group-size", size) for size in (2, 4))
    assert re.findall(r"groups of 2 +(\S+)", pairs) == ["0.667"]
    assert re.findall(r"[\d.]+%", pairs) == ["66.7%"]
    assert re.findall(r"[\d.]+%", logged) == ["50.0%"]


def test_a_few_large_groups_do_not_stand_for_all(tmp_path):
    (path := tmp_path / "a.csv").write_text(HEADER + "a,1,1\na,0,1\n" * 2 + "b,0,1\n" * 2)
    assert figures(path, "--group-size", 4)["mixed_groups"] is None


def test_lone_rollouts_of_chosen_prompts_are_not_flat_groups(tmp_path):
    (tmp_path / "a.csv").write_text("problem,reward,tokens,probability\na,1,5,0.25\nb,0,5,1\n")
    found = figures(tmp_path / "a.csv")
    assert (found["accuracy"], found["flat_share"]) == (0.8, None)


def test_tokens_and_probabilities_in_trls_log_are_no_rewards(tmp_path):
    pl.DataFrame(
        {"step": 1, "prompt": "q", "completion": ["a", "b"], "right": [1.0, 0.0]}
        | {"tokens": [5, 9], "probability": [1.0, 0.25], "advantage": [1.0, -1.0]}
    ).write_parquet(tmp_path / "completions_00001.parquet")
    found = figures(tmp_path)
    assert (found["accuracy"], found["total_length"], found["length_unit"]) == (0.2, 14, "tokens")


def test_a_response_cannot_steer_the_terminal(tmp_path):
    row = {"step": 3, "id": "a", "reward": 1.0, "status": "correct", "tokens": 4}
    texts = {"prompt": "\x9b2J", "response": "π\x1b]0;x\x07\r\u202e\ud800\nend"}
    # The run is in the middle of writing its last line.
    (tmp_path / "responses.jsonl").write_bytes(encode_lines([row | texts] * 4)[:-20])
    output = printed(tmp_path, "--show", 2)
    assert output.count("  | π\\x1b]0;x\\x07\\r\\u202e\\ud800\n  | end") == 2
    assert output.replace("\n", "").isprintable()
    with pytest.raises(UserError, match="has not finished"):
        printed(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "holds no rollouts"),
        ("a.csv", "x,y\n1,2\n", "needs the columns problem, reward and tokens"),
        ("a.csv", "problem,tokens\n1,2\n", "no column 'reward'"),
        ("a.csv", HEADER + "a,1,2\na,yes,2\n", "row 3: its 'reward' is 'yes'"),
        ("a.csv", HEADER + "a,inf,2\n", "row 2: its 'reward' is inf"),
        ("a.csv", HEADER + "a,1,-2\n", "row 2: its 'tokens' is -2"),
        ("a.csv", HEADER + "a,1,\n", "row 2: its 'tokens' is empty"),
        ("a.csv", "problem;reward;tokens\na;1;1.000\n", "row 2: .* two readings"),
        ("a.csv", "problem;reward;tokens\na;1,250;1\n", "row 2: .* two readings"),
        ("a.jsonl", '{"problem": 1, "reward": 1, "tokens": 2}\n{"pro\n{}', "row 2: not valid JSON"),
        ("a.csv", HEADER + "a,1,2\nTotal,1,2\n", "row 3: it is a row of totals"),
        ("a.csv", HEADER + ",1,2\n", "row 2: its 'problem' is empty"),
        ("a.csv", HEADER + "a,1\n", "row 2: 2 cells"),
        ("a.csv", HEADER + "é,1,2\n", "row 2: not UTF-8"),
        ("a.csv", "probability," + HEADER + "0,a,1,2\n", "row 2: its 'probability' is 0"),
        ("a.jsonl", '{"problem": 1, "reward": 1, "tokens": 2}\n{}', "row 2: it has no"),
        ("a.jsonl", "[1]", "row 1: each row must be one JSON object"),
        pytest.param("a.jsonl", "[" * 100_000, "row 1: nested more", id="nested"),
        ("a.parquet", "PAR1", "cannot be read"),
        ("a.xlsx", "x", "name ends in"),
        ("absent", None, "does not exist"),
        ("", None, "holds no rollouts.parquet"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content, encoding="latin-1")
    with pytest.raises(UserError, match=cause) as caught:
        printed(tmp_path / name)
    assert str(tmp_path / name) in str(caught.value) and "\n" not in str(caught.value)


def test_the_report_prefers_the_audits_rollouts_to_the_evaluation(tmp_path):
    inputs = {}
    for seed, statuses in enumerate((["correct", "wrong"], ["wrong", "wrong"])):
        (folder := tmp_path / str(seed)).mkdir()
        grades = {"benchmark": ["x", "y"], "id": "0", "reward": 0.5, "tokens": 3}
        write_table(folder / "grades.parquet", pl.DataFrame(grades | {"status": statuses}))
        inputs[f"grade:untrained:{seed}"] = folder
    found = starting_figures(inputs | {"grade:grpo:0": tmp_path})
    assert (found["source"], found["groups"], found["accuracy"]) == ("evaluation", 2, 0.25)

    reward_PR, ones_PR = np.array([[1.0] * 16, [1, 0] * 8]), np.ones((2, 16))
    population = Population(
        reward_PR, 5 * ones_PR, 2 * ones_PR, ones_PR, ones_PR, ones_PR, reward_PR == 1
    )
    write_tree(tmp_path / "groups.safetensors", asdict(population))
    found = starting_figures(inputs | {"freeze": tmp_path})
    assert (found["source"], found["mean_length"]) == ("audit", 7)
    assert (found["accuracy"], found["mixed_groups"]) == (0.75, 0.5)


def test_the_report_reads_the_untrained_models_population(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audit = {"run": "grpo", "checkpoints": [1.0]}
    plan = plan_study(load_study({"arms": {"grpo": None}, "audit": audit}))
    (report,) = (each.job for each in plan.planned.values() if each.job.kind == "report")
    frozen = plan.planned[report.inputs["freeze"]].job
    assert frozen.kind == "freeze" and "train" not in frozen.inputs

"""Sets and models through the real clients, from a stand-in for the hub."""

import errno
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_api, hf_hub_download
from support.hub_server import COMMIT, running_hub
from support.models import BUILTIN

from pair.backends.models.embedding import embed
from pair.core.settings import Model, ProblemSet
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.forecast.text import describe
from pair.study.kinds.model import ModelJob
from pair.study.planning.plan import plan_study
from pair.tasks.loading.locations import NAMED
from pair.tasks.sources import load_set

CARD = """---
configs:
- config_name: algebra
  data_files: [{split: train, path: algebra/train*}, {split: test, path: algebra/test*}]
- config_name: geometry
  data_files: [{split: train, path: geometry/train*}, {split: test, path: geometry/test*}]
---
"""
MODEL = {path.name: path.read_bytes() for path in BUILTIN.iterdir() if path.suffix != ".md"}
INDEX = "model.safetensors.index.json"


def rows(*questions):
    return "".join(json.dumps({"question": each, "answer": 1}) + "\n" for each in questions)


SUBSETS = {"README.md": CARD, "load.py": "raise SystemExit"} | {
    f"{subset}/{split}[{part}].jsonl": rows(f"{subset} {split} {part}")
    for subset in ("algebra", "geometry")
    for split in ("train", "test")
    for part in (1, 2)
}
TEST_FILES = ["geometry/test[1].jsonl", "geometry/test[2].jsonl"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with running_hub() as hub:
        # The client reads its environment once, as it is imported.
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "built")
        for module in ("file_download", "utils._http"):
            monkeypatch.setattr(f"huggingface_hub.{module}.time", SimpleNamespace(sleep=id))
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.chdir(tmp_path)
        hub.add("own/set", SUBSETS)
        hub.add("own/model", MODEL)
        yield hub


def prompts(source="own/set", **keys):
    keys = {"subset": "geometry", "split": "test"} | keys if source == "own/set" else keys
    return [each.prompt for each in load_set(ProblemSet(source, **keys)).problems]


def model(source="own/model", revision=None):
    Path("job").mkdir(exist_ok=True)
    ModelJob(title="model", folder=Path("job"), model=Model(source, revision)).run()
    return {path.name: path.read_bytes() for path in Path("job/model").iterdir()}


def fails(fetch, pattern, *arguments, **keys):
    with pytest.raises(UserError, match=rf"\A.*{pattern}.*\Z"):
        fetch(*arguments, **keys)


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


BOTH = pytest.mark.parametrize(
    ("fetch", "name", "file"),
    [(prompts, "own/set", TEST_FILES[1]), (model, "own/model", "model.safetensors")],
    ids=["set", "model"],
)


def test_only_one_split_of_one_subset_is_fetched_and_only_once(hub, monkeypatch):
    assert prompts() == ["geometry test 1", "geometry test 2"]
    assert load_set(ProblemSet("own/set", subset="geometry", split="test")).commit == COMMIT
    assert sorted(hub.sent) == ["README.md", *TEST_FILES]
    go_offline(monkeypatch)
    assert prompts() == ["geometry test 1", "geometry test 2"]
    fails(prompts, "HF_HUB_OFFLINE is set", split="train")


def test_an_open_choice_is_asked_for_before_any_data_is_fetched(hub):
    fails(prompts, "own/set: set subset to one of algebra, geometry", subset=None)
    fails(prompts, "own/set: set subset to one of algebra, geometry", subset="geomtry")
    fails(prompts, "own/set: set split to one of train, test", split=None)
    assert hub.sent == ["README.md"]


def test_sets_with_no_card(hub, tmp_path):
    from datasets import Dataset, DatasetDict

    hub.add("own/plain", {"train.jsonl": rows("a"), "test.jsonl": rows("b")})
    assert (prompts("own/plain", split="test"), hub.sent) == (["b"], ["test.jsonl"])

    splits = {name: Dataset.from_dict({"question": [name], "answer": [1]}) for name in "ab"}
    DatasetDict(splits).save_to_disk(saved := tmp_path / "saved")
    files = (path for path in saved.rglob("*") if path.is_file())
    hub.add("own/saved", {str(path.relative_to(saved)): path.read_bytes() for path in files})
    assert prompts("own/saved", split="b") == ["b"]
    assert [name[0] for name in hub.sent if name.endswith(".arrow")] == ["b"]

    hub.add("own/script", {"script.py": "raise SystemExit"})
    fails(prompts, "own/script cannot be read as a data set", "own/script")


def test_a_named_set_is_read_at_its_commit_and_counted(hub):
    assert all(re.fullmatch("[0-9a-f]{40}", each.revision) for each in NAMED.values())
    pinned = NAMED["amc23"]
    hub.add(pinned.repository, {"test.jsonl": rows(*map(str, range(39)))}, pinned.revision)
    fails(prompts, "has 39 rows, not the 40 of amc23", "amc23")
    hub.add(pinned.repository, {"test.jsonl": rows("later")})
    assert prompts("amc23", revision="main") == ["later"]


def test_a_release_of_livecodebench_fetches_only_its_files(hub):
    pinned = NAMED["livecodebench"]
    files = {f"test{number}.jsonl": rows(f"q{number}") for number in ("", 2, 3)}
    hub.add(pinned.repository, files, pinned.revision)
    fails(prompts, "has 2 rows, not the 511", "livecodebench", release=2)
    assert sorted(hub.sent) == ["test.jsonl", "test2.jsonl"]


def test_a_pin_is_no_part_of_a_jobs_key(hub, monkeypatch):
    """So a study that read a set before it was pinned keeps its results."""
    data = {"train": {"source": "math_train"}, "benchmarks": {"amc": {"source": "amc23"}}}
    folders = list(plan_study(load_study({"arms": {"grpo": {}}, "data": data})).jobs)
    for name in ("math_train", "amc23"):
        monkeypatch.setitem(NAMED, name, replace(NAMED[name], revision=None))
    assert list(plan_study(load_study({"arms": {"grpo": {}}, "data": data})).jobs) == folders


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_model_comes_with_one_copy_of_its_weights(hub, is_sharded):
    from safetensors.numpy import load

    shard, needed = "model-00001-of-00001.safetensors", dict(MODEL)
    index = {"metadata": {}, "weight_map": dict.fromkeys(load(MODEL["model.safetensors"]), shard)}
    shards = {INDEX: json.dumps(index).encode(), shard: MODEL["model.safetensors"]}
    if is_sharded:
        del needed["model.safetensors"]
        needed |= shards
    spare = ("model.fp16.safetensors", "pytorch_model.bin", "onnx/config.json", "modeling.py")
    hub.add("own/model", needed | shards | dict.fromkeys(spare, "spare"))
    assert model() == needed
    assert set(hub.sent) == {*needed, INDEX}


def test_a_model_that_cannot_train_is_refused_before_its_weights(hub):
    config = json.loads(MODEL["config.json"]) | {"quantization_config": {"bits": 4}}
    hub.add("own/model", MODEL | {"config.json": json.dumps(config)})
    fails(model, "has quantised weights")
    assert hub.sent == ["config.json"]


def test_an_embedder_is_fetched_in_the_same_way(hub):
    assert (embed("own/model", ["12"]) == embed(str(BUILTIN), ["12"])).all()
    fails(embed, "embedder 'own/mdoel' .* no model of that name", "own/mdoel", ["12"])


@BOTH
def test_a_large_download_is_announced_before_it_starts(
    hub, fetch, name, file, caplog, monkeypatch, tmp_path
):
    monkeypatch.setattr("pair.core.storage.hub.LARGE_BYTES", 2**20)
    files, said = hub.repositories[name][1], {}
    padded = "tokenizer_config.json" if fetch is model else file
    hub.add(name, files | {padded: files[padded] + b" " * 2**22})
    hub.on_send = lambda each: said.setdefault(each, list(caplog.messages))
    fetch()
    size = sum(map(len, MODEL.values())) / 2**20 + 4 if fetch is model else 4
    expected = [f"downloading {size:.1f} MiB of {name} to {tmp_path / 'cache'}"]
    assert said[file] == expected
    fetch()
    assert caplog.messages == expected


def test_the_plan_gives_the_downloads_and_writes_nothing(hub, tmp_path):
    def downloads():
        data = {"train": {"source": "own/big"}, "benchmarks": {"test": {"source": "own/tset"}}}
        study = load_study({"model": {"name": "own/model"}, "arms": {"grpo": {}}, "data": data})
        return describe(study, plan_study(study)).split("Downloads\n")[1].split("\n\n")[0]

    hub.add("own/big", {"train.jsonl": rows("q") + " " * 2**21, "video.mp4": "x" * 2**21})
    text = downloads()
    assert "own/big: at most 2.0 MiB" in text and f"They go to {tmp_path / 'cache'}." in text
    assert f"own/model: at most {sum(map(len, MODEL.values())) / 2**20:.1f} MiB" in text
    assert re.search("own/tset: .* no data set of that name", text)
    assert not list(tmp_path.iterdir())
    prompts("own/big")
    assert "own/big" not in downloads()
    hub.refusal = 503, "Down"
    assert "own/big" not in downloads() and "own/model: it was refused" in downloads()


@BOTH
def test_a_gated_repository_names_its_page_and_opens_to_a_token(
    hub, fetch, name, file, monkeypatch
):
    hub.gated.add(name)
    page = f"{hub.url}/{'datasets/' * (fetch is prompts)}{name}"
    fails(fetch, f"is gated: ask for access at {page}, and sign in")
    monkeypatch.setenv("HF_TOKEN", "for-the-stand-in")
    assert fetch()


@BOTH
def test_a_mistyped_name_or_revision_is_called_so(hub, fetch, name, file):
    fails(fetch, "own/typo.* the hub shows no (model|data set) of that name; check", "own/typo")
    for revision in ("mian", "f" * 40):
        fails(fetch, f"has no revision '{revision}'", revision=revision)


@pytest.mark.parametrize(
    ("status", "message", "remedy"),
    [
        (401, "Invalid credentials in Authorization header", "sign in .* a valid token"),
        (401, "User Access Token is expired", "sign in .* a valid token"),
        (403, "Enable access to public gated repositories", "check that your token may read it"),
        (429, "Too many requests", "wait a few minutes"),
        (503, "Down for maintenance", "give the same command again later"),
    ],
)
def test_a_refusal_is_quoted(hub, status, message, remedy):
    hub.refusal = status, message
    for source in ("own/set", "amc23"):
        fails(prompts, rf"\({status}: {message}\); {remedy}", source)


def test_a_hub_that_is_down_is_named_and_the_cache_still_serves(hub):
    whole = prompts()
    hub.shutdown()
    hub.server_close()
    assert prompts() == whole
    fails(model, f"since {hub.url} did not answer")


@BOTH
def test_a_cut_download_is_never_taken_for_a_whole_one(
    hub, fetch, name, file, monkeypatch, caplog, capsys
):
    hub.cut.add(file)
    fails(fetch, "was cut off as it downloaded .* give the same command again")
    assert not caplog.messages and not capsys.readouterr().err
    with monkeypatch.context() as patch:
        go_offline(patch)
        fails(fetch, "is not known to be whole")
    hub.cut.clear()
    assert fetch() == (MODEL if fetch is model else ["geometry test 1", "geometry test 2"])


@BOTH
def test_a_file_that_was_cut_in_the_cache_is_fetched_again(
    hub, fetch, name, file, monkeypatch, tmp_path
):
    whole = fetch()
    (snapshot,) = tmp_path.glob("cache/*/snapshots/*")
    (snapshot / file).write_bytes(b"")
    with monkeypatch.context() as patch:
        go_offline(patch)
        fails(fetch, "is not known to be whole")
    hub.sent.clear()
    assert (fetch(), hub.sent) == (whole, [file])


def test_a_cache_with_no_list_of_files_is_trusted_only_after_one_look(hub, monkeypatch):
    for file in MODEL:
        hf_hub_download("own/model", file)
    hub.sent.clear()
    with monkeypatch.context() as patch:
        go_offline(patch)
        fails(model, f"If you know the copy in .*{COMMIT} to be whole, name that folder")
    assert (model(), hub.sent) == (MODEL, [])
    go_offline(monkeypatch)
    assert model() == MODEL


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EDQUOT, "Disk quota exceeded"),
        # As hf_xet reports it.
        OSError(f"I/O error: Disk quota exceeded (os error {errno.EDQUOT})"),
        RuntimeError(f"Data processing error: Disk quota exceeded (os error {errno.EDQUOT})"),
    ],
)
def test_a_full_disk_is_named(hub, monkeypatch, error):
    def over_quota(*_, **__):
        raise error

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=2**19))
    fails(model, "needs .* MiB in .*cache, which has 0.5 MiB free; set HF_HUB_CACHE")
    assert hub.sent == ["config.json"]
    monkeypatch.setattr("huggingface_hub.file_download.http_get", over_quota)
    fails(prompts, r"cannot be written to .*cache \(Disk quota exceeded\); set HF_HUB_CACHE")

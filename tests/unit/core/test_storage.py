"""Stored files: colleagues can read them, and a damaged one is named."""

import os
import shutil
import stat

import numpy as np
import polars as pl
import pytest
from safetensors.torch import save_file
from support.models import BUILTIN, builtin_actor, make_method, toy_prompts

from pair.backends.models.loading import end_tokens, load_model, load_tokenizer
from pair.backends.training import checkpoints
from pair.backends.training.checkpoints import Milestones
from pair.backends.training.run import Run
from pair.core.settings import Compute, Generation
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.integrity import is_complete
from pair.core.storage.spreadsheets import read_csv, write_csv
from pair.core.storage.tables import read_table, write_table
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import DamagedFile, UserError
from pair.tasks.prompts import prompt_tokenizer
from pair.tasks.store import load_prompts, save_prompts

TABLE = pl.DataFrame({"score": [0.25], "text": ["two\nlines, é"]})
KINDS = {
    "document.json": (lambda path: write_document(path, {"a": [1, 2]}), read_document),
    "table.parquet": (lambda path: write_table(path, TABLE), read_table),
    "sheet.csv": (lambda path: write_csv(path, TABLE), lambda path: read_csv(path, TABLE.schema)),
    "tree.safetensors": (lambda path: write_tree(path, {"a": np.arange(9)}), read_tree),
    "problems.parquet": (
        lambda path: save_prompts(path.parent, toy_prompts(2)),
        lambda path: load_prompts(path.parent),
    ),
}


def new_run(folder):
    actor, sampler, context = builtin_actor(pool=2)
    method = make_method("grpo", context, prompts=1, group_size=2)
    return Run(folder, actor, method, sampler, Milestones([], matched_steps=1))


def saved_run(folder):
    run = new_run(folder)
    next(iter(run))
    run.save()
    return run


def assert_named(path, read):
    with pytest.raises(DamagedFile) as caught:
        read()
    assert caught.value.path == path
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"{path} is ")


def assert_each_damage_is_named(path, read):
    whole = path.read_bytes()
    for length in (0, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:length])
        assert_named(path, read)
    path.unlink()
    assert_named(path, read)
    path.write_bytes(whole)


@pytest.mark.parametrize("umask, mode", [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_every_file_has_the_mode_of_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        saved_run(tmp_path)
        for name, (write, _) in KINDS.items():
            write(tmp_path / name)
    finally:
        os.umask(before)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in files}
    assert {"model.safetensors", "rank-000.safetensors", *KINDS} <= modes.keys()
    assert modes == dict.fromkeys(modes, mode)


@pytest.mark.parametrize("name", KINDS)
def test_a_file_cut_at_any_byte_or_deleted_is_named(tmp_path, name):
    path, (write, read) = tmp_path / name, KINDS[name]
    write(path)
    whole, checkable = path.read_bytes(), path.suffix in (".parquet", ".safetensors")
    assert is_complete(path) is (True if checkable else None)
    # These cuts leave valid files: JSON without its last newline, and a sheet with no rows.
    valid = {".json": len(whole) - 1, ".csv": whole.find(b"\n") + 1}.get(path.suffix)
    for length in set(range(len(whole))) - {valid}:
        path.write_bytes(whole[:length])
        assert_named(path, lambda: read(path))
        assert is_complete(path) is (False if checkable else None)
    path.write_bytes(bytes(len(whole)))
    assert_named(path, lambda: read(path))
    path.unlink()
    assert_named(path, lambda: read(path))
    assert is_complete(path) is (False if checkable else None)


def test_a_file_from_a_later_release_is_not_called_damaged(tmp_path):
    (tmp_path / "later.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="upgrade PAIR") as caught:
        read_document(tmp_path / "later.json")
    assert not isinstance(caught.value, DamagedFile)


def test_each_damaged_file_of_a_checkpoint_is_named(tmp_path):
    run = saved_run(tmp_path)
    paths = list((tmp_path / "resume" / "step-1").iterdir())
    assert len(paths) == 3
    for path in paths:
        assert_each_damage_is_named(path, run.resume)


@pytest.mark.parametrize("lost", range(3))
def test_a_checkpoint_that_lacks_any_ranks_share_is_refused(tmp_path, lost):
    learner = new_run(tmp_path).learner
    for rank in {0, 1, 2} - {lost}:
        share = {
            f"{name}.weight": weight.detach().chunk(3)[rank].clone()
            for name, weight in learner.named_weights.items()
        }
        save_file(share, tmp_path / f"rank-00{rank}.safetensors", {"format_version": "1"})
    path = tmp_path / f"rank-00{lost}.safetensors"
    assert_named(path, lambda: checkpoints.restore(tmp_path, learner))


def test_stray_files_among_checkpoints_are_ignored(tmp_path):
    saved_run(tmp_path)
    resume = tmp_path / "resume"
    shutil.copytree(resume / "step-1", resume / "step-1 copy")
    strays = (".DS_Store", "step-1.zip", "step-9", "step-1/rank-000 copy.safetensors")
    for name in (*strays, "step-1/._rank-000.safetensors"):
        (resume / name).write_text("stray")
    run = new_run(tmp_path)
    assert run.resume() and run.sampler.step == 1
    next(iter(run))
    run.save()
    assert checkpoints.latest(resume) == resume / "step-2"


@pytest.mark.parametrize("shard_size", ["1GB", "400KB"])
def test_each_damaged_file_of_a_models_weights_is_named(tmp_path, shard_size):
    def load(folder=tmp_path):
        return load_model(folder, Generation(), Compute(device="cpu"))

    load(BUILTIN).save_pretrained(tmp_path, max_shard_size=shard_size)
    weights = list(tmp_path.glob("*.safetensors"))
    assert (len(weights) == 1) == (shard_size == "1GB")
    for path in (*weights, tmp_path / "config.json"):
        assert_each_damage_is_named(path, load)


@pytest.mark.parametrize("load", [load_tokenizer, prompt_tokenizer, end_tokens])
def test_a_tokenizer_that_is_cut_short_is_named(tmp_path, load):
    shutil.copytree(BUILTIN, tmp_path, dirs_exist_ok=True)
    os.truncate(tmp_path / "tokenizer.json", 100)
    assert_named(tmp_path / "tokenizer.json", lambda: load(tmp_path))

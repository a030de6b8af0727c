"""A user's file and its local imports. Each test works in a study folder of its own."""

import shutil
import sys
import traceback
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from pair.core import usercode
from pair.core.problems import Problem
from pair.core.settings import Grading
from pair.errors import UserError
from pair.tasks.reward import RewardGrader

OWN_PATH = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\n"
MAIN = "own/main.py:value"
LAYOUTS = {
    "beside": ("import helper\nx = helper.x", {"own/helper.py": "x = 7"}),
    "in the study folder": ("from helper import x", {"helper.py": "x = 7"}),
    "own sys.path": (OWN_PATH + "from helper import x", {"own/helper.py": "x = 7"}),
    "a helper's sys.path": (
        "import paths\nfrom helper import x",
        {"paths.py": "import sys\nsys.path.append('lib')", "lib/helper.py": "x = 7"},
    ),
    "relative": ("from .helper import x", {"own/helper.py": "x = 7"}),
    "indirect": ("from a import x", {"own/a.py": "from b import *", "b.py": "x = 7"}),
    "circular": ("y = 7\nfrom a import x", {"own/a.py": "import main\nx = main.y"}),
    "no __init__": ("import lib.deep.a\nx = lib.deep.a.x", {"lib/deep/a.py": "x = 7"}),
    "package": (
        "import kit.inner.a as a\nx = a.x",
        {
            "own/kit/__init__.py": "",
            "own/kit/inner/__init__.py": "from kit import c",
            "own/kit/inner/a.py": "from ..random import x",
            "own/kit/random.py": "import random\nx = random.randint(7, 7)",
            "own/kit/c.py": "",
        },
    ),
    "star": (
        "from kit import *\nx = a.x",
        {"kit/__init__.py": "__all__ = ['a']", "kit/a.py": "x = 7"},
    ),
}


@pytest.fixture(autouse=True)
def study_folder(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    monkeypatch.setattr(usercode, "_pinned", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("later", ["unpinned", "changed", "deleted"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_local_imports_are_stored_and_run(layout, later):
    main, helpers = LAYOUTS[layout]
    files = {"own/main.py": f"{main}\ndef value(): return x"} | helpers
    write(files | {"own/unused.py": "", "unused.py": ""})
    texts = usercode.sources({"arms": [{"method": MAIN}]})
    assert texts == files
    if later != "unpinned":
        usercode.pin(texts)
        write(dict.fromkeys([*files, "own/helper.py"], "raise KeyError"))
    if later == "deleted":
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert usercode.load(MAIN)() == 7
    assert usercode.sources(MAIN) == files


@pytest.mark.parametrize(
    "folder",
    [
        "'lib/inner'",
        "str(HERE.parent / 'lib' / 'inner')",
        "str(Path(__file__).resolve().parents[1].joinpath('lib/inner'))",
        "os.path.join(os.path.dirname(os.path.abspath(__file__)), '..', 'lib', 'inner')",
        "os.getcwd() + '/lib/inner'",
    ],
)
def test_a_folder_that_is_put_first_on_the_path_is_searched_first(folder):
    main = "import os, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
    main += f"sys.path.insert(0, {folder})\nfrom helper import value"
    write({"own/main.py": main, "own/helper.py": "value = 1", "lib/inner/helper.py": "value = 2"})
    assert usercode.load(MAIN) == 2
    assert Path(sys.path[0]).samefile("lib/inner")
    assert set(usercode.sources(MAIN)) == {"own/main.py", "lib/inner/helper.py"}


def test_a_pinned_file_is_itself_under_any_spelling():
    write({"main.py": "x = 7\nfrom a import value", "a.py": "from main import x as value"})
    usercode.pin(usercode.sources("./main.py:value"))
    assert usercode.load("./main.py:value") == 7


def test_two_folders_each_have_their_own_helper_even_when_it_is_imported_late():
    for name in "ab":
        main = OWN_PATH + "def value():\n import helper\n return helper.x"
        write({f"{name}/main.py": main, f"{name}/helper.py": f"x = {name!r}"})
    write({"helper.py": "x = 'study'"})
    first, second = usercode.load("a/main.py:value"), usercode.load("b/main.py:value")
    assert [first(), second(), first()] == ["a", "b", "a"]


def test_a_file_runs_again_only_when_it_or_a_helper_changes():
    write({"own/main.py": "from helper import value", "helper.py": "value = [1]"})
    assert usercode.load(MAIN) is usercode.load(MAIN)
    write({"helper.py": "value = [2]"})
    assert usercode.load(MAIN) == [2]


def test_libraries_are_not_taken_for_local_files():
    main = "import json, pair.errors, yaml\nfrom numpy import ones\nvalue = yaml.dump, ones(1)"
    decoys = ["json.py", "pair/__init__.py", "pair/errors.py", "numpy/ones.py", "numpy/a.csv"]
    write({"yaml.py": main} | dict.fromkeys(decoys, "raise KeyError"))
    assert usercode.sources("yaml.py:value") == {"yaml.py": main}
    assert usercode.load("yaml.py:value")[0] is sys.modules["yaml"].dump


@pytest.mark.parametrize("pinned", [False, True])
def test_a_traceback_names_the_real_file_and_quotes_the_line_that_ran(pinned):
    write({"own/main.py": "from a import value", "own/a.py": "def value():\n    return 1 / 0"})
    if pinned:
        usercode.pin(usercode.sources(MAIN))
        write({"own/a.py": "# Edited\n# since"})
    with pytest.raises(ZeroDivisionError) as caught:
        usercode.load(MAIN)()
    frame = traceback.extract_tb(caught.tb)[-1]
    assert Path(frame.filename) == Path("own/a.py").absolute()
    assert (frame.lineno, frame.line) == (2, "return 1 / 0")


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        ("\n1 / 0", "own/a.py, line 2: ZeroDivisionError"),
        ("\ndef broken(:", "own/a.py: SyntaxError.*line 2"),
        ("", "own/main.py, line 1: ImportError: cannot import name 'value' from 'a'"),
    ],
)
def test_a_broken_helper_is_one_line(helper, message):
    write({"own/main.py": "from a import value", "own/a.py": helper})
    with pytest.raises(UserError, match=f"^{message}[^\n]*$"):
        usercode.load(MAIN)


def test_helper_digests_follow_the_code_and_not_its_folder_or_comments():
    def digests(folder, deepest):
        files = {"main.py": "import a, numpy", "a.py": "def f():\n import b", "b.py": deepest}
        write({f"{folder}/{name}": text for name, text in (files | {"other.py": ""}).items()})
        texts = usercode.sources([f"{folder}/main.py:value", f"{folder}/other.py:value"])
        shutil.rmtree(folder)
        return usercode.helper_digests(f"{folder}/main.py:value", texts)

    first = digests("own", "x = 1")
    assert set(first) == {"a", "b"}
    assert digests(Path("../elsewhere").resolve(), "x = 1  # One") == first
    assert digests("./own", "x = 2").items() & first.items() == {("a", first["a"])}


def test_a_reward_worker_imports_the_planned_helper():
    reward = "def value(problem, response):\n from helper import x\n return x"
    write({"own/main.py": reward, "own/helper.py": "x = 0.25"})
    grader = RewardGrader(
        Grading(reward=MAIN, answer_seconds=30), SimpleNamespace(close=lambda: None)
    )
    shutil.rmtree("own")
    with closing(grader):
        (grade,) = grader.grade([Problem("id", "prompt", "gold")], ["response"])
    assert grade.reward == 0.25

"""What a user wrote arrives as text, and without the folders of their machine."""

from html import escape

from markdown_it import MarkdownIt
from support import ROOT
from wandb_workspaces.reports.v2 import MarkdownBlock

from pair.core.storage.spreadsheets import read_csv
from pair.study.tracking.finished import NAMES
from pair.study.tracking.paths import hide_folders, without_folders
from pair.study.tracking.transcript import Transcript

TEXTS = ["a|b", r"\|", "*a* _b_ __c__ d_e", "[a](b) ![c](d)", "<b>&amp;</b>", "`a` ~~b~~ $c$"]


def test_text_stays_text_in_a_table():
    rows = "".join(f"<tr><th>{escape(text)}</th><td>1</td></tr>" for text in TEXTS)
    table = f"<table><tr><th>Arm</th><th>Score</th></tr>{rows}</table>"
    (block,) = Transcript(f'<main><div id="a">{table}</div></main>').sections()["a"]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(block.text)
    cells = [each.children for each in tokens if each.type == "inline"][2::2]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", text)] for text in TEXTS
    ]
    assert "$" not in block.text


def test_every_difference_keeps_its_interval():
    folder = ROOT / "results/trial/recorded"
    sections = Transcript((folder / "index.html").read_text("utf-8")).sections()
    tables = [
        each for blocks in sections.values() for each in blocks if type(each) is MarkdownBlock
    ]
    lines = [line for table in tables for line in table.text.replace("−", "-").splitlines()]
    columns = ("arm", "difference", "difference_low", "difference_high")
    for arm, *ends in read_csv(folder / "tables/differences.csv", NAMES)[columns].rows():
        cell = "| {:+z.1f} ({:+z.1f} to {:+z.1f}) |".format(*(100 * each for each in ends))
        assert any(line.startswith(f"| {arm} ") and cell in line for line in lines)


def test_folders_are_hidden_and_other_slashes_stay():
    settings = {
        "model": "/data/é b/model",
        "user_files": {"/data/keys.json": "0"},
        "prompts": ["/no_think", "https://example.org/data/x", "a/data/b"],
    }
    hidden = {"model": ".../model", "user_files": {".../keys.json": "0"}}
    assert without_folders(settings) == settings | hidden
    assert hide_folders("file:///data/%C3%A9%20b/model", settings) == "file://.../model"


def test_a_users_own_setting_loses_its_folder_only_if_it_is_a_path(tmp_path):
    texts = ["/no_think {prompt} Answer in <answer></answer>.", "/yes/no", f"/{'long ' * 99}</a>"]
    paths = {"log": str(tmp_path / "calls.txt"), "reward": "/gone/reward.py:score"}
    hidden = {"log": ".../calls.txt", "reward": ".../reward.py:score"}
    assert (
        without_folders({"prompt_template": texts} | paths) == {"prompt_template": texts} | hidden
    )

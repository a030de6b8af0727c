"""The architecture page keeps up with the tree."""

import re

from support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_source_path_that_it_names_exists():
    # Paths are written from the top of the checkout. A stored file has no path there.
    source = r"(?:pair|tests|workflow|config|docs)/[\w./-]*|[\w./-]+\.(?:py|smk|toml)|Snakefile"
    named = re.findall(f"`({source})`", PAGE)
    assert len(named) > 20
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_page_that_it_links_to_exists():
    linked = re.findall(r"\]\(([\w./-]+\.md)", PAGE)
    assert linked
    assert [name for name in linked if not (ROOT / "docs" / name).exists()] == []


def test_it_names_every_package():
    packages = [f"pair/{path.parent.name}/" for path in ROOT.glob("pair/*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in PAGE] == []

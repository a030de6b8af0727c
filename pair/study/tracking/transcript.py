"""Restates the report's page as blocks of a W&B Report, so that the two say the same.

Only tables are Markdown. The other blocks hold plain text, which W&B shows as it is.
"""

import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

import wandb_workspaces.reports.v2 as wr

# They are long, and the page itself has them.
_LEFT_OUT = ("samples", "repeat")
_NEVER_CLOSED = ("br", "input", "link", "meta")
_HEADINGS = {"h2": wr.H1, "h3": wr.H2, "summary": wr.H3}
# An underscore within a word is no markup.
_MARKUP = re.compile(r"[\\`*~|$&<>\[\]]|(?<![^\W_])_|_(?![^\W_])")


class Transcript(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self._builder = TreeBuilder()
        self._page = self._builder.start("page", {})
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in _NEVER_CLOSED:
            self._builder.start(tag, {name: value or "" for name, value in attrs})

    def handle_endtag(self, tag: str) -> None:
        if tag not in _NEVER_CLOSED:
            self._builder.end(tag)

    def handle_data(self, data: str) -> None:
        self._builder.data(data)

    def sections(self) -> dict[str, list[Any]]:
        """The blocks of each, by its id, in the page's order."""
        parts = {each.get("id", ""): each for each in self._page.iterfind(".//main/*")}
        return {name: list(_blocks(each)) for name, each in parts.items() if name not in _LEFT_OUT}

    def charted_costs(self) -> dict[str, list[str]]:
        """By arm, the labels of the costs against which the page draws it."""
        chart = self._page.findtext(".//script[@id='explorer-data']")
        if not chart:
            return {}
        data = json.loads(chart)
        return {
            arm["name"]: [cost for cost, x in zip(data["costs"], arm["costs"], strict=True) if x]
            for arm in data["arms"]
        }


def _blocks(element: Element) -> Iterator[Any]:
    if _is_of_a_figure(element) or "hidden" in element.attrib or element.get("class") == "files":
        return
    if title := element.get("aria-label"):
        yield wr.H1(title)
    if element.tag in _HEADINGS:
        # Here a table has no figure before it.
        if not _text(element).startswith("As a table"):
            yield _HEADINGS[element.tag](_text(element))
    elif element.tag == "p":
        yield wr.P(_words(element))
    elif element.tag in ("ul", "ol"):
        kind = wr.UnorderedList if element.tag == "ul" else wr.OrderedList
        yield kind([_words(item) for item in element])
    elif element.tag == "dl":
        facts = zip(element[::2], element[1::2], strict=True)
        yield wr.UnorderedList([f"{_text(name)}: {_text(value)}" for name, value in facts])
    elif element.tag == "table":
        yield wr.MarkdownBlock(_table(element))
    else:
        for child in element:
            yield from _blocks(child)


def _is_of_a_figure(element: Element) -> bool:
    """A figure, alone or with the words that explain it."""
    tags = {each.tag for each in element.iter()}
    return element.tag != "section" and "figure" in tags and tags.isdisjoint(("table", "ul"))


def _words(element: Element) -> list[Any]:
    parts: list[Any] = [element.text]
    for child in element:
        parts += [wr.InlineCode(_text(child)) if child.tag == "code" else _text(child), child.tail]
    return [re.sub(r"\s+", " ", each) if isinstance(each, str) else each for each in parts if each]


def _text(element: Element) -> str:
    """What the page sets in small type, such as an interval or a tag, goes in brackets."""
    parts = [element.text or ""]
    for child in element:
        is_small = child.tag == "small" or child.get("class") == "tag"
        parts += [f" ({_text(child)})" if is_small else _text(child), child.tail or ""]
    return " ".join("".join(parts).split())


def _table(table: Element) -> str:
    heading, *rows = table.iter("tr")
    rule = [":--" if each.get("class") == "text" else "--:" for each in heading]

    def cells(row: Element) -> list[str]:
        texts = [_MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", _text(each)) for each in row]
        return texts + [""] * (len(rule) - len(texts))

    lines = [cells(heading), rule, *map(cells, rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

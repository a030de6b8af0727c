"""A table, stated once for the page, for CSV and for LaTeX."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from textwrap import wrap
from typing import Any
from unicodedata import lookup, normalize

import polars as pl

from pair.analysis.statistics import Estimate
from pair.core.storage.documents import FORMAT_VERSION

Cell = str | float | Estimate | None

# Widths in LaTeX are in ems, estimated on the generous side from the number of characters.
# An article's line of 345 points holds 40 ems of \footnotesize.
LINE_EMS, GAP_EMS, NAME_EMS, TEXT_EMS = 39.0, 0.8, 10.0, 13.0
DIGIT_EMS, LETTER_EMS = 0.52, 0.62
# A float may take the 550 points of its page. These lines of 9.5 leave room for a caption.
FLOAT_LINES = 50
# A longer word may break anywhere, so that no name or path runs over its column.
LONGEST_WORD = 14

GREEK = "ALPHA BETA GAMMA DELTA EPSILON ETA THETA KAPPA MU PI RHO SIGMA TAU PHI XI OMEGA"
ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"−": "$-$", "–": "--", "—": "---", "×": r"$\times$", "≥": r"$\geq$", "≤": r"$\leq$"}
    | {"±": r"$\pm$", "≈": r"$\approx$", "“": "``", "”": "''", "\u2018": "`", "\u2019": "'"}
    | {lookup(f"GREEK SMALL LETTER {name}"): rf"$\{name.lower()}$" for name in GREEK.split()}
    | {"λ": r"$\lambda$"}
)


@dataclass(frozen=True)
class Column:
    key: str
    """Its name in the CSV."""
    heading: str
    form: str | None = None
    """A format for numbers, or None for text. `%` shows points, without the sign."""
    is_shown: bool = True
    """Otherwise it is only in the CSV."""
    has_interval: bool = False
    """Whether the CSV has its `_low` and `_high` even if no row has a value."""

    @property
    def unit(self) -> str | None:
        is_share = self.form is not None and self.form.endswith("%")
        return "%" if is_share and "points" not in self.heading else None

    def show(self, value: Any) -> str:
        if value is None:
            return "–"
        if self.form is None:
            return str(value)
        if value == inf:
            return "never"
        return format(value, self.form).rstrip("%.").replace("-", "−")

    def parts(self, cell: Cell) -> tuple[str, str | None]:
        """The value, and its interval if it has one."""
        if not isinstance(cell, Estimate):
            return self.show(cell), None
        if cell.low == cell.high:
            return self.show(cell.mean), None
        return self.show(cell.mean), f"{self.show(cell.low)} to {self.show(cell.high)}"


@dataclass(frozen=True)
class TableRow:
    name: str
    cells: Sequence[Cell] = ()
    tags: Sequence[str] = ()
    note: str | None = None
    """It stands under the name, or in place of the cells if there are none."""
    is_shown: bool = True
    """Otherwise it is only in the CSV."""
    aliases: Sequence[str] = ()
    """The rows that are not shown because they equal this one."""


@dataclass(frozen=True)
class Table:
    subject: Column
    columns: Sequence[Column]
    rows: Sequence[TableRow]
    is_ranked: bool = False
    """Whether readers get the rows from the highest first cell down. The CSV keeps their order."""

    @property
    def shown_rows(self) -> list[TableRow]:
        def rank(row: TableRow) -> float:
            first = row.cells[0] if row.cells else None
            value = first.mean if isinstance(first, Estimate) else first
            return inf if value is None else -float(value)

        rows = [row for row in self.rows if row.is_shown]
        return sorted(rows, key=rank) if self.is_ranked else rows

    @property
    def shown_columns(self) -> list[tuple[int, Column]]:
        """Each with its place among a row's cells."""
        return [(index, column) for index, column in enumerate(self.columns) if column.is_shown]

    def frame(self) -> pl.DataFrame:
        records = []
        for row in self.rows:
            record: dict[str, Any] = {self.subject.key: row.name}
            for column, cell in zip(
                self.columns, row.cells or [None] * len(self.columns), strict=True
            ):
                if isinstance(cell, Estimate):
                    record |= cell.as_row(column.key)
                else:
                    ends = ("_low", "_high") if column.has_interval else ()
                    record |= {column.key: cell} | {column.key + end: None for end in ends}
            records.append(
                record | {"note": "; ".join(filter(None, [*row.tags, row.note])) or None}
            )
        return pl.DataFrame(records, infer_schema_length=None)


@dataclass(frozen=True)
class Strip:
    """One column's heading and cells, as plain text."""

    heading: str
    cells: list[str]
    is_text: bool
    ems: float


def latex_files(name: str, table: Table) -> dict[str, str]:
    """By file name. Each needs no package, and fits a float of an `article`.

    A table that is too wide or too long is split into panels, each of which repeats the names.
    Panels that do not fit the first float go to further files.
    """
    rows = table.shown_rows
    names = Strip(table.subject.heading, list(map(_name, rows)), True, NAME_EMS)
    strips = [_strip(column, index, rows) for index, column in table.shown_columns]
    floats: list[list[str]] = []
    room = 0
    for group in _side_by_side(strips):
        for part, lines in _parts([names, *group]):
            if lines > room:
                floats, room = [*floats, []], FLOAT_LINES
            floats[-1].append(_tabular([names, *group], part))
            room -= lines
    files = [f"{name}.tex", *(f"{name}.part{n}.tex" for n in range(2, len(floats) + 1))]
    notes = [*(f"% The table goes on in {file}\n" for file in files[1:]), ""]
    opening = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{GAP_EMS / 2}em}}%"
    bodies = ("\n\\par\\medskip\n".join(panels) for panels in floats)
    return {
        file: f"% format_version {FORMAT_VERSION}\n{note}{opening}\n{body}\\par}}\n"
        for file, note, body in zip(files, notes, bodies, strict=True)
    }


def _name(row: TableRow) -> str:
    remarks = "; ".join(filter(None, [*row.tags, row.note, *(f"also {n}" for n in row.aliases)]))
    return f"{row.name} ({remarks})" if remarks else row.name


def _strip(column: Column, index: int, rows: Sequence[TableRow]) -> Strip:
    parts = [column.parts(row.cells[index] if row.cells else None) for row in rows]
    cells = [f"{value} [{span.replace(' to', ',')}]" if span else value for value, span in parts]
    heading = column.heading + (f" ({column.unit})" if column.unit else "")
    widest = max(map(len, cells))
    cell_ems = DIGIT_EMS * widest if column.form else min(TEXT_EMS, LETTER_EMS * widest)
    word_ems = LETTER_EMS * min(LONGEST_WORD, max(map(len, heading.split()))) + 1
    return Strip(heading, cells, not column.form, round(max(cell_ems, word_ems), 1))


def _side_by_side(strips: Sequence[Strip]) -> Iterator[list[Strip]]:
    group: list[Strip] = []
    for strip in strips:
        if group and NAME_EMS + sum(each.ems + GAP_EMS for each in (*group, strip)) > LINE_EMS:
            yield group
            group = []
        group.append(strip)
    yield group


def _parts(strips: Sequence[Strip]) -> Iterator[tuple[range, int]]:
    """Runs of rows that fit one float, each with its height in lines."""

    def height(text: str, strip: Strip) -> int:
        return len(wrap(text, int(strip.ems / LETTER_EMS), break_on_hyphens=False))

    # One line more stands for the rules and the gap between panels.
    lines = heading = 1 + max(height(each.heading, each) for each in strips)
    start = 0
    for row in range(len(strips[0].cells)):
        own = max(height(each.cells[row], each) for each in strips if each.is_text)
        if row > start and lines + own > FLOAT_LINES:
            yield range(start, row), lines
            start, lines = row, heading
        lines += own
    yield range(start, len(strips[0].cells)), lines


def _tabular(strips: Sequence[Strip], rows: range) -> str:
    def box(strip: Strip, text: str, edge: str) -> str:
        side = r"\raggedright" if strip.is_text else r"\raggedleft"
        return rf"\parbox[{edge}]{{{strip.ems:g}em}}{{{side}\strut {_breakable(text)}\strut}}"

    def cell(strip: Strip, row: int) -> str:
        text = strip.cells[row]
        return box(strip, text, "t") if strip.is_text else _escaped(text)

    layout = "".join("l" if each.is_text else "r" for each in strips)
    return "\n".join(
        [
            rf"\noindent\begin{{tabular}}{{@{{}}{layout}@{{}}}} \hline",
            " & ".join(box(each, each.heading, "b") for each in strips) + r" \\ \hline",
            *(" & ".join(cell(each, row) for each in strips) + r" \\" for row in rows),
            r"\hline \end{tabular}",
        ]
    )


def _breakable(text: str) -> str:
    def word(found: re.Match[str]) -> str:
        joint = r"\hspace{0pt}" if len(found[0]) > LONGEST_WORD else ""
        return joint.join(map(_escaped, found[0]))

    return re.sub(r"\S+", word, " ".join(text.split()))


def _escaped(text: str) -> str:
    """Plain LaTeX stops at most other characters, so accents go and the rest become `?`."""
    plain = re.sub("[\u0300-\u036f]", "", normalize("NFD", text))
    return plain.translate(ESCAPES).encode("ascii", "replace").decode()

"""Tables and sentences for the terminal."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from slurmbench._analysis import words
from slurmbench._report.table import SUFFIXES, Column, Table

MOST_ROWS = 40
PIPED_WIDTH = 160  # a log file has no edge to wrap at
_GAP = 2
_STYLES = {"win": "bold green", "tie": "bold", "failed": "red", "skipped": "dim", "pending": "dim"}
_SUFFIXES = SUFFIXES | {"win": " *"}


def console() -> Console:
    shown = Console(highlight=False)
    return shown if shown.is_terminal else Console(highlight=False, width=PIPED_WIDTH)


def sentence(text: str) -> Text:
    pieces = re.split(f"[{words.NAME_START}{words.NAME_END}]", words.closed(text))
    return Text.assemble(*((piece, "bold" if index % 2 else "") for index, piece in enumerate(pieces)))


def print_table(out: Console, table: Table, most_rows: int = MOST_ROWS) -> None:
    """Columns that do not fit go into a further block, since a cut number is a wrong number."""
    columns = [replace(column, cells=column.cells[:most_rows]) for column in table.columns]
    keys, rest = columns[: table.keys], columns[table.keys :]
    for group, members in itertools.groupby(rest, lambda column: column.group):
        for block in _blocks(list(members), out.width - sum(map(_width, keys))):
            out.print(Text(f"{table.title}: {group}" if group else table.title, "bold"))
            out.print(_rich([*keys, *block]))
            out.print()
    if table.length > most_rows:
        out.print(f"... and {words.count(table.length - most_rows, 'more row')}.\n")


def _cells(column: Column) -> list[Text]:
    suffixes = [_SUFFIXES.get(column.marks.get(row, ""), "") for row in range(len(column.cells))]
    room = max(map(len, suffixes), default=0)
    return [
        Text(text + suffix.ljust(room, "\N{NO-BREAK SPACE}"), _STYLES.get(column.marks.get(row, ""), ""))
        for row, (text, suffix) in enumerate(zip(column.texts, suffixes, strict=True))
    ]


def _width(column: Column) -> int:
    return _GAP + max(map(cell_len, [*column.title.split(), *(text.plain for text in _cells(column))]))


def _blocks(columns: list[Column], room: int) -> Iterator[list[Column]]:
    block: list[Column] = []
    for column in columns:
        if block and sum(map(_width, [*block, column])) > room:
            yield block
            block = []
        block.append(column)
    yield block


def _rich(columns: Sequence[Column]) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for column in columns:
        table.add_column(
            Text(column.title),
            justify="right" if column.numeric else "left",
            overflow="fold",
            max_width=max(1, _width(column) - _GAP),
        )
    for row in zip(*map(_cells, columns), strict=True):
        table.add_row(*row)
    return table

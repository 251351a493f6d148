"""What `slurmbench report` prints."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from slurmbench._analysis import words
from slurmbench._analysis.leaderboard import time_heading
from slurmbench._report import first_screen, terminal
from slurmbench._report.table import Column, Table, filled
from slurmbench._report.tables import step

if TYPE_CHECKING:
    from slurmbench._analysis.findings import Statement
    from slurmbench._analysis.leaderboard import Board
    from slurmbench._report.build import Report
    from slurmbench._report.chapter import Chapter

# After the ranking and the table. The ranking has said who is fastest, and by how much.
FURTHER_TOPICS = ("matched", "history", "right", "params", "cost", "warning")
MARKS = {"win": "* fastest on its problem", "tie": "= tied", "unchecked": "? not checked"}
MOST_SENTENCES = 6  # on one topic, beside those that tell what went wrong


def print_report(report: Report) -> None:
    out = terminal.console()
    for chapter in report.chapters:
        if part := chapter.part:
            out.print(Text(f"{part.name} on {part.devices}\n" if part.devices else f"{part.name}\n", "bold"))
            for board in chapter.boards:
                terminal.print_table(
                    out, _ranking(board, len(part.points), time_heading(part, chapter.boards))
                )
        first = first_screen.chosen(chapter.findings)
        _print_sentences(out, [each.sentence for each in first_screen.sentences(chapter.findings)])
        for table in _main_tables(chapter):
            terminal.print_table(out, table)
            marks = {mark for column in table.columns for mark in column.marks.values()}
            if key := ", ".join(meaning for mark, meaning in MARKS.items() if mark in marks):
                out.print(Text(f"{key}\n", "dim"))
        for line in step.lines(chapter.part):
            out.print(Text(line), soft_wrap=True)
        _print_sentences(
            out, list(_further([each for each in chapter.findings if each.brief or each not in first]))
        )
    out.print(Text(f"Report: {report.page}"), soft_wrap=True)


def _print_sentences(out: Console, texts: list[str]) -> None:
    for text in texts:
        out.print(terminal.sentence(text), soft_wrap=True)
    if texts:
        out.print()


def _further(findings: list[Statement]) -> Iterator[str]:
    for topic in FURTHER_TOPICS:
        own = [each for each in findings if each.topic == topic]
        shown = [each for index, each in enumerate(own) if each.alarming or index < MOST_SENTENCES]
        yield from (f"Warning: {each.sentence}" if topic == "warning" else each.sentence for each in shown)
        if len(shown) < len(own):
            yield f"... and {len(own) - len(shown)} more in the report."


def _ranking(board: Board, points: int, times: str) -> Table:
    entries = board.entries
    alarms = {row: "failed" for row, each in enumerate(entries) if each.alarming}
    columns = [
        Column(f"{times} (ms)", [each.time_ms if times else None for each in entries], 4),
        Column("speedup", [each.speedup for each in entries], 3),
        Column("range", [each.spread for each in entries]),
        Column(f"of {points:,} points" if points > 1 else "", [each.standing for each in entries]),
        Column("verdict", [each.verdict for each in entries], marks=alarms),
    ]
    title = f"Ranking, {board.problem}" if board.problem else "Ranking"
    if board.reference:
        title += f": speedup over {board.reference}"
        title += ", by geometric mean" if points > 1 else ""
        title += f" ({board.note})" if board.note else ""
    return Table("ranking", title, "", [Column("variant", [each.name for each in entries]), *filled(columns)])


def _main_tables(chapter: Chapter) -> list[Table]:
    """The time at each point if that fits a screen or two, else the summary."""
    named = {table.name: table for table in chapter.tables}
    if matched := named.get("matched"):
        # A terminal has no room for shared headings, and a case's figures belong on one line.
        columns = [replace(column, title=column.full_title, group="") for column in matched.columns]
        return [replace(matched, columns=columns)]
    fits = "time" in named and named["time"].length <= terminal.MOST_ROWS
    return [named[name] for name in (("time", "total") if fits else ("summary",)) if name in named]


def report_json(report: Report) -> str:
    findings = [
        {
            "part": chapter.part.name if chapter.part else None,
            "topic": each.topic,
            "text": words.plain(each.sentence),
        }
        for chapter in report.chapters
        for each in chapter.findings
    ]
    return json.dumps({"report": str(report.page), "findings": findings}, indent=2)

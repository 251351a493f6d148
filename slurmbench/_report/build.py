"""Analyses runs and writes the report's folder."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from slurmbench._analysis.diagnoses import MOST_DIAGNOSES, Diagnosis, diagnose
from slurmbench._analysis.explain import load_lines
from slurmbench._analysis.load import Results, load_results
from slurmbench._analysis.parts import Part, split
from slurmbench._model.errors import InputError, suggest
from slurmbench._report import chapter, charts, exports, folder, page
from slurmbench._report.chapter import Chapter
from slurmbench._report.charts.looks import Looks
from slurmbench._report.outline import FileStems
from slurmbench._report.painter import Painter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")


@dataclass(frozen=True)
class Report:
    page: Path
    chapters: list[Chapter]


def build(
    runs: Sequence[Path], formats: Sequence[str], output: Path | None = None, painter: Painter | None = None
) -> Report:
    """Writes the report of these runs. `painter` may be one that was started early for these formats."""
    formats = [name.lower() for name in formats]
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"unknown figure format '{name}'", suggest(name, FORMATS))
    with contextlib.nullcontext(painter) if painter else Painter(formats) as painter:
        loaded = _loaded(runs)
        parts = split(loaded)
        looks = Looks(parts)
        chapters = [chapter.side_by_side(parts, looks)] if len(parts) > 1 else []
        # The charts come first, so that they are painted while the rest is made.
        of_parts = [charts.of_part(part, looks) for part in parts]
        painter.start([chart for own in (*(each.charts for each in chapters), *of_parts) for chart in own])
        chapters += [chapter.of_part(*each) for each in zip(parts, of_parts, _diagnoses(parts), strict=True)]

        stems, output = _stems(chapters), output or _default_folder(loaded)
        tables = {
            f"tables/{own['table', table.name]}.{kind}": (write, table)
            for each, own in zip(chapters, stems, strict=True)
            for table in each.tables
            for kind, write in exports.WRITERS.items()
        }
        figures = [stem for own in stems for (kind, _), stem in own.items() if kind == "figure"]
        images = [f"{stem}.{kind}" for stem in figures for kind in dict.fromkeys(["png", *formats])]
        # The page is first, so that it can be read while the rest is written.
        text = page.render(chapters, stems)
        folder.claim(output, [folder.PAGE, *tables, *images])
        (output / folder.PAGE).write_bytes(text.encode())
        for name, (write, table) in tables.items():
            (output / name).write_bytes(write(table).encode())
        for stem, painted in zip(figures, painter.finish(), strict=True):
            for kind, data in painted.items():
                (output / f"{stem}.{kind}").write_bytes(data)
    return Report(output / folder.PAGE, chapters)


def figures_of(runs: Sequence[Path]) -> dict[str, Figure]:
    """The report's figures, by the stems of their files."""
    from slurmbench._report import figures

    parts = split(_loaded(runs))
    looks = Looks(parts)
    chapters = [chapter.side_by_side(parts, looks)] if len(parts) > 1 else []
    chapters += [Chapter(part, [], [], charts.of_part(part, looks)) for part in parts]
    return {
        own["figure", chart.name]: figures.figure(chart)
        for each, own in zip(chapters, _stems(chapters), strict=True)
        for chart in each.charts
    }


def _loaded(runs: Sequence[Path]) -> list[Results]:
    """Each run once, however often it was named."""
    return list({results.folder.resolve(): results for results in map(load_results, runs)}.values())


def _diagnoses(parts: list[Part]) -> list[list[Diagnosis]]:
    """Each part's diagnoses. Their number is limited, and the last run is served first."""
    found: list[list[Diagnosis]] = []
    for part in reversed(parts):
        room = MOST_DIAGNOSES - sum(map(len, found))
        found.insert(0, diagnose(part, load_lines(part.results.folder), room) if room else [])
    return found


def _default_folder(runs: list[Results]) -> Path:
    """Several runs get a folder of their own, which leaves each one's report as it is."""
    others = "-".join(results.folder.name for results in runs[:-1])
    return runs[-1].folder / (folder.stem(f"report-with-{others}") if others else "report")


def _stems(chapters: list[Chapter]) -> list[FileStems]:
    figures, tables = folder.Stems(), folder.Stems()
    stems = []
    for index, each in enumerate(chapters):
        prefix = f"{index}-" if len(chapters) > 1 and each.part else ""
        own = {("figure", chart.name): figures.new(prefix + chart.name) for chart in each.charts}
        stems.append(own | {("table", table.name): tables.new(prefix + table.name) for table in each.tables})
    return stems

"""Analyses runs and writes the report's folder."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmbench._analysis import matching
from slurmbench._analysis.findings import Statement, findings
from slurmbench._analysis.load import Results, load_results
from slurmbench._analysis.parts import Part, split
from slurmbench._model.errors import InputError, suggest
from slurmbench._report import exports, figures, page, tables
from slurmbench._report.figures.canvas import Picture
from slurmbench._report.table import Table

FORMATS = ("png", "svg", "pdf")
# Lists the files of the last report, so that the next removes those and nothing of the user's.
WRITTEN = ".written"
LONGEST_STEM = 80


@dataclass(frozen=True)
class Chapter:
    """The report of one part or, with no `part`, the parts side by side."""

    part: Part | None
    findings: list[Statement]
    tables: list[Table]
    pictures: list[Picture]


@dataclass(frozen=True)
class Report:
    page: Path
    sections: list[Chapter]


def build(runs: Sequence[Path], formats: Sequence[str], folder: Path | None = None) -> Report:
    formats = [name.lower() for name in formats]
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"unknown figure format '{name}'", suggest(name, FORMATS))
    loaded = {results.folder.resolve(): results for results in map(load_results, runs)}
    folder = folder or _default_folder(list(loaded.values()))
    parts = split(list(loaded.values()))
    painter = figures.Painter(parts, formats)
    sections = [Chapter(part, findings(part), _tables(part), painter.of_part(part)) for part in parts]
    if len(parts) > 1:
        rows = matching.matched(parts)
        said = [Statement("matched", "matched", text) for text in matching.sentences(parts, rows)]
        table = [] if rows.empty else [tables.matched(parts, rows)]
        sections.insert(0, Chapter(None, said, table, painter.of_matched(rows)))

    files: dict[str, bytes] = {}
    stems = _stems(sections)
    for section, stem in zip(sections, stems, strict=True):
        for picture in section.pictures:
            files |= {f"{stem['figure', picture.name]}.{kind}": data for kind, data in picture.files.items()}
        for table_ in section.tables:
            for kind, write in exports.WRITERS.items():
                files[f"tables/{stem['table', table_.name]}.{kind}"] = write(table_).encode()
    files["index.html"] = page.render(sections, stems).encode()
    _write(folder, files)
    return Report(folder / "index.html", sections)


def _tables(part: Part) -> list[Table]:
    kinds = (tables.side_by_side, tables.launches, tables.per_variant, tables.untimed)
    return [tables.summary(part), *(table for kind in kinds for table in kind(part))]


def _default_folder(runs: list[Results]) -> Path:
    """Several runs get a folder of their own, which leaves each one's report as it is."""
    others = "-".join(results.folder.name for results in runs[:-1])
    return runs[-1].folder / (_stem(f"report-with-{others}") if others else "report")


def _stem(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:LONGEST_STEM]


def _stems(sections: list[Chapter]) -> list[dict[tuple[str, str], str]]:
    """File names that are safe anywhere, and distinct even where the file system ignores case."""
    taken = set()
    stems: list[page.Stems] = []
    for index, section in enumerate(sections):
        prefix = f"{index}-" if len(sections) > 1 and section.part else ""
        items = [("figure", p.name) for p in section.pictures] + [("table", t.name) for t in section.tables]
        stems.append({})
        for kind, name in items:
            stem = base = _stem(prefix + name)
            serial = 1
            while (kind, stem.lower()) in taken:
                serial += 1
                stem = f"{base}-{serial}"
            taken.add((kind, stem.lower()))
            stems[-1][kind, name] = stem
    return stems


def _write(folder: Path, files: dict[str, bytes]) -> None:
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    record = folder / WRITTEN
    earlier = set(record.read_text(encoding="utf-8").splitlines()) if record.is_file() else set()
    for path in [*folder.glob("*.*"), *folder.glob("tables/*.*")]:
        if path.relative_to(folder).as_posix() in earlier - files.keys():
            path.unlink()
    record.write_text("\n".join(files), encoding="utf-8")
    for name, data in files.items():
        (folder / name).write_bytes(data)

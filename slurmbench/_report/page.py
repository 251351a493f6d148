"""The HTML page. It embeds its figures, style and script, so it works alone and offline."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from slurmbench._analysis import failures, words
from slurmbench._analysis.findings import TOPICS
from slurmbench._analysis.parts import Part
from slurmbench._model.status import FAILURES, STATUSES
from slurmbench._model.version import __version__
from slurmbench._report import provenance
from slurmbench._report.table import Table

if TYPE_CHECKING:
    from slurmbench._report.build import Chapter

# These bound the page's size; the exported tables are always whole.
MOST_CELLS = 600_000
MOST_CAUSES, MOST_CASES_OF_CAUSE = 100, 20
FIRST_SCREEN = ("fastest", "margin", "right", "why")
Stems = dict[tuple[str, str], str]


def render(sections: Sequence[Chapter], stems: Sequence[Stems]) -> str:
    loader = jinja2.PackageLoader("slurmbench._report", "assets")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    cells = sum(table.length * len(table.columns) for section in sections for table in section.tables)
    share = min(1.0, MOST_CELLS / max(1, cells))
    environment.filters |= {"sentence": _sentence, "base64": _base64, "body": _body}
    style, script = (loader.get_source(environment, name)[0] for name in ("page.css", "page.js"))
    return environment.get_template("page.html").render(
        views=[_view(index, *pair) for index, pair in enumerate(zip(sections, stems, strict=True))],
        title=" and ".join(
            dict.fromkeys(words.clean(s.part.results.folder.name) for s in sections if s.part)
        ),
        rows_shown=lambda table: min(table.length, max(100, int(table.length * share))),
        topics=TOPICS,
        first_screen=FIRST_SCREEN,
        style=Markup(style),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        most_causes=MOST_CAUSES,
        most_cases=MOST_CASES_OF_CAUSE,
        version=__version__,
    )


def _view(index: int, section: Chapter, stems: Stems) -> dict[str, Any]:
    part, prefix = section.part, f"part{index}"
    anchors = {name: f"{kind}-{stem}" for (kind, name), stem in reversed(stems.items())}
    anchors |= {"cases": f"{prefix}-cases", "provenance": f"{prefix}-provenance"}
    topics: dict[str, list[tuple[str, str]]] = {}
    for statement in section.findings:
        topic, evidence, text = statement.topic, statement.evidence, statement.sentence
        near = (anchors[name] for _, name in stems if name.startswith(evidence))
        anchor = anchors.get(evidence) or next(near, anchors["cases"] if part else prefix)
        topics.setdefault(topic, []).append((text, anchor))
    tables = [table for table in section.tables if table.name != "failures"]
    view = {
        "id": prefix,
        "part": part,
        "topics": topics,
        "stems": stems,
        "overview": section.pictures[0] if section.pictures else None,
        "pictures": section.pictures[1:],
        "tables": [table for table in tables if not table.name.startswith("cases-")],
        "variants": [table for table in tables if table.name.startswith("cases-")],
    }
    return view | (_about(part) if part else {})


def _about(part: Part) -> dict[str, Any]:
    counts = part.cases["status"].value_counts()
    kinds: dict[str, str] = {"ok": "good", "lost": "bad", **dict.fromkeys(FAILURES, "bad")}
    untimed = failures.by_cause(part)
    return {
        "counts": [
            (f"{counts[status]:,} {status}", kinds.get(status, ""))
            for status in dict.fromkeys([*STATUSES, *counts.index])
            if status in counts
        ],
        "fixed": words.assignments(part.fixed),
        "causes": [
            (
                len(rows),
                words.plain(words.names(rows["variant"], 4)),
                rows[:MOST_CASES_OF_CAUSE].to_dict("records"),
            )
            for _, rows in untimed[untimed["cause"] <= MOST_CAUSES].groupby("cause")
        ],
        "cause_count": untimed["cause"].nunique(),
        "facts": provenance.facts(part),
        "config": words.clean(part.manifest.config_text),
    }


def _sentence(text: str) -> Markup:
    return Markup(
        html.escape(words.closed(text)).replace(words.NAME_START, "<b>").replace(words.NAME_END, "</b>")
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _body(table: Table, rows: int) -> Markup:
    """Without the end tags, which HTML makes optional and which would be a third of a large page."""
    columns = []
    for column in table.columns:
        plain = "<td>" if column.numeric else "<td class=t>"
        columns.append(
            [
                (
                    f'<td class="{column.marks[row]}{"" if column.numeric else " t"}">'
                    if row in column.marks
                    else plain
                )
                + html.escape(text)
                for row, text in enumerate(column.texts[:rows])
            ]
        )
    return Markup("".join(f"<tr>{''.join(cells)}" for cells in zip(*columns, strict=True)))

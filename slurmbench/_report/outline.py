"""What goes where in one chapter of the page: the first screen, and the views behind it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from slurmbench._analysis import leaderboard, words
from slurmbench._analysis.findings import TOPICS, Statement
from slurmbench._analysis.findings.causes import view_of
from slurmbench._analysis.parts import Part
from slurmbench._model.status import FAILURES, STATUSES, Status
from slurmbench._report import first_screen, provenance, reasons
from slurmbench._report.chapter import Chapter
from slurmbench._report.chart import Chart
from slurmbench._report.table import Table

FileStems = dict[tuple[str, str], str]  # by "figure" or "table", and the name
MOST_CAUSES, MOST_CASES_OF_CAUSE = 50, 10  # the table under them has all
MOST_NAMED = 4  # a sentence that names more variants is not about any one of them, unless it is a caution


@dataclass(frozen=True)
class VariantView:
    name: str
    anchor: str
    table: Table
    figures: list[tuple[str, str]]
    """From its best row in the summary: the title and text of each cell."""
    statements: list[Statement]
    series: list[str]
    """Its own and those that it is measured against, which its chart shows at first."""
    chart: Chart | None
    own_charts: list[Chart]
    whys: list[reasons.WhySection]
    """One for each of its series that is explained."""
    command: str
    """That explains it, if the page had no room to."""


@dataclass(frozen=True)
class CauseOfFailure:
    status: str
    count: int
    variants: str
    cases: list[tuple[str, str, str]]
    """The first few: what each is, its message and its command."""
    unlisted: int


@dataclass(frozen=True)
class Outline:
    anchor: str
    chapter: Chapter
    stems: FileStems

    @property
    def part(self) -> Part:
        assert self.chapter.part, "the parts side by side have only findings, charts and a table"
        return self.chapter.part

    def figure(self, chart: Chart) -> str:
        return f"figure-{self.stems['figure', chart.name]}"

    def table(self, table: Table) -> str:
        return f"table-{self.stems['table', table.name]}"

    def evidence(self, statement: Statement) -> str:
        """The anchor of the table or figure that supports a finding."""
        anchors = {name: f"{kind}-{stem}" for (kind, name), stem in self.stems.items()}
        if statement.evidence in self._views:
            return self._views[statement.evidence]
        anchors["cases"] = anchors.get("all-cases") or f"{self.anchor}-variants"
        anchors["failures"] = f"{self.anchor}-failures" if self.causes else anchors["cases"]
        anchors["provenance"] = f"{self.anchor}-provenance"
        near = (anchor for name, anchor in anchors.items() if name.startswith(statement.evidence))
        return anchors.get(statement.evidence) or next(
            near, anchors.get("best" if statement.topic == "params" else "summary", self.anchor)
        )

    @cached_property
    def _views(self) -> dict[str, str]:
        """The anchors of the variants' views, by the evidence that names them."""
        return {view_of(view.name): view.anchor for view in self.variants} if self.chapter.part else {}

    @cached_property
    def topics(self) -> dict[str, list[Statement]]:
        found = {topic: [each for each in self.chapter.findings if each.topic == topic] for topic in TOPICS}
        return {topic: statements for topic, statements in found.items() if statements}

    @cached_property
    def answer(self) -> list[Statement]:
        return first_screen.sentences(self.chapter.findings)

    @property
    def leads_with_history(self) -> bool:
        """In a run with revisions, what they changed matters more than the ranking."""
        return "history" in self.topics

    @property
    def regressions(self) -> int:
        return self.part.history.regressions if self.part.history else 0

    @property
    def time_heading(self) -> str:
        return leaderboard.time_heading(self.part, self.chapter.boards)

    def view(self, variant: str) -> str:
        return self._views[view_of(variant)]

    @property
    def tables(self) -> list[Table]:
        """The tables that no other view shows."""
        return [each for each in self.chapter.tables if not each.name.startswith(("cases-", "failures"))]

    @property
    def counts(self) -> list[tuple[str, str]]:
        """How many cases have each status, and whether that is good or bad."""
        cases = self.part.cases
        counts = cases.loc[~cases["rejected"], "status"].value_counts()
        kinds: dict[str, str] = {Status.OK: "good", **dict.fromkeys([*FAILURES, Status.LOST], "bad")}
        present = (status for status in dict.fromkeys([*STATUSES, *counts.index]) if status in counts)
        return [(f"{counts[status]:,} {status}", kinds.get(status, "")) for status in present]

    @property
    def about(self) -> str:
        part = self.part
        facts = part.devices, words.clean(part.manifest.workload.name), words.assignments(part.fixed)
        return " \N{MIDDLE DOT} ".join(filter(None, facts))

    @property
    def facts(self) -> list[tuple[str, list[str]]]:
        return provenance.facts(self.part)

    @property
    def config(self) -> str:
        return words.clean(self.part.manifest.config_text)

    @cached_property
    def variants(self) -> list[VariantView]:
        part, charts = self.part, self.chapter.charts
        tables = {table.name: table for table in self.chapter.tables}
        by_name = {chart.name: chart for chart in charts}
        main = next((chart for chart in charts if chart.name.startswith("latency-")), by_name.get("overview"))
        named = [(statement, set(words.named_in(statement.text))) for statement in self.chapter.findings]
        named = [
            (s, names) for s, names in named if len(names) <= MOST_NAMED or s.topic in ("right", "warning")
        ]
        # A view has its own causes in full, so it does without the sentences on them.
        summaries = {view_of(each.case["variant"]) for each in self.chapter.diagnoses}
        named = [(s, names) for s, names in named if s.evidence not in summaries]
        on_gpu = part.best[part.best["on_gpu"]].groupby("variant")["series"].nunique()
        peers = part.standings.groupby("variant")["peer"].unique()
        views = []
        for variant, rows in part.cases[["variant", "series", "label"]].groupby("variant", sort=False):
            own, table = set(rows["series"]), tables[f"cases-{variant}"]
            names = {variant, *own, *rows["label"]}
            rivals = {peer for peer in [part.baseline, *peers.get(variant, [])] if isinstance(peer, str)}
            anchor = f"variant-{self.stems['table', table.name].replace('cases-', '', 1)}"
            diagnoses = [each for each in self.chapter.diagnoses if each.case["variant"] == variant]
            views.append(
                VariantView(
                    variant,
                    anchor,
                    table,
                    _row(tables["summary"], variant, names),
                    [statement for statement, mentioned in named if mentioned & names],
                    sorted(own) + sorted(rivals - own),
                    main,
                    [chart for chart in charts if own.intersection(chart.series)],
                    [reasons.section(part, each, f"line-{anchor}.{i}") for i, each in enumerate(diagnoses)],
                    reasons.command(part, variant) if len(diagnoses) < on_gpu.get(variant, 0) else "",
                )
            )
        return views

    @cached_property
    def causes(self) -> list[CauseOfFailure]:
        untimed = self.chapter.untimed
        if untimed is None:
            return []
        causes = []
        for _, rows in untimed[untimed["cause"] <= MOST_CAUSES].groupby("cause"):
            listed = rows[["name", "where", "detail", "command"]][:MOST_CASES_OF_CAUSE].to_numpy()
            cases = [
                (f"{name} at {where}" if where else name, text, run) for name, where, text, run in listed
            ]
            variants = words.names(rows["variant"], 4)
            causes.append(
                CauseOfFailure(
                    rows["status"].iloc[0], rows["count"].sum(), variants, cases, len(rows) - len(cases)
                )
            )
        return causes


def _row(summary: Table, variant: str, names: set[str]) -> list[tuple[str, str]]:
    labels = summary.columns[summary.keys - 1].cells
    rows = [row for row, label in enumerate(labels) if label in names][:1]
    is_one_of_several = any(labels[row] != variant for row in rows)
    columns = summary.columns[summary.keys - is_one_of_several :]
    return [(column.title, column.texts[row]) for row in rows for column in columns if column.texts[row]]

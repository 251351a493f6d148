"""A diagnosis in the words and cells that a variant's view shows."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from slurmbench._analysis import words
from slurmbench._analysis.diagnoses import Diagnosis, figures
from slurmbench._analysis.excerpts import CodeLine, shortened
from slurmbench._analysis.explain import Explanation, RankedCause
from slurmbench._analysis.explain.evidence import many, size
from slurmbench._analysis.parts import Part

NOTABLE_STALLS = 0.02  # of fewer samples, the commonest stall is chance


@dataclass(frozen=True)
class CauseCard:
    title: str
    cost: str
    share: float  # of the gap, or of the time
    figures: list[tuple[str, str, str]]  # a label, its value and the rival's
    place: str  # file:line
    anchor: str  # of that line among the costliest
    code: str
    advice: str


@dataclass(frozen=True)
class CauseList:
    heading: str
    sides: tuple[str, str] | None  # whose the two values of a figure are
    doubt: str  # that the causes do not explain it
    cards: list[CauseCard]
    remainder: str  # what the cards leave of the gap, or of the time


@dataclass(frozen=True)
class ListingRow:
    line: CodeLine
    anchor: str
    stalls: str
    waits_for: str
    waste: list[str]


@dataclass(frozen=True)
class WhySection:
    opening: str
    """Says which case and point this is for. Names in it are marked, as in a finding."""
    lists: list[CauseList]
    notes: list[str]
    listings: list[tuple[str, list[ListingRow]]]
    """Each with its title."""
    command: str

    @property
    def has_waste(self) -> bool:
        return any(row.waste for _, rows in self.listings for row in rows)


def section(part: Part, diagnosis: Diagnosis, anchor: str) -> WhySection:
    case, rival, limits, gap = diagnosis.case, diagnosis.rival, diagnosis.limits, diagnosis.gap
    anchors = {
        (excerpt.file, line.number): f"{anchor}.{index}.{line.number}"
        for index, excerpt in enumerate(diagnosis.excerpts)
        for line in excerpt.lines
    }
    overridden = json.loads(case["override"] or "{}")
    fixed = {axis: value for axis, value in part.fixed.items() if axis not in overridden}
    where = case["where"] or words.assignments(fixed)
    opening = f"At {where}, " if where else ""
    opening += f"{words.name(case['label'])} takes {words.duration(case['time_ms'])}"
    lists = [_causes("What limits it", None, limits, anchors)]
    if gap and rival is not None:
        role = "the baseline" if rival["variant"] == part.baseline else "the fastest"
        opening += f" and {words.name(rival['label'])}, {role}, {words.duration(rival['time_ms'])}"
        heading = f"Why it is {words.relative(rival['time_ms'] / case['time_ms'])} than {rival['series']}"
        lists.insert(0, _causes(heading, (case["series"], rival["series"]), gap, anchors))
    opening += f", with {case['change']}." if case["change"] else "."
    if not gap and part.cases["series"].nunique() > 1:
        opening += " No variant is clearly faster on that problem."
    notes = dict.fromkeys(map(words.clean, [*limits.notes, *(gap.notes if gap else [])]))
    listings = [
        (
            words.clean(excerpt.file) + ("" if excerpt.has_text else " (the results do not hold its text)"),
            [_row(line, anchors[excerpt.file, line.number]) for line in excerpt.lines],
        )
        for excerpt in diagnosis.excerpts
    ]
    doubts = [each.doubt for each in lists]
    return WhySection(
        opening, lists, [note for note in notes if note not in doubts], listings, _command(part, diagnosis)
    )


def command(part: Part, variant: str, *options: str) -> str:
    """For the folder where the report was made. It names the results by path, as they may be a copy."""
    folder, here = part.results.folder.absolute(), Path.cwd()
    run = folder.relative_to(here) if folder.is_relative_to(here) else folder
    return shlex.join(["slurmbench", "explain", variant, *options, "--run", words.clean(str(run))])


def _command(part: Part, diagnosis: Diagnosis) -> str:
    """The one that gives the same answer in a terminal."""
    case, rival = diagnosis.case, diagnosis.rival
    options = [] if rival is None else ["--against", rival["variant"]]
    setting = {axis: part.points.loc[case["point"], axis] for axis in part.points}
    # An override stands in for the point's value, and tells the series of one variant apart.
    for side in (side for side in (rival, case) if side is not None):
        overrides = json.loads(side["override"] or "{}")
        is_swept = side["series"] != side["variant"]
        setting |= {key: value for key, value in overrides.items() if key in setting or is_swept}
    timed = part.points.loc[part.best.loc[part.best["variant"] == case["variant"], "point"]]
    for key, value in setting.items():
        if value is None and (key not in timed or timed[key].isna().all()):
            continue  # --at knows only the axes that the variant has a value of
        text = f"{words.clean(key)}={words.value_text(value)}"
        options += [] if "," in text else ["--at", text]  # to --at, a comma parts two settings
    return command(part, case["variant"], *options)


def _causes(
    heading: str, sides: tuple[str, str] | None, answer: Explanation, anchors: dict[tuple[str, int], str]
) -> CauseList:
    cards = [_card(cause, answer.at_stake_ms, "gap" if sides else "time", anchors) for cause in answer.causes]
    # An explanation that falls short says so in its first note.
    doubt = "" if answer.explained else next(iter(answer.notes), "What was measured does not explain it.")
    return CauseList(heading, sides, words.clean(doubt), cards, answer.remainder_text)


def _card(cause: RankedCause, at_stake: float, whole: str, anchors: dict[tuple[str, int], str]) -> CauseCard:
    share = cause.cost_ms / at_stake
    return CauseCard(
        cause.title,
        f"about {words.duration(cause.cost_ms)}, {words.percent(share)} of the {whole}",
        share,
        figures(cause),
        f"{words.clean(cause.file)}:{cause.line}" if cause.file else "",
        anchors.get((cause.file or "", cause.line or 0), ""),
        shortened(cause.code or ""),
        cause.advice,
    )


def _row(line: CodeLine, anchor: str) -> ListingRow:
    waste = [
        (line.wasted_bytes, f"{size(line.wasted_bytes)} uncoalesced"),
        (line.local_bytes, f"{size(line.local_bytes)} local"),
        (line.bank_conflicts, f"{many(line.bank_conflicts)} bank conflicts"),
    ]
    return ListingRow(
        line,
        anchor,
        words.percent(line.stall_share) if line.stall_share >= 0.0005 else "",
        line.waits_for if line.stall_share >= NOTABLE_STALLS else "",
        [text for amount, text in waste if amount > 0],
    )

"""One panel of a figure: the room that its labels need, and its drawing."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurmbench._report.chart import GREY, HEAT, INK, HeatCell, Panel, Trace
from slurmbench._report.figures import lettering, rulers
from slurmbench._report.figures.sheet import Sheet, Spot

FAINT, BAD, BAD_WASH = "#e4e4e4", "#a8320a", "#fde3da"
GAP, TICK = 3.0, 2.5
LINE = lettering.SIZE * lettering.LEADING
ROW_LABEL_ROOM, UPRIGHT_LABEL_ROOM = 230, 110
VISIBLE = 1.02  # a narrower interval would be a speck


def _along(panels: Sequence[Panel], axis: str, with_intervals: bool) -> Iterator[float]:
    for trace in (trace for panel in panels for trace in panel.traces):
        yield from getattr(trace, axis)
        if with_intervals:
            yield from (*trace.low, *trace.high)


class Frame:
    """`width` and `height` are those of the plot; its labels need `left`, `top`, `right` and `bottom` more.

    The y axis covers all of `peers`. Only a `labelled` frame names it.
    """

    def __init__(self, panel: Panel, size: Spot, peers: Sequence[Panel], labelled: bool) -> None:
        self.panel, self.labelled = panel, labelled
        self.width, self.height = size
        self.rows = panel.y.named and not panel.cells
        self.x = rulers.fit(panel.x, _along([panel], "x", self.rows), max(3, min(7, int(self.width / 34))))
        self.y = rulers.fit(panel.y, _along(peers, "y", not self.rows), 6)
        self.y_texts = [
            lettering.wrap(text, ROW_LABEL_ROOM, bold=at in panel.y.headings) for at, text in self.y.ticks
        ]
        if panel.y.named:
            self.height = len(self.y_texts) * (
                max(map(lettering.height, self.y_texts)) + (8 if panel.cells else 4)
            )
        if panel.cells:
            cell = lettering.widest([each.text for each in panel.cells]) + 10
            self.width = max(self.width, cell * len(self.x.ticks))
        self._fit_x_ticks()
        self.title = lettering.wrap(panel.title, self.width)
        self.x_label = lettering.wrap(panel.x.label, self.width + 20 * self.rows)
        self.y_label = lettering.wrap(panel.y.label, max(self.height, 40))

        names = zip(self.y.ticks, self.y_texts, strict=True)
        self.tick_room = max(
            (lettering.widest(text, bold=at in panel.y.headings) for (at, _), text in names), default=0
        )
        self.left = (lettering.height(self.y_label) + self.tick_room + 3 * GAP + TICK) * labelled
        self.top = lettering.height(self.title) + GAP + LINE / 2 * (not self.title)
        self.bottom = TICK + self.x_room + lettering.height(self.x_label) + 3 * GAP
        beside = lettering.widest([text for trace in panel.traces for text in trace.texts])
        self.right = beside + 2 * GAP
        # The labels of the outer ticks may reach past the plot.
        for at, lines in self.x_ticks:
            reach, place = self._breadth(lines) / 2, self.x.share(at) * self.width
            self.left, self.right = max(self.left, reach - place), max(self.right, place + reach - self.width)

    def _breadth(self, lines: list[str]) -> float:
        return lettering.height(lines) if self.upright else lettering.widest(lines)

    def _fit_x_ticks(self) -> None:
        """Names wrap, or else stand upright. Ticks that still have no room go without a label."""
        step, ticks = self.width / max(1, len(self.x.ticks)) - GAP, self.x.ticks
        words = [word for _, text in ticks for word in text.split()]
        self.upright = self.panel.x.named and lettering.widest(words) > step
        room = UPRIGHT_LABEL_ROOM if self.upright else step if self.panel.x.named else self.width
        self.x_ticks: list[tuple[float, list[str]]] = []
        free = float("inf")
        for at, text in reversed(ticks):
            lines = lettering.wrap(text, room)
            place, reach = self.x.share(at) * self.width, self._breadth(lines) / 2
            if place + reach <= free:
                self.x_ticks.append((at, lines))
                free = place - reach - (0 if self.panel.x.named else GAP)
        depth = lettering.widest if self.upright else lettering.height
        self.x_room = max((depth(lines) for _, lines in self.x_ticks), default=0)

    def draw(self, sheet: Sheet, corner: Spot) -> None:
        """`corner` is the top left of the plot."""
        self.corner = left, top = corner
        middle, bottom = left + self.width / 2, top + self.height
        sheet.write(self.title, (middle, top - GAP), (0.5, 1))
        sheet.write(self.x_label, (middle, bottom + TICK + self.x_room + 2 * GAP), (0.5, 0))
        self._draw_axes(sheet)
        for trace in self.panel.traces:
            (self._draw_row if self.rows and not trace.look.dash else self._draw_line)(sheet, trace)
        for cell in self.panel.cells:
            self._draw_cell(sheet, cell)
        for row, remark in self.panel.remarks:
            sheet.write([remark], (left + GAP, self.spot(self.x.low, row)[1]), (0, 0.5), colour=BAD)
        if not (self.panel.traces or self.panel.cells or self.panel.remarks):
            sheet.write(["no time here"], (middle, top + self.height / 2), (0.5, 0.5), colour=GREY)

    def spot(self, x: float, y: float) -> Spot:
        down = self.y.share(y) if self.panel.y.named else 1 - self.y.share(y)
        return self.corner[0] + self.x.share(x) * self.width, self.corner[1] + down * self.height

    def _draw_axes(self, sheet: Sheet) -> None:
        (left, top), panel = self.corner, self.panel
        right, bottom = left + self.width, top + self.height
        for at, lines in self.x_ticks:
            x = self.spot(at, self.y.low)[0]
            if not panel.x.ticks:
                sheet.rule((x, top), (x, bottom), FAINT)
            sheet.rule((x, bottom), (x, bottom + TICK), GREY)
            sheet.write(lines, (x, bottom + TICK + GAP / 2), (0.5, 0), upright=self.upright)
        for (at, _), lines in zip(self.y.ticks, self.y_texts, strict=True):
            y = self.spot(self.x.low, at)[1]
            if not panel.y.named:
                sheet.rule((left, y), (right, y), FAINT)
            if self.labelled:
                sheet.write(lines, (left - GAP - TICK, y), (1, 0.5), bold=at in panel.y.headings)
        if self.labelled:
            at_side = left - self.tick_room - TICK - 2 * GAP, top + self.height / 2
            sheet.write(self.y_label, at_side, (1, 0.5), upright=True)
        for start, end in itertools.pairwise([(left, top), (left, bottom), (right, bottom)]):
            sheet.rule(start, end, GREY)

    def _draw_line(self, sheet: Sheet, trace: Trace) -> None:
        sheet.stroke([self.spot(x, y) for x, y in zip(trace.x, trace.y, strict=True)], trace.look)
        for x, low, high in zip(trace.x, trace.low, trace.high, strict=False):
            if high > VISIBLE * low:
                sheet.rule(self.spot(x, low), self.spot(x, high), trace.look.colour, 0.75)

    def _draw_row(self, sheet: Sheet, trace: Trace) -> None:
        colour = trace.look.colour
        for index, (value, row) in enumerate(zip(trace.x, trace.y, strict=True)):
            start = trace.starts[index] if trace.starts else 0
            (left, _), (right, y) = self.spot(start, row), self.spot(start + value, row)
            if self.panel.x.from_zero and not self.x.log:  # elsewhere a bar's length would mean nothing
                sheet.box((left, y - 4.4), (right, y + 4.4), "" if trace.look.hollow else colour, colour)
            else:
                if trace.texts:
                    sheet.rule((left, y), (right, y), FAINT)
                sheet.stroke([(right, y)], replace(trace.look, weight=1.3))
            if trace.low and trace.high[index] > VISIBLE * trace.low[index]:
                sheet.rule(
                    self.spot(trace.low[index], row), end := self.spot(trace.high[index], row), INK, 0.7
                )
                right = max(right, end[0])
            if trace.texts:
                sheet.write([trace.texts[index]], (right + 5, y), (0, 0.5))

    def _draw_cell(self, sheet: Sheet, cell: HeatCell) -> None:
        fill = BAD_WASH if cell.shade is None else HEAT[round(cell.shade * (len(HEAT) - 1))]
        sheet.box(
            self.spot(cell.x - 0.48, cell.y - 0.46),
            self.spot(cell.x + 0.48, cell.y + 0.46),
            fill,
            INK * cell.boxed,
        )
        colour = BAD if cell.shade is None else "white" if cell.shade > 0.55 else INK
        sheet.write([cell.text], self.spot(cell.x, cell.y), (0.5, 0.5), colour=colour)

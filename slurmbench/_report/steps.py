"""What `capture` and `apply` found about a model's step, as text."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from slurmbench._model.script import HOST_BOUND_IDLE_SHARE, Applied, Captured
from slurmbench._report.table import Column, Table, filled

LEAST_SHARE = 0.005  # smaller work that was not captured is listed only in step.json


def captured_lines(found: Captured, output: Path) -> list[str]:
    idle = "" if found.idle_share is None else f", and the GPU is idle for {found.idle_share:.0%} of it"
    lines = [f"A step takes {found.step_ms:.4g} ms on the {found.device}{idle}."]
    rows = [
        [each.name, f"{each.share:.1%}", f"{each.time_ms:.3g}", f"{each.calls:g}", f"{each.max_speedup:.2f}x"]
        for each in found.operations
    ]
    if rows:
        lines += ["", *_aligned([["operation", "share", "ms", "calls", "step gains at most"], *rows])]
    if large := [each for each in found.operations if each.with_parts_ms]:
        times = ", ".join(f"{each.name} ({each.with_parts_ms:.3g} ms)" for each in large)
        said = "The table counts only the code between the parts of these. Their configs include the parts"
        lines += ["", f"{said}: {times}."]
    if random := [each.name for each in found.operations if each.random]:
        said = "These draw random numbers, so their variants are timed, but neither checked nor applied"
        lines += ["", f"{said}: {', '.join(random)}."]
    if others := [each for each in found.not_captured if each.share >= LEAST_SHARE]:
        lines += [
            "",
            "Not captured:",
            *(f"  {each.share:5.1%}  {each.name}: {each.reason}" for each in others),
        ]
    if found.operations:
        config = shlex.quote(str(output / str(found.operations[0].config)))
        lines += ["", f"Next: add a variant to a config, then slurmbench run {config}"]
    return lines


def applied_sentences(found: Applied) -> list[str]:
    said = [f"A step of {found.script} takes {found.step_ms_before:.4g} ms on the {found.device}."]
    if found.replaced:
        interval = (
            f" (95% interval {found.speedup_low:.3f} to {found.speedup_high:.3f})"
            if found.speedup_low
            else ""
        )
        said.append(
            f"With the kernels it takes {found.step_ms:.4g} ms, a speedup of {found.speedup:.3f}{interval}."
        )
        if found.speedup_low and found.speedup_low <= 1:
            said.append("That gain is within the noise.")
        if found.predicted_speedup:
            said.append(f"The kernels' own times predicted {found.predicted_speedup:.3f}.")
        elif sum(each.before_ms or 0 for each in found.replaced) >= found.step_ms_before:
            said.append("Alone, the replaced calls outlasted the whole step, so there is no prediction.")
        if found.peak_memory_bytes and found.peak_memory_bytes_before:
            before, after = found.peak_memory_bytes_before / 2**20, found.peak_memory_bytes / 2**20
            said.append(f"Its peak memory goes from {before:,.0f} to {after:,.0f} MiB.")
    if found.limited_by == "host":
        said.append("The step waits for the host, so kernels were chosen by wall_ms.")
    elif found.replaced and (found.idle_share or 0) > HOST_BOUND_IDLE_SHARE:
        said.append(f"The GPU is now idle for {found.idle_share:.0%} of the step, which waits for the host.")
    verdict = "Not judged: " if found.agrees is None else ""
    return [
        *said,
        f"{verdict}{found.agreement if verdict else found.agreement[0].upper() + found.agreement[1:]}.",
    ]


def applied_table(found: Applied) -> Table:
    rows = [*found.replaced, *found.left_out]
    notes = [each.reason and f"some calls go to the original: {each.reason}" for each in found.replaced]
    notes += [f"left out: {each.reason}" for each in found.left_out]
    columns = [
        Column("variant", [each.variant for each in rows]),
        Column("calls", [each.calls for each in rows], 0),
        Column("to the original", [each.fallbacks for each in rows], 0),
        Column("before (ms)", [each.before_ms for each in rows], 3),
        Column("after (ms)", [each.after_ms for each in rows], 3),
        Column("step with it alone (ms)", [each.step_ms for each in rows], 4),
        Column("note", notes),
    ]
    names = Column("operation", [each.name for each in rows])
    return Table("step", "The model's step", " ".join(applied_sentences(found)), [names, *filled(columns)])


def applied_lines(found: Applied) -> list[str]:
    columns = applied_table(found).columns
    notes = next((column.texts for column in columns if column.title == "note"), [])
    rows = zip(*([column.title, *column.texts] for column in columns if column.title != "note"), strict=True)
    said = [
        f"{name}: {note.rstrip('.')}." for name, note in zip(columns[0].texts, notes, strict=False) if note
    ]
    return [*applied_sentences(found), "", *_aligned(list(rows), 2), *([""] if said else []), *said]


def _aligned(rows: Sequence[Sequence[str]], words: int = 1) -> list[str]:
    """The first `words` columns are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < words else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]

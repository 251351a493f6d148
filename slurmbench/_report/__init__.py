"""The report: one HTML page, with its figures and tables as files beside it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


def write_report(runs: Sequence[str | Path | None], *, formats: Sequence[str] = ("png",)) -> Path:
    """Writes the report of one run, or of several side by side, and returns the path of its page."""
    from slurmbench._report.build import build

    return build(runs, formats).page

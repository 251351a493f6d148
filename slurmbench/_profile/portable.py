"""Portable metric names."""

from __future__ import annotations

import difflib

from slurmbench._columns import METRICS


def check_name(name: str) -> None:
    """Raises ValueError for a misspelt portable metric. Native names pass."""
    near = difflib.get_close_matches(name.lower(), METRICS, n=1, cutoff=0.93)
    if name not in METRICS and near:
        raise ValueError(f"unknown metric '{name}'. Did you mean '{near[0]}'?")

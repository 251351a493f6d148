"""Phrases that several commands share."""

from __future__ import annotations

from slurmbench._model.section import Values


def label(values: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items() if value is not None)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def carries_on(run: str) -> str:
    return f"\nThe jobs carry on. To stop them: slurmbench cancel {run}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"

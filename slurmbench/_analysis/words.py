"""Numbers and names as they appear in sentences, labels and tables."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

TIMES = "\N{MULTIPLICATION SIGN}"
# These bracket a name in a sentence, for the page and the terminal to set in bold. `clean`
# removes them from whatever users wrote.
NAME_START, NAME_END = "\x02", "\x03"
# The rest of a long list is FOLD_START, "3 more", FOLD_MIDDLE, the items, FOLD_END. The page can open it.
FOLD_START, FOLD_MIDDLE, FOLD_END = "\x04", "\x05", "\x06"
_FOLD = re.compile("\x04([^\x04-\x06]*)\x05[^\x04-\x06]*\x06")
_NAME = re.compile("\x02([^\x03]*)\x03")
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clean(text: object) -> str:
    """Text without colour codes and control characters; empty for a null."""
    if not isinstance(text, str):
        return ""
    return text if text.isprintable() else _CONTROL.sub("", text)


def name(text: str) -> str:
    return f"{NAME_START}{text}{NAME_END}"


def named_in(sentence: str) -> list[str]:
    return _NAME.findall(sentence)


def fold(summary: str, rest: str) -> str:
    return f"{FOLD_START}{summary}{FOLD_MIDDLE}{rest}{FOLD_END}"


def closed(sentence: str) -> str:
    """The text with each fold reduced to its summary. Folds can nest, so the innermost go first."""
    shorter, found = _FOLD.subn(r"\1", sentence)
    return closed(shorter) if found else sentence


def plain(sentence: str) -> str:
    return closed(sentence).replace(NAME_START, "").replace(NAME_END, "")


def number(value: float, digits: int = 3) -> str:
    """`digits` significant digits, with an exponent only far from 1."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    scientific = f"{value:.{digits - 1}e}"
    mantissa, _, power = scientific.partition("e")
    exponent = int(power)
    if not -digits <= exponent < 9:
        return f"{mantissa}e{exponent}"
    return f"{value:.{max(0, digits - 1 - exponent)}f}"


def error(value: float) -> str:
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value:.1e}") if value else "0"


def duration(ms: float) -> str:
    if ms >= 999.5:
        return f"{number(ms / 1e3)} s"
    return f"{number(ms)} ms" if ms >= 0.9995 else f"{number(ms * 1e3)} µs"


def factor(ratio: float) -> str:
    return f"{number(ratio)}{TIMES}"


def relative(speedup: float) -> str:
    """A speedup as words that "than" can follow, such as '2.00x faster'."""
    return f"{factor(speedup)} faster" if speedup >= 1 else f"{factor(1 / speedup)} slower"


def span(speedups: Collection[float]) -> str:
    """The range of some speedups, as words that "than" can follow. It hides less than a mean would."""
    least, most = min(speedups), max(speedups)
    if relative(least) == relative(most):
        return relative(most)
    near, far = sorted([least, most], key=lambda speedup: abs(math.log(speedup)))
    if factor(max(near, 1 / near)) == factor(1):
        return f"up to {relative(far)}"
    if least < 1 < most:
        return f"from {relative(least)} to {relative(most)}"
    return f"{number(max(near, 1 / near))} to {relative(far)}"


def percent(share: float) -> str:
    if 0 < share < 0.0005:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 's'}"


def every_point(how_many: int) -> str:
    return "both points" if how_many == 2 else f"all {how_many:,} points"


def listing(items: Iterable[str], most: int | None = None) -> str:
    """'a, b and c'. Past `most` items the rest are folded, which only a finding may hold."""
    shown = list(items)
    if most and len(shown) > most:
        rest = shown[most - 1 :]
        shown = [*shown[: most - 1], fold(f"{len(rest):,} more", listing(rest))]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def names(items: Iterable[str], most: int = 6) -> str:
    return listing(map(name, dict.fromkeys(items)), most)


def cases_of(variants: Collection[str]) -> str:
    """'3 cases of a and b', from the variant of each case."""
    return f"{count(len(variants), 'case')} of {names(variants, 4)}"


def commit(revision: str, subject: str) -> str:
    return clean(f"{revision} (\u201c{subject}\u201d)" if subject else revision)


def value_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else clean(str(value))


def assignments(values: Mapping[str, object]) -> str:
    """'tile=16, pad=1', leaving out what is unset."""
    return ", ".join(
        f"{clean(key)}={value_text(value)}" for key, value in values.items() if value is not None
    )

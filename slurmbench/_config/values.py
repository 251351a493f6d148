"""Giving a type to the values of axes and params."""

from __future__ import annotations

import math
import re
from typing import Any

from slurmbench._model.errors import suggest
from slurmbench._model.plan import Axis

_WHOLE = re.compile(r"[-+]?\d+(_\d+)*")
_REAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BOOLEANS = {"true": True, "false": False}
_EXPECTED = {"int": "a whole number", "float": "a number", "bool": "true or false"}


def scalar(value: Any) -> Any:
    """A value of no declared type: a number, true or false, or else text. Raises ValueError."""
    if isinstance(value, dict | list):
        raise ValueError("expected a value or a flat list of values")
    if value is None:
        return None
    if getattr(value, "quoted", False):
        return str(value)
    if _WHOLE.fullmatch(value):
        if re.match(r"[-+]?0\d", value):
            raise ValueError(f"'{value}' starts with 0; write numbers without separators, or quote it")
        if abs(int(value)) >= 2**63:
            raise ValueError(f"{value} is too large")
        return int(value)
    if _REAL.fullmatch(value):
        if not math.isfinite(float(value)):
            raise ValueError(f"{value} is too large")
        return float(value)
    if re.fullmatch(r"[\d.]+([, ]+[\d.]+)+", value):
        raise ValueError(f"'{value}' is not one number; a list goes in brackets, as in [16, 32]")
    return _BOOLEANS.get(value.lower(), str(value))


def axis_value(axis: Axis, value: Any) -> Any:
    """Raises ValueError."""
    if value is None:
        if axis.required or axis.default is not None:
            raise ValueError("needs a value")
        return None
    found = scalar(value if isinstance(value, dict | list) else str(value)) if axis.type != "str" else value
    if axis.type == "str" and isinstance(value, str):
        spelt = {choice.lower(): choice for choice in axis.choices or ()}
        found = str(value) if value in spelt.values() else spelt.get(value.lower().strip(), str(value))
    elif axis.type == "int" and type(found) is float and found.is_integer() and "." not in value:
        found = int(found)  # 1e6
    elif axis.type == "float" and type(found) is int:
        found = float(found)
    if type(found).__name__ != axis.type:
        raise ValueError(f"expected {_EXPECTED.get(axis.type, 'a word')}, not '{value}'")
    if axis.choices and found not in axis.choices:
        raise ValueError(f"'{value}' is not a choice. {suggest(str(value), map(str, axis.choices))}")
    return found

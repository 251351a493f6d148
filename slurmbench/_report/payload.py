"""The charts and tables as the page's script reads them."""

from __future__ import annotations

import base64
import gzip
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from slurmbench._report.chart import HEAT, VISIBLE_INTERVAL, Chart, Trace
from slurmbench._report.table import Column, Table

CHART_DIGITS, TABLE_DIGITS = 6, 9  # more would only make the page larger


def packed(data: bytes, level: int = 4) -> str:
    """The data compressed, in characters that cannot end the HTML element that holds them."""
    return base64.b64encode(gzip.compress(data, level, mtime=0)).decode()


def pack(charts: Mapping[str, Chart], tables: Mapping[str, Table]) -> str:
    content = {"charts": charts, "tables": tables, "looks": {"heat": HEAT, "visible": VISIBLE_INTERVAL}}
    return packed(json.dumps(content, default=_plain, separators=(",", ":"), allow_nan=False).encode())


def _plain(value: Any) -> Any:
    if hasattr(value, "item"):  # one of numpy's numbers
        return value.item()
    fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, Trace):
        fields |= {name: _rounded(fields[name], CHART_DIGITS) for name in ("y", "low", "high", "starts")}
        fields["x"] = _rounded(value.x, TABLE_DIGITS)
        return {name: field for name, field in fields.items() if field}
    if isinstance(value, Column):
        fields["cells"] = _rounded(value.cells, TABLE_DIGITS) if value.numeric else value.texts
        fields["numeric"] = value.numeric
    return fields


def _rounded(cells: Sequence[Any], digits: int) -> list[Any]:
    return [_number(cell, digits) if isinstance(cell, float) else cell for cell in cells]


def _number(value: float, digits: int) -> float | str | None:
    if not math.isfinite(value):  # JSON has neither NaN nor infinity
        return None if math.isnan(value) else str(value)
    return int(value) if value.is_integer() else float(f"{value:.{digits}g}")

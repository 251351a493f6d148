"""Turns stored results into the table that the rest of the analysis reads.

A part is the cases of one run on one model of GPU (or of CPU, where jobs had no GPU). Nothing is
ever pooled over parts.

Beside the result columns, `Part.cases` has:

    point      the point's row in `Part.points`
    where      the point, in words
    problem    what the overrides make of the point, in words; the same text is the same problem
    change     the overrides that differ from the point, in words
    series     the variant, with its overrides if they are swept
    swept      the params that the variant sweeps, as a dict
    setting    the same, in words
    label      series and setting: what a case is called at its point
    ok, timed, library, on_gpu
    peak_flops, peak_bytes   the ceilings that the case's job measured on its device, per second
    peak_dtype               the dtype of peak_flops
    peak_holds               false where the cases show that peak_flops is no ceiling

The axes are kept apart in `Part.points`, so that users may call an axis anything.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slurmbench._analysis import words
from slurmbench._analysis.load import Results
from slurmbench._model.columns import RESULT_COLUMNS

TIMED = ("ok", "unchecked")
PHASES = {
    "alloc_ms": "allocation",
    "to_device_ms": "to device",
    "kernel_ms": "kernel",
    "to_host_ms": "to host",
}
_TIMES = ["time_ms", "time_low_ms", "time_high_ms", "wall_ms", "speedup", "tflops", "total_ms", *PHASES]
_TEXTS = [column for column, kind in RESULT_COLUMNS.items() if kind == "string"]
BEATEN = 1.25  # times a ceiling; a good kernel can pass the library product that set it, but not by this
_AXIS_TYPES = {"int": int, "float": float, "bool": bool}


@dataclass(frozen=True)
class Part:
    name: str
    """Tells it from the other parts of a report."""
    devices: str
    results: Results
    cases: pd.DataFrame
    points: pd.DataFrame
    """A row per point, in ascending order, and a column of Python values per axis that varies."""
    fixed: dict[str, Any]
    """The axes that do not vary."""

    @property
    def baseline(self) -> str | None:
        return words.clean(self.results.manifest.get("baseline")) or None


def split(runs: Sequence[Results]) -> list[Part]:
    run_names = [words.clean(results.folder.name) for results in runs]
    if len(set(run_names)) < len(runs):
        run_names = [f"{index}: {name}" for index, name in enumerate(run_names, 1)]
    parts = []
    for run_name, results in zip(run_names, runs, strict=True):
        platforms = _platforms(results)
        models = list(dict.fromkeys(platforms))
        for model in models:
            name = run_name if len(models) == 1 else model if len(runs) == 1 else f"{run_name}, {model}"
            parts.append(make_part(results, name, platforms == model))
    return parts


def make_part(results: Results, name: str = "", chosen: pd.Series | None = None) -> Part:
    stored = results.cases if chosen is None else results.cases[chosen]
    cases = stored[list(RESULT_COLUMNS)].reset_index(drop=True)
    for column in _TEXTS:
        cases[column] = pd.Series([words.clean(text) for text in cases[column].tolist()], dtype=object)
    for column in ("flags", "samples_ms"):
        lists = [list(items) if np.ndim(items) else [] for items in cases[column]]
        cases[column] = pd.Series(lists, dtype=object)
    cases["timed"] = cases["status"].isin(TIMED) & (cases["time_ms"] > 0)
    cases["ok"] = cases["timed"] & (cases["status"] == "ok")
    cases.loc[~cases["timed"], _TIMES] = np.nan

    values = axis_values(stored, results.manifest)
    points, fixed, cases["point"] = _points(values)
    unset = ", ".join(f"{words.clean(axis)} unset" for axis in points.columns)
    wheres = [words.assignments(point) or unset for point in _records(points)]
    cases["where"] = [wheres[point] for point in cases["point"]]
    overrides = [json.loads(text or "{}") for text in cases["override"]]
    _name_cases(cases, values, overrides, fixed)
    _add_hardware(cases, [point | change for point, change in zip(values, overrides, strict=True)], results)

    declared = {words.clean(key): value for key, value in results.manifest.get("variants", {}).items()}
    for key in ("library", "tensor_cores"):
        cases[key] = cases["variant"].isin([variant for variant in declared if declared[variant].get(key)])
    order = {variant: index for index, variant in enumerate(dict.fromkeys([*declared, *cases["variant"]]))}
    cases = cases.iloc[np.lexsort((cases["point"], cases["variant"].map(order)))].reset_index(drop=True)
    cases = cases.copy()  # joins the columns into a few blocks, which makes every selection of rows quicker
    used = cases[cases["timed"]].sort_values("on_gpu", ascending=False, kind="stable")
    devices = " and ".join(filter(None, dict.fromkeys(used["device"])))
    return Part(name, devices, results, cases, points, fixed)


def axis_values(stored: pd.DataFrame, manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Each case's point. pandas reads a whole-number column with nulls as floats, which this undoes."""
    points: list[dict[str, Any]] = [{} for _ in range(len(stored))]
    for axis, declared in manifest["workload"]["axes"].items():
        kind = _AXIS_TYPES.get(declared.get("type"), str)
        for point, value, null in zip(points, stored[axis].tolist(), stored[axis].isna(), strict=True):
            point[axis] = None if null else kind(value)
    return points


def flagged(cases: pd.DataFrame, *flags: str) -> pd.Series:
    """Whether each case has any of these flags."""
    return pd.Series([any(flag in own for flag in flags) for own in cases["flags"]], cases.index, bool)


def doubt_about(cases: pd.DataFrame) -> str:
    """What to add, before its full stop, to a sentence that rests on these times."""
    busy = flagged(cases, "busy_cpu", "shared_gpu").any()
    return ". Some of these times are from a busy device" if busy else ""


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def ordered(values: Iterable[Any]) -> list[Any]:
    """The distinct values: numbers ascending, then the others as they first appear."""
    distinct = list(dict.fromkeys(values))
    return sorted(filter(is_number, distinct)) + [value for value in distinct if not is_number(value)]


def _records(points: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(points.columns, row, strict=True)) for row in points.to_numpy()]


def _points(values: list[dict[str, Any]]) -> tuple[pd.DataFrame, dict[str, Any], list[int]]:
    ranks = {
        axis: {value: rank for rank, value in enumerate(ordered(point[axis] for point in values))}
        for axis in values[0]
    }
    varying = [axis for axis in ranks if len(ranks[axis]) > 1]
    keys = [tuple(point[axis] for axis in varying) for point in values]
    distinct = sorted(set(keys), key=lambda key: [ranks[a][v] for a, v in zip(varying, key, strict=True)])
    row = {key: index for index, key in enumerate(distinct)}
    points = pd.DataFrame([list(key) for key in distinct], columns=varying, dtype=object)
    fixed = {axis: value for axis, value in values[0].items() if axis not in varying}
    return points, fixed, [row[key] for key in keys]


def _name_cases(
    cases: pd.DataFrame, values: list[dict[str, Any]], overrides: list[dict[str, Any]], fixed: dict[str, Any]
) -> None:
    # An override that repeats the point's value changes nothing.
    changes = [
        {axis: value for axis, value in override.items() if point.get(axis) != value}
        for point, override in zip(values, overrides, strict=True)
    ]
    changed = {axis for change in changes for axis in change}
    own = {axis: fixed.get(axis) for axis in values[0] if axis in changed}
    cases["problem"] = [_short(own | change) or "as in the grid" for change in changes]
    cases["change"] = [_short(change) for change in changes]

    swept_overrides = _swept(cases["variant"], overrides)
    cases["series"] = [
        f"{variant} [{words.assignments(swept)}]" if words.assignments(swept) else variant
        for variant, swept in zip(cases["variant"], swept_overrides, strict=True)
    ]
    params = [json.loads(text or "{}") for text in cases["params"]]
    cases["swept"] = pd.Series(_swept(cases["variant"], params), dtype=object)
    cases["setting"] = [words.assignments(swept) for swept in cases["swept"]]
    cases["label"] = [
        f"{series} ({setting})" if setting else series
        for series, setting in zip(cases["series"], cases["setting"], strict=True)
    ]


def _short(values: dict[str, Any]) -> str:
    # A dtype's name says what it is.
    return words.assignments(values).replace("dtype=", "")


def _swept(variants: pd.Series, settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of each case's settings, those that differ among the cases of its variant."""
    flat = [
        {
            key: json.dumps(value) if isinstance(value, list | dict) else value
            for key, value in setting.items()
        }
        for setting in settings
    ]
    seen: dict[tuple[str, str], set[Any]] = {}
    for variant, setting in zip(variants, flat, strict=True):
        for key, value in setting.items():
            seen.setdefault((variant, key), set()).add(value)
    return [
        {key: value for key, value in setting.items() if len(seen[variant, key]) > 1}
        for variant, setting in zip(variants, flat, strict=True)
    ]


def _gpu_names(manifest: dict[str, Any]) -> dict[str, str]:
    return {str(job["job_id"]): job["gpu"]["name"] for job in manifest.get("jobs", []) if job.get("gpu")}


def _platforms(results: Results) -> pd.Series:
    """The model of each case's GPU; a CPU case goes with the GPU that its job had."""
    cases, gpus = results.cases, _gpu_names(results.manifest)
    device = cases["device"].astype(object).where(cases["status"].isin(TIMED))
    platform = device
    if gpus:
        platform = device.where(device.isin(gpus.values()), cases["job_id"].astype(object).map(gpus))
        platform = platform.where(platform.notna(), device)
    # A case that never ran joins its neighbours, which are the other cases at its point.
    points = [str(point) for point in axis_values(cases, results.manifest)]
    known = {point: model for point, model in zip(points, platform, strict=True) if isinstance(model, str)}
    first = next(iter(known.values()), "")
    models = [m if isinstance(m, str) else known.get(p, first) for p, m in zip(points, platform, strict=True)]
    return pd.Series([words.clean(model) for model in models], index=cases.index, dtype=object)


def _add_hardware(cases: pd.DataFrame, problems: list[dict[str, Any]], results: Results) -> None:
    gpus = [words.clean(name) for name in _gpu_names(results.manifest).values()]
    cases["on_gpu"] = cases["device"].isin(gpus)
    of_job, of_model = {}, {}
    for job in results.manifest.get("jobs", []):
        for record in job.get("ceilings") or []:
            of_job[str(job["job_id"]), record["device"]] = of_model[record["device"]] = record
    rows = []
    for job_id, device, problem in zip(cases["job_id"], cases["device"], problems, strict=True):
        record = of_job.get((job_id, device)) or of_model.get(device, {})
        dtype = problem.get("dtype") or "float32"
        rows.append((record.get("flops_per_s", {}).get(dtype), record.get("bytes_per_s"), str(dtype)))
    flops, bandwidth, cases["peak_dtype"] = zip(*rows, strict=True)
    cases["peak_flops"], cases["peak_bytes"] = np.array(flops, float), np.array(bandwidth, float)
    # On a GPU, a case that beats its ceiling has faster arithmetic, such as TF32. On a CPU, the
    # ceiling itself is low: it was measured on busy cores, or by a BLAS that does not suit them.
    beaten = cases["tflops"] * 1e12 > BEATEN * cases["peak_flops"]
    doubted = (beaten | flagged(cases, "busy_cpu")).groupby(cases["device"]).transform("any")
    cases["peak_holds"] = ~beaten & (cases["on_gpu"] | ~doubted)

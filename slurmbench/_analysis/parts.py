"""Turns stored results into the table that the rest of the analysis reads.

A part is the cases of one run on one model of GPU (or of CPU, where jobs had no GPU). Nothing is
ever pooled over parts.

Beside the result columns, a part's cases have:

    row        the case's index in `Part.every`
    point      the point's row in `Part.points`
    where      the point, in words
    problem    what the overrides make of the point, in words; the same text is the same problem
    change     the overrides that differ from the point, in words
    series     the variant, with its overrides if they are swept
    swept      the params that the variant sweeps, as a dict
    setting    the same, in words
    label      series and setting: what a case is called at its point
    age        how many of its variant's revisions in this run are later than its own
    searched   its variant searches for its params
    screened   the search timed it only briefly
    outranked  screened, while another setting there was timed in full; so it cannot be the best
    objective  the column that its search minimises; time_ms if none of the contest's cases has that
    minimised  its value in that column, unless that is time_ms
    rejected   a setting that the search tried and found not to work, which is no fault of the run
    timing     its time with the error, for the rules of `verdict`; null if it has no time
    busy       timed on busy cores
    ok, timed, library, tensor_cores, on_gpu
    peak_flops, peak_bytes   the ceilings that the case's job measured on its device, per second
    peak_dtype               the dtype of peak_flops
    peak_holds               false where the cases show that peak_flops is no ceiling

The axes are kept apart in `Part.points`, so that users may call an axis anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from slurmbench._analysis import points as grid
from slurmbench._analysis import ranking, revisions, tuning, words
from slurmbench._analysis.load import Results
from slurmbench._analysis.points import Assignment
from slurmbench._model.columns import RESULT_COLUMNS
from slurmbench._model.manifest import Manifest, ManifestRevision, ManifestVariant
from slurmbench._model.status import TIMED, UNFINISHED, Flag, Status
from slurmbench._model.verdict import TIMING_COLUMNS, Timing

PHASES = {
    "alloc_ms": "allocation",
    "to_device_ms": "to device",
    "kernel_ms": "kernel",
    "to_host_ms": "to host",
}
_TIMES = [
    *("time_ms", "time_low_ms", "time_high_ms", "wall_ms", "speedup", "tflops", "total_ms", *PHASES),
    *("sustained_ms", "energy_j", "power_w", "graph_ms"),
]
BUSY_DEVICE = ". Some of these times are from a busy device"
BEATEN = 1.25  # times a ceiling; a good kernel can pass the library product that set it, but not by this


@dataclass(frozen=True)
class Part:
    name: str
    """Tells it from the other parts of a report."""
    devices: str
    results: Results
    every: pd.DataFrame
    """The cases of every revision."""
    points: pd.DataFrame
    """A row per point, in ascending order, and a column of Python values per axis that varies."""
    fixed: Assignment
    """The axes that do not vary."""

    @property
    def manifest(self) -> Manifest:
        return self.results.manifest

    @property
    def baseline(self) -> str | None:
        return words.clean(self.manifest.baseline) or None

    @cached_property
    def cases(self) -> pd.DataFrame:
        """Each variant at its last revision: what rankings and findings rest on."""
        return self.every[self.every["age"] == 0]

    @cached_property
    def best(self) -> pd.DataFrame:
        return ranking.fastest_settings(self.cases)

    @cached_property
    def shown(self) -> pd.DataFrame:
        return ranking.one_for_each(self.cases, self.best)

    @cached_property
    def settings(self) -> pd.DataFrame:
        return tuning.settings(self.cases)

    @cached_property
    def history(self) -> revisions.RevisionHistory | None:
        return revisions.history(self.every)

    @cached_property
    def common_point(self) -> int | None:
        return ranking.common_point(self.cases)

    @cached_property
    def standings(self) -> pd.DataFrame:
        return ranking.standings(self.cases)

    @cached_property
    def cost_standings(self) -> dict[str, pd.DataFrame]:
        """By each other cost that was measured, the standings of the series at their fastest settings."""
        costs = (
            column
            for column in ("sustained_ms", "energy_j", "graph_ms", "wall_ms")
            if (self.best[column] > 0).any()
        )
        return {column: ranking.standings(self.best, column) for column in costs}

    @cached_property
    def problems(self) -> list[str]:
        return ranking.problems(self.every)

    @cached_property
    def wheres(self) -> list[str]:
        """Each point, in words."""
        return grid.in_words(self.points)

    def declared(self, variant: str) -> ManifestVariant:
        entries = (entry for name, entry in self.manifest.variants.items() if words.clean(name) == variant)
        return next(entries, ManifestVariant())

    def revisions(self, variant: str) -> list[ManifestRevision]:
        """The variant's revisions that this part has cases of, oldest first."""
        listed = (each for name, each in self.manifest.revisions.items() if words.clean(name) == variant)
        present = set(self.every.loc[self.every["variant"] == variant, "revision"])
        return [revision for revision in next(listed, []) if words.clean(revision.name) in present]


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
    manifest = results.manifest
    stored = results.cases if chosen is None else results.cases[chosen]
    cases = _result_columns(stored)
    cases["timed"] = cases["status"].isin(TIMED) & (cases["time_ms"] > 0)
    cases["busy"] = flagged(cases, Flag.BUSY_CPU)
    cases["ok"] = cases["timed"] & (cases["status"] == Status.OK)
    cases[_TIMES] = cases[_TIMES].where(cases["timed"], axis=0)
    timed = cases.loc[cases["timed"], list(TIMING_COLUMNS)]
    cases["timing"] = pd.Series([Timing.of(row) for row in timed.itertuples()], timed.index, object)

    values = grid.axis_values(stored, manifest)
    points, fixed, cases["point"] = grid.distinct_points(values)
    wheres = grid.in_words(points)
    named = grid.case_names(cases, values, fixed) | {"where": [wheres[point] for point in cases["point"]]}
    cases = cases.join(pd.DataFrame({key: pd.Series(cells, dtype=object) for key, cells in named.items()}))
    _add_hardware(cases, values, manifest)

    declared = {words.clean(variant): entry for variant, entry in manifest.variants.items()}
    for key in ("library", "tensor_cores"):
        cases[key] = cases["variant"].isin(
            [variant for variant in declared if getattr(declared[variant], key)]
        )
    _add_search(cases, {name: each.tune.objective for name, each in declared.items() if each.tune})
    ages = _ages(results)
    cases["age"] = [ages.get(key, 0) for key in zip(cases["variant"], cases["revision"], strict=True)]

    order = {variant: index for index, variant in enumerate(dict.fromkeys([*declared, *cases["variant"]]))}
    cases = cases.iloc[np.lexsort((-cases["age"], cases["point"], cases["variant"].map(order)))]
    # The copy joins the columns into a few blocks, which makes every selection of rows quicker.
    cases = cases.reset_index(drop=True).copy()
    cases["row"] = cases.index
    used = cases[cases["timed"]].sort_values("on_gpu", ascending=False, kind="stable")
    devices = " and ".join(filter(None, dict.fromkeys(used["device"])))
    return Part(name, devices, results, cases, points, fixed)


def flagged(cases: pd.DataFrame, *flags: Flag) -> pd.Series:
    """Whether each case has any of these flags."""
    wanted = frozenset(flags)
    return pd.Series([not wanted.isdisjoint(own) for own in cases["flags"].tolist()], cases.index, bool)


def doubt_about(cases: pd.DataFrame) -> str:
    """What to add, before its full stop, to a sentence that rests on these times."""
    busy = flagged(cases, Flag.BUSY_CPU, Flag.SHARED_GPU).any()
    return BUSY_DEVICE if busy else ""


def _result_columns(stored: pd.DataFrame) -> pd.DataFrame:
    """The stored columns, with empty text and empty lists in place of nulls."""
    columns = {}
    for name, kind in RESULT_COLUMNS.items():
        cells = stored[name]
        if kind == "float64":
            columns[name] = pd.Series(np.asarray(cells, float))
        elif kind == "string":
            columns[name] = pd.Series([words.clean(text) for text in np.asarray(cells, object)], dtype=object)
        else:
            lists = [list(items) if isinstance(items, list | np.ndarray) else [] for items in cells]
            columns[name] = pd.Series(lists, dtype=object)
    return pd.DataFrame(columns)


def _add_search(cases: pd.DataFrame, objectives: dict[str, str]) -> None:
    cases["searched"] = cases["variant"].isin(objectives) | cases["trial"].notna()
    cases["screened"] = flagged(cases, Flag.SCREENED)
    contest = [cases["series"], cases["point"], cases["revision"]]
    timed_in_full = (cases["ok"] & ~cases["screened"]).groupby(contest).transform("any")
    cases["outranked"] = cases["screened"] & timed_in_full
    cases["objective"], cases["minimised"] = "time_ms", np.nan
    for variant, column in objectives.items():
        if column != "time_ms":
            known = (
                (cases["ok"] & ~cases["outranked"] & (cases[column] > 0)).groupby(contest).transform("any")
            )
            own = known & (cases["variant"] == variant)
            cases.loc[own, "objective"], cases.loc[own, "minimised"] = column, cases.loc[own, column]
    blameless = cases["status"].isin([*UNFINISHED, Status.BAD_WORKLOAD])
    cases["rejected"] = cases["trial"].notna() & ~cases["timed"] & ~blameless


def _ages(results: Results) -> dict[tuple[str, str], int]:
    if not results.manifest.revisions:
        return {}
    present = set(zip(results.cases["variant"], results.cases["revision"], strict=True))
    return {
        (words.clean(variant), words.clean(revision.name)): age
        for variant, listed in results.manifest.revisions.items()
        for age, revision in enumerate(each for each in reversed(listed) if (variant, each.name) in present)
    }


def _gpu_names(manifest: Manifest) -> dict[str, str]:
    return {job.job_id: job.gpu.name for job in manifest.jobs if job.gpu}


def _platforms(results: Results) -> pd.Series:
    """The model of each case's GPU; a CPU case goes with the GPU that its job had."""
    cases, gpus = results.cases, _gpu_names(results.manifest)
    device = cases["device"].astype(object).where(cases["status"].astype(object).isin(TIMED))
    platform = device
    if gpus:
        platform = device.where(device.isin(gpus.values()), cases["job_id"].astype(object).map(gpus))
        platform = platform.where(platform.notna(), device)
    # A case that never ran joins its neighbours, which are the other cases at its point.
    points = [tuple(point.values()) for point in grid.axis_values(cases, results.manifest)]
    known = {point: model for point, model in zip(points, platform, strict=True) if isinstance(model, str)}
    first = next(iter(known.values()), "")
    models = [m if isinstance(m, str) else known.get(p, first) for p, m in zip(points, platform, strict=True)]
    return pd.Series([words.clean(model) for model in models], index=cases.index, dtype=object)


def _add_hardware(cases: pd.DataFrame, values: list[Assignment], manifest: Manifest) -> None:
    cases["on_gpu"] = cases["device"].isin([words.clean(name) for name in _gpu_names(manifest).values()])
    of_job = {(job.job_id, record.device): record for job in manifest.jobs for record in job.ceilings}
    of_model = {device: record for (_, device), record in of_job.items()}
    rows = []
    overrides = grid.decoded(cases["override"])
    for job_id, device, point, override in zip(
        cases["job_id"], cases["device"], values, overrides, strict=True
    ):
        record = of_job.get((job_id, device)) or of_model.get(device)
        dtype = str(override.get("dtype", point.get("dtype")) or "float32")
        rows.append(
            (record.flops_per_s.get(dtype), record.bytes_per_s, dtype) if record else (None, None, dtype)
        )
    flops, bandwidth, dtypes = zip(*rows, strict=True)
    cases["peak_dtype"] = pd.Series(dtypes, dtype=object)
    cases["peak_flops"], cases["peak_bytes"] = np.array(flops, float), np.array(bandwidth, float)
    # On a GPU, a case that beats its ceiling has faster arithmetic, such as TF32. On a CPU, the
    # ceiling itself is low: it was measured on busy cores, or by a BLAS that does not suit them.
    beaten = cases["tflops"] * 1e12 > BEATEN * cases["peak_flops"]
    doubted = (beaten | cases["busy"]).groupby(cases["device"]).transform("any")
    cases["peak_holds"] = ~beaten & (cases["on_gpu"] | ~doubted)

"""The commands as functions, for notebooks. They import their stages late, which keeps the CLI quick."""

from __future__ import annotations

import math
import os
import reprlib
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slurmbench._model.errors import InputError

if TYPE_CHECKING:
    import pandas
    import torch
    from matplotlib.figure import Figure

    from slurmbench._apply.replacing import Replacements
    from slurmbench._collect.best import Best


def submit(
    config: str | Path,
    *,
    settings: Sequence[str] = (),
    only: Sequence[str] = (),
    site: str | Path | None = None,
    local: bool = False,
    alone: bool = False,
) -> str:
    """Queues a sweep and returns the run's name. Without SLURM it runs on this machine.

    `settings` are as for --set: ["slurm.time=30"]. `only` keeps the baseline too, unless `alone`.
    """
    from slurmbench._launch.submit import make_requests, queue

    requests = make_requests(
        Path(_path("config", config)),
        settings=_strings("settings", settings),
        only=_strings("only", only),
        sites=[] if site is None else [Path(_path("site", site))],
        alone=_switch("alone", alone),
        local=_switch("local", local),
    )
    ((run, _),) = queue(requests)
    return run.name


def collect(run: str | Path | None = None, *, wait: bool = False) -> Path:
    """Writes the parquet files from what has finished, and returns the results folder."""
    from slurmbench._collect import results
    from slurmbench._store.finding import find_run

    return results.collect(find_run(_run(run)), wait=_switch("wait", wait)).folder


def load(run: str | Path | None = None) -> pandas.DataFrame:
    """A row for every case, as in results.parquet."""
    import pandas

    return pandas.read_parquet(_checked_results(run) / "results.parquet")


def best(run: str | Path | None = None) -> list[Best]:
    """Each variant's best setting at each point, as in best.json."""
    from slurmbench._collect.best import winners
    from slurmbench._store.results import read_results, stored_axes

    folder = _checked_results(run)
    return winners(folder / "results.parquet", stored_axes(folder), read_results(folder)[0].objectives)


def report(*runs: str | Path, formats: Sequence[str] = ("png",)) -> Path:
    """Writes the report of one run, or of several side by side, and returns its index.html."""
    from slurmbench._collect.freshness import current_results
    from slurmbench._report.build import build

    formats = _strings("formats", formats)
    return build([current_results(_run(run)) for run in runs or [None]], formats).page


def figures(*runs: str | Path) -> dict[str, Figure]:
    """The report's figures as matplotlib Figures, by the names of their files, in the current style."""
    from slurmbench._collect.freshness import current_results
    from slurmbench._report.build import figures_of

    return figures_of([current_results(_run(run)) for run in runs or [None]])


def compare(
    old: str | Path, new: str | Path | None = None, *, threshold: float = 0.05, relative: bool = False
) -> pandas.DataFrame:
    """A verdict for each case, with the ratio of the times and its interval.

    Without `new`, the first revision of `old` is compared with its last. The table's `attrs["passed"]`
    is true only if every case was judged and none regressed. It warns if some could not be judged.
    """
    from slurmbench._analysis.compare import compare_runs
    from slurmbench._analysis.load import load_results
    from slurmbench._collect.freshness import current_results

    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) < math.inf:
        raise _wrong("threshold", threshold, "a share such as 0.05")
    relative = _switch("relative", relative)
    before = load_results(current_results(_path("old", old)))
    after = None if new is None else load_results(current_results(_path("new", new)))
    table = compare_runs(before, after, threshold=float(threshold), relative=relative)
    if unjudged := int(table["unjudged"].sum()):
        warnings.warn(
            f"{unjudged} of {len(table)} cases could not be judged: see the column `unjudged`", stacklevel=2
        )
    return table


def load_kernel(
    run: str | Path, variant: str | None = None, *, point: Mapping[str, object] | None = None
) -> Callable[..., Any]:
    """A measured variant as a function on tensors, with the best `ok` setting for each shape.

    Without `variant`, each shape gets the variant that was fastest there. `point` gives the values of axes
    that the tensors do not show, such as {"mask": "causal"}. The function raises Unsupported for tensors
    that no setting can take.
    """
    from slurmbench._deploy.catalog import Catalog
    from slurmbench._deploy.loaded import LoadedKernel

    if variant is not None and not isinstance(variant, str):
        raise _wrong("variant", variant, "a name")
    if point is not None and not isinstance(point, Mapping):
        raise _wrong("point", point, "a dict of axes and their values")
    catalog = Catalog(_checked_results(_path("run", run)))
    return LoadedKernel(catalog, catalog.cases_of(variant, point or {}))


def apply(model: torch.nn.Module, *runs: str | Path) -> Replacements:
    """Makes the model use the winners of runs of captured operations. The result's `undo()` ends that."""
    import torch

    from slurmbench._apply.replacing import Replacements
    from slurmbench._apply.winners import catalogs_of, winners_of

    if not isinstance(model, torch.nn.Module):
        raise _wrong("model", model, "a torch module")
    if not runs:
        raise InputError("apply needs a run: apply(model, run)")
    catalogs = catalogs_of([_checked_results(_path("run", run)) for run in runs])
    winners, left_out = winners_of(catalogs)
    for each in left_out:
        warnings.warn(f"{each.name} is not replaced: {each.reason}", stacklevel=2)
    return Replacements(winners, model)


def _checked_results(run: object) -> Path:
    from slurmbench._collect.freshness import current_results
    from slurmbench._store.results import read_results

    folder = current_results(_run(run))
    read_results(folder)  # refuses a damaged folder
    return folder


def _wrong(name: str, value: object, expected: str) -> InputError:
    return InputError(f"`{name}` must be {expected}, not {reprlib.repr(value)}")


def _path(name: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise _wrong(name, value, "a name or a path")
    return text


def _run(value: object) -> str | None:
    return None if value is None else _path("run", value)


def _strings(name: str, value: object) -> list[str]:
    """One string stands for a list of one."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
    if not all(isinstance(item, str) for item in items):
        raise _wrong(name, value, "a list of strings")
    return list(map(str, items))


def _switch(name: str, value: object) -> bool:
    """A true or false argument. Its truth value will not do, since that of the string "false" is true."""
    if not isinstance(value, Hashable) or value not in (True, False):
        raise _wrong(name, value, "True or False")
    return bool(value)

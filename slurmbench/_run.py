"""A run's folders, and finding a run from what the user typed."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from slurmbench._columns import FORMAT_VERSION
from slurmbench._errors import InputError, suggest
from slurmbench._plan import Case, Plan

_RUN_NAME = re.compile(r"(?P<name>.+)-(?P<stamp>\d{8}-\d{6})(?:\.(?P<serial>\d+))?")


@dataclass(frozen=True)
class Run:
    """jobs/<name>/: plan.json, shards/, sources/, journals/ and logs/."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def results(self) -> Path:
        return self.folder.parent.parent / "results" / self.name

    @property
    def sources(self) -> Path:
        return self.folder / "sources"

    @property
    def journals(self) -> Path:
        return self.folder / "journals"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @cached_property
    def plan(self) -> Plan:
        path = self.folder / "plan.json"
        with _intact(path):
            stored = json.loads(path.read_bytes())
            check_format(stored["format"], self.folder)
            return Plan.model_validate(stored)

    def relative(self, text: str) -> str:
        """With its paths relative to the folder that holds jobs/ and results/, as results are passed on."""
        return self._workdir.sub("", text)

    @cached_property
    def _workdir(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![^\s'\"(=]){re.escape(str(self.folder.absolute().parents[1]))}/")

    def shard_file(self, shard: int) -> Path:
        return self.folder / "shards" / f"{shard}.json"

    def cases(self, shard: int) -> list[Case]:
        """A shard's cases; those of one point are next to each other."""
        with _intact(self.shard_file(shard)):
            return [Case(**case) for case in json.loads(self.shard_file(shard).read_bytes())]


@contextlib.contextmanager
def _intact(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged", "Copy it again, or submit a new run.") from None


def check_format(version: int, folder: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format {version}, and this slurmbench reads up to {FORMAT_VERSION}",
            "Upgrade slurmbench.",
        )


def newest(folders: list[Path], wanted: str | None) -> Path | None:
    """The folder called `wanted`, else the newest run of that bare name; with None, the newest run."""
    runs = []
    for folder in folders:
        if folder.name == wanted:
            return folder
        match = _RUN_NAME.fullmatch(folder.name)
        if match and wanted in (None, match["name"]):
            runs.append((match["stamp"], int(match["serial"] or 0), folder))
    return max(runs)[2] if runs else None


def find_run(wanted: str | Path | None = None) -> Run:
    """Resolves RUN: a full name, a bare name, or the run's folder under jobs/ or results/."""
    if wanted is not None:
        path = Path(wanted).resolve()
        folder = path.parent.parent / "jobs" / path.name
        if path.is_dir() and (folder / "plan.json").is_file():
            return Run(folder)
        if (path / "results.parquet").is_file():
            raise InputError(
                f"{wanted} has results, but its jobs are not in {folder}",
                "report and compare need only the results.",
            )
    folders = [plan.parent for plan in Path.cwd().glob("jobs/*/plan.json")]
    found = newest(folders, None if wanted is None else str(wanted))
    if found:
        return Run(found)
    if wanted is None or not folders:
        what = "no run" if wanted is None else f"no run '{wanted}'"
        raise InputError(f"{what} under {Path.cwd() / 'jobs'}", "Start one with: slurmbench submit CONFIG")
    raise InputError(f"no run '{wanted}'", suggest(str(wanted), (folder.name for folder in folders)))

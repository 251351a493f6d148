"""The launches that the timing saw. ncu replays a repeated one once, and its counters stand for the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.records import Counters, MetricRow, Result
from slurmbench._profile.readings import KernelLaunch
from slurmbench._store.history import History
from slurmbench._store.run import Run

MANY_LAUNCHES = 32  # fewer take ncu about as long as starting a process for their case would
# A launch stands for its repeats if their times are within this share of each other, or within these seconds.
ALIKE_SHARE, ALIKE_SECONDS = 0.25, 2e-6
GRID, BLOCK = "launch__grid_size", "launch__block_size"  # these cost no replay


class Shape(NamedTuple):
    """What the repeats of a launch have in common."""

    kernel: str
    blocks: float | None
    threads: float | None
    shared_bytes: float | None


class CallTrace:
    """The kernel launches of one call, in order, as the timing pass saw them."""

    def __init__(self, rows: Iterable[MetricRow]) -> None:
        figures: dict[tuple[int, str], dict[str, float | None]] = defaultdict(dict)
        for row in rows:
            if row["source"] == "trace":
                figures[row["launch"], row["kernel"]][row["metric"]] = row["value"]
        self.launches: list[Shape] = []
        self.seconds: dict[Shape, list[float]] = defaultdict(list)  # in the order of their first launches
        for (_, kernel), own in sorted(figures.items()):
            if "blocks" in own:  # the others are copies
                shape = Shape(kernel, own["blocks"], own["threads_per_block"], own["shared_memory_bytes"])
                self.launches.append(shape)
                self.seconds[shape].append(own["duration"] or 0)

    @property
    def repeats_itself(self) -> bool:
        """Whether most launches are repeats. One whose time changes does other work, so it is no repeat."""
        return 2 * len(self.seconds) <= len(self.launches) and all(map(_alike, self.seconds.values()))

    @property
    def note(self) -> str:
        return (
            f"{len(self.seconds):,} of its {len(self.launches):,} launches were replayed; "
            "each stands for those with the same kernel, grid and block"
        )

    def spread(self, replayed: list[KernelLaunch]) -> list[KernelLaunch]:
        """For each launch of the call, the replayed one of its shape. Raises SlurmbenchError."""
        sizes = [(launch.value(GRID), launch.value(BLOCK)) for launch in replayed]
        if sizes != [(shape.blocks, shape.threads) for shape in self.seconds]:
            raise SlurmbenchError(
                f"it has {len(self.launches):,} launches, which are too many to replay each, and the "
                f"{len(replayed):,} that ncu chose do not match the {len(self.seconds):,} distinct ones"
            )
        by_shape = dict(zip(self.seconds, replayed, strict=True))
        return [by_shape[shape] for shape in self.launches]


def _alike(seconds: list[float]) -> bool:
    """The first few may find the caches cold, so the slowest and the fastest tenth are left out."""
    middle = sorted(seconds)[len(seconds) // 10 : len(seconds) - len(seconds) // 10]
    return middle[-1] - middle[0] <= max(ALIKE_SHARE * middle[0], ALIKE_SECONDS)


def traces_of(run: Run, shard: int) -> dict[str, CallTrace]:
    """By case_id, the traces of the shard's cases that have one."""
    traces: list[CallTrace | None] = []

    def keep(record: Result | Counters) -> int:
        traces.append(
            CallTrace(record.metrics) if isinstance(record, Result) and record.launch_count else None
        )
        return len(traces) - 1

    history = History(run, shard, keep)
    history.refresh()
    return {case_id: trace for case_id, entry in history.results.items() if (trace := traces[entry.row])}

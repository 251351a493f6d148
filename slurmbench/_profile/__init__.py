"""Hardware counters: reading nvprof and ncu output, and the pass that runs them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slurmbench._model.plan import Case
    from slurmbench._store.run import Run


def profile_cases(run: Run, cases: Iterable[Case], machine: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A profile record for each of the cases that run on the GPU."""
    # Imported here because the config reader imports this package, and the pass needs the config.
    from slurmbench._profile.counters import counter_pass

    return counter_pass(run, cases, machine)

"""Which cases a shard runs under the sanitizer: each setting once in the run, at its smallest point."""

from __future__ import annotations

from collections.abc import Callable

from slurmbench._model.plan import Case
from slurmbench._model.status import TIMED, Status
from slurmbench._schedule.shards import size_of
from slurmbench._store.history import History, list_files

# A race may have made a case incorrect already, and then its lines are what the user needs.
RAN = (*TIMED, Status.INCORRECT)


def to_sanitize(own: History, applies: Callable[[Case], bool]) -> list[Case]:
    """A setting is left to the shard with its smallest case, unless that case is known not to have run."""
    run, files = own.run, list_files(own.run)
    histories = [
        own if shard == own.shard else History(run, shard) for shard in range(len(run.plan.shard_sizes))
    ]
    placed = []
    for past in histories:
        past.refresh(files[past.shard])
        placed += [(size_of(case.problem), case, past) for case in past.cases if applies(case)]
    settled = {
        setting for past in histories for setting, verdict in past.sanitized.items() if not verdict.obstacle
    }
    owners: dict[str, History] = {}  # of each setting's smallest case
    chosen = []
    for _, case, past in sorted(placed, key=lambda item: item[0]):
        entry = past.results.get(case.case_id)
        ran = entry is not None and entry.status in RAN
        if case.setting not in owners and past is not own and (ran or entry is None):
            settled.add(case.setting)
        owners.setdefault(case.setting, past)
        if past is own and ran and case.setting not in settled:
            chosen.append(case)
            settled.add(case.setting)
    return chosen

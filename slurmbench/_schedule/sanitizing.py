"""Which cases a shard runs under the sanitizer: each setting once in the run, at its smallest point."""

from __future__ import annotations

from collections.abc import Callable

from slurmbench._model.plan import Case
from slurmbench._model.status import TIMED, Status
from slurmbench._schedule.shards import size_of
from slurmbench._store.history import Entry, History

# A race may have made a case incorrect already, and then its lines are what the user needs.
RAN = (*TIMED, Status.INCORRECT)


def to_sanitize(own: History, histories: list[History], applies: Callable[[Case], bool]) -> list[Case]:
    """A setting is left to the shard with its smallest case, unless that case is known not to have run."""
    placed = []
    for past in histories:
        placed += [
            (size_of(case.problem), case, past) for case in past.cases if applies(case) and case.part is None
        ]
    settled = {
        setting for past in histories for setting, verdict in past.sanitized.items() if not verdict.obstacle
    }
    owners: dict[str, History] = {}  # of each setting's smallest case
    chosen = []
    for _, case, past in sorted(placed, key=lambda item: item[0]):
        entry = past.results.get(case.case_id)
        ran = entry is not None and entry.status in RAN and not _passed_over(entry, past, case)
        if case.setting not in owners and past is not own and (ran or entry is None):
            settled.add(case.setting)
        owners.setdefault(case.setting, past)
        if past is own and ran and case.setting not in settled:
            chosen.append(case)
            settled.add(case.setting)
    return chosen


def _passed_over(entry: Entry, past: History, case: Case) -> bool:
    """Of a search's settings, only the leaders are worth the sanitizer's time."""
    return past.run.plan.variants[case.variant].tune is not None and not entry.ranked

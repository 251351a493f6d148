"""The order in which an attempt takes the cases that its shard still lacks."""

from __future__ import annotations

from itertools import groupby

from slurmbench._model.plan import Case
from slurmbench._model.status import StopReason
from slurmbench._store.history import MAX_STRIKES, History


def batches(history: History, *, retry_before: int = 0) -> list[list[Case]]:
    """Each batch is measured together, and finishes together.

    1. Cases that an attempt began and never finished, one at a time. That makes progress under a
       time limit too short for a whole point, and singles out a case that kills its job.
    2. The untouched cases, a point at a time.
    3. The cases of a variant that has killed a job, one at a time, when nothing else is at stake.
    """
    strikes = history.strikes(last_is_over=False)
    begun = {case_id for a in history.attempts if not a.interrupted for case_id in a.open_cases}
    killed = {case_id for case_id, ended in strikes.items() if ended[-1].stop is not StopReason.TIME_LIMIT}
    deadly = {case.variant for case in history.cases if case.case_id in killed}
    first, untouched, last = [], [], []
    for case in history.cases:
        given_up = len(strikes.get(case.case_id, ())) >= MAX_STRIKES
        if given_up or not history.lacks_result(case.case_id, retry_before=retry_before):
            continue
        if case.variant in deadly:
            last.append(case)
        elif case.case_id in begun:
            first.append(case)
        else:
            untouched.append(case)
    # A case that has met the time limit gets the whole of the next job before it is given up on.
    first.sort(key=lambda case: case.case_id not in strikes)
    last.sort(key=lambda case: case.case_id in strikes)
    points = [list(cases) for _, cases in groupby(untouched, key=lambda case: case.point)]
    return [[case] for case in first] + points + [[case] for case in last]

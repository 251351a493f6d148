"""What `watch` and its job say to each other, a line of JSON at a time through srun's pipes."""

from __future__ import annotations

from pydantic import BaseModel

from slurmbench._model.plan import Case, Plan

# Begins each of the job's replies: a record, up to a `stop` for each request. Other lines are the shell's.
REPLY_MARK = "slurmbench reply: "
IDLE_SECONDS = 15 * 60


class WatchRequest(BaseModel):
    """It holds the plan itself, since over NFS the job may still see an earlier plan.json."""

    run: str  # its folder
    plan: Plan
    points: list[list[Case]]  # each list is measured in turns
    new: list[str]  # the ids of the cases whose results go into the run; the others are only for comparison

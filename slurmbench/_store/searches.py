"""What a shard's journals say of its searches, and which rows follow from that.

A search may be spread over several shards, one part in each. The part that ends last measures the leaders
of all of them again, and their rows then belong to its shard.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from slurmbench._model.plan import Case
from slurmbench._model.records import Ranked, Tried


class Searches:
    """Each mapping is by Case.contest."""

    def __init__(self) -> None:
        self.tried: defaultdict[str, dict[str, Tried]] = defaultdict(dict)  # then by case_id
        self.ended: dict[str, float] = {}  # when this shard's part had used its budget
        self.rankings: dict[str, Ranked] = {}
        # Set by `settle`: the searches that another shard is to finish, with its ranking if it has.
        self.elsewhere: dict[str, Ranked | None] = {}

    def rank(self, ranking: Ranked) -> None:
        if ranking.contest not in self.rankings or ranking.at < self.rankings[ranking.contest].at:
            self.rankings[ranking.contest] = ranking

    def filled_in(self, planned: list[Case]) -> list[Case]:
        rows = []
        for case in planned:
            if case.part is None:
                rows.append(case)
                continue
            contest = case.contest
            own = {case_id: each.case for case_id, each in self.tried.get(contest, {}).items()}
            if contest in self.elsewhere:
                for leader in ranking.cases if (ranking := self.elsewhere[contest]) else ():
                    own.pop(leader.case_id, None)
            elif contest in self.rankings:
                own |= {leader.case_id: leader for leader in self.rankings[contest].cases}
            else:
                own[case.case_id] = case
            rows += own.values()
        return rows


def settle(shards: list[Searches], planned: Callable[[int], list[Case]]) -> None:
    parts = {
        case.contest: case.parts
        for index, each in enumerate(shards)
        for case in (planned(index) if each.ended else ())
        if case.parts > 1
    }
    for each in shards:
        each.elsewhere = {}
    for contest, count in parts.items():
        ended = sorted(
            (each for each in shards if contest in each.ended), key=lambda each: each.ended[contest]
        )
        ranked = sorted(
            (each for each in ended if contest in each.rankings), key=lambda each: each.rankings[contest].at
        )
        finisher = ranked[0] if ranked else ended[-1] if len(ended) == count else None
        for each in ended:
            if each is not finisher:
                each.elsewhere[contest] = ranked[0].rankings[contest] if ranked else None

"""Says for each step of a public tutorial whether `explain` puts first what its author changed.

python benchmarks/tutorials/score.py RESULTS...

pairs.csv has the steps. Their causes are model-labelled, from the authors' descriptions and before any
counter was read. Where a change has several effects, any of them counts. A step that gains little on the
GPU at hand has no gap to explain, and is not scored.
"""

from __future__ import annotations

import csv
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from slurmbench._analysis.explain import choose_cases, explain_case, load_lines
from slurmbench._analysis.load import load_results

LEAST_SPEEDUP = 1.05
TARGET_FIRST, TARGET_ACCOUNTED = 0.8, 0.7


class StepScore(NamedTuple):
    group: str
    is_first: bool
    accounted: float  # the share of the gap that the named causes have


def score(folder: Path) -> list[StepScore]:
    """Prints a line for each pair that the run has."""
    results, lines, scores = load_results(folder), load_lines(folder), []
    profiled = set(results.cases.loc[results.cases["profiler"].notna(), "variant"])
    with Path(__file__).with_name("pairs.csv").open(encoding="utf-8") as file:
        pairs = [pair for pair in csv.DictReader(file) if {pair["before"], pair["after"]} <= profiled]
    for pair in pairs:
        answer = explain_case(results, lines, *choose_cases(results, pair["before"], pair["after"], []))
        shares = {cause.cause: cause.cost_ms / answer.at_stake_ms for cause in answer.causes}
        speedup = answer.time_ms / (answer.time_ms - answer.at_stake_ms)
        verdict = "-"
        if pair["causes"] and speedup >= LEAST_SPEEDUP:
            is_first = next(iter(shares), None) in pair["causes"].split()
            scores.append(StepScore(pair["set"], is_first, sum(shares.values())))
            verdict = "ok" if is_first else "MISS"
        named = ", ".join(f"{cause} {share:.0%}" for cause, share in shares.items())
        print(f"{verdict:4} {pair['before']:19} {pair['after']:19} {speedup:6.2f}x  {named}")
    return scores


def summary(name: str, scores: list[StepScore]) -> bool:
    """Prints the totals, and returns whether they meet the targets."""
    first, accounted = sum(each.is_first for each in scores), [each.accounted for each in scores]
    enough = sum(each >= TARGET_ACCOUNTED for each in accounted)
    print(
        f"{name}: {first} of {len(scores)} came first. The causes account for "
        f"{statistics.mean(accounted):.0%} of a gap on average, and reach {TARGET_ACCOUNTED:.0%} in {enough}."
    )
    return first >= TARGET_FIRST * len(scores) and statistics.mean(accounted) >= TARGET_ACCOUNTED


def main() -> None:
    scores = [each for folder in sys.argv[1:] for each in score(Path(folder))]
    if not scores:
        sys.exit(__doc__)
    for group in dict.fromkeys(each.group for each in scores):
        summary(group, [each for each in scores if each.group == group])
    sys.exit(not summary("all", scores))


if __name__ == "__main__":
    main()

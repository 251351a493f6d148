"""Sums up the CSV files given as arguments. A later file's verdicts replace an earlier one's."""

from __future__ import annotations

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.mutants.corpus import ORIGINAL

Row = dict[str, str]
CAUGHT = ("incorrect", "crashed", "timeout")
NO_VERDICT = ("", "pending", "lost")
LEFT_OUT = ("yes", "unbuilt")  # values of `equivalent`
WARNINGS = {"fragile", "warp_race", "imprecise"}


def is_judged(row: Row) -> bool:
    """A run that was cut off leaves rows that the sanitizer never reached, and those have no verdict."""
    waiting = "unsanitized" in row["flags"].split() and "compute-sanitizer" not in row["detail"]
    return row["status"] not in NO_VERDICT and not waiting


def read_rows(*files: Path) -> dict[tuple[str, str], Row]:
    rows: dict[tuple[str, str], Row] = {}
    for path in files:
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                key = row["kernel"], row["variant"]
                if key not in rows or is_judged(row) or row["equivalent"] in LEFT_OUT:
                    rows[key] = row
    return rows


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / whole:.1%})" if whole else "none to judge"


def _caught(rows: list[Row]) -> str:
    return _share(sum(row["status"] in CAUGHT for row in rows), len(rows))


def summarise(rows: list[Row]) -> Iterator[str]:
    originals = {row["kernel"]: row for row in rows if row["variant"] == ORIGINAL}
    judged = [row for row in originals.values() if is_judged(row)]
    refused = [row for row in judged if row["status"] != "ok"]
    missing = len(originals) - len(judged)
    yield f"Right kernels refused: {len(refused)} of {len(judged)}; {missing} more got no verdict"
    for name, row in originals.items():
        warnings = WARNINGS & set(row["flags"].split())
        if row["status"] != "ok" or warnings or row["note"]:
            said = [row["status"] or "no verdict", *sorted(warnings), row["detail"][:400], row["note"][-400:]]
            yield f"  {name}: {'; '.join(filter(None, said))}"
    mutants = [row for row in rows if row["variant"] != ORIGINAL]
    if not mutants:
        return

    classes = Counter(row["equivalent"] for row in mutants)
    yield (
        f"Mutants: {len(mutants)}, of which {classes['unbuilt']} do not build, "
        f"{classes['yes']} are equivalent, {classes['no']} differ and {classes['']} were not reached"
    )
    if unsanitized := sum(row["equivalent"] == "yes" and bool(row["note"]) for row in mutants):
        yield f"  {unsanitized} count as equivalent without the sanitizer's word"
    # Refusing a mutant shows nothing if the original is refused too. The same holds for assert_close.
    counted = [
        row
        for row in mutants
        if row["equivalent"] == "no"
        and is_judged(row)
        and row["status"] in (*CAUGHT, "ok", "unchecked")
        and originals[row["kernel"]]["status"] == "ok"
    ]
    survivors = [row for row in counted if row["status"] not in CAUGHT]
    flagged = sum(bool(WARNINGS & set(row["flags"].split())) for row in survivors)
    yield f"Caught by slurmbench: {_caught(counted)}; {flagged} more were flagged"
    yield f"  {classes['no'] - len(counted)} are left out, for want of a verdict or of an accepted original"
    both = [row for row in counted if originals[row["kernel"]]["assert_close"] == "passes"]
    failing = sum(row["assert_close"] == "fails" for row in both)
    yield f"Caught by assert_close: {_share(failing, len(both))}; of the same, by slurmbench: {_caught(both)}"
    if strict := [name for name, row in originals.items() if row["assert_close"] == "fails"]:
        yield f"  left out, since assert_close refuses the original: {', '.join(strict)}"
    for column in ("mutation", "differs", "project"):
        yield f"Caught by slurmbench, by `{column}`:"
        for value in sorted({row[column] for row in counted}):
            yield f"  {value}: {_caught([row for row in counted if row[column] == value])}"
    yield f"Survivors: {len(survivors)}"
    for row in survivors:
        facts = f"{row['mutation']}, shown by {row['differs']}, error {row['error']}"
        flags = " ".join(sorted(WARNINGS & set(row["flags"].split())))
        yield f"  {row['kernel']} {row['variant']}, line {row['line']}: {facts} {flags}".rstrip()
        yield f"    - {row['old']}\n    + {row['new']}"


if __name__ == "__main__":
    print(*summarise(list(read_rows(*map(Path, sys.argv[1:])).values())), sep="\n")

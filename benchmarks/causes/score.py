"""Says for each pair of kernels whether `explain` puts its planted cause first, and on the right line.

python benchmarks/causes/score.py            runs causes.yaml on this machine's GPU, in the current folder
python benchmarks/causes/score.py RESULTS    scores a results folder
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

from slurmbench._analysis.explain import SourceLines, choose_cases, explain_case, load_lines
from slurmbench._analysis.load import load_results
from slurmbench._collect.freshness import current_results
from slurmbench._model.errors import InputError

# The variant with the fault, its sound twin, and the cause.
PAIRS = [
    ("uncoalesced", "rows", "uncoalesced_access"),
    ("triton_columns", "triton_rows", "uncoalesced_access"),
    ("rereading", "reading_once", "redundant_traffic"),
    ("conflicting", "padded", "bank_conflicts"),
    ("local_array", "in_registers", "spills"),
    ("spilling", "holding", "spills"),
    ("few_blocks", "rows", "too_few_blocks"),
    ("many_registers", "rows", "occupancy_registers"),
    ("much_shared", "rows", "occupancy_shared_memory"),
    ("diverging", "whole_warps", "divergence"),
    ("synchronising", "series", "barriers"),
    ("contending", "summing_first", "contended_atomics"),
    ("in_float64", "series", "slow_arithmetic"),
    ("exact_sines", "fast_sines", "slow_arithmetic"),
    ("plain_cores", "tensor_cores", "idle_tensor_cores"),
    ("many_launches", "one_launch", "launch_overhead"),
    ("fours", None, "at_roof"),
]
TARGET = 0.9


def planted_lines(lines: SourceLines, variant: str) -> set[tuple[str, int]]:
    """The lines marked for it, in the run's own copy of the sources or else in those beside this script."""
    beside = {name: Path(__file__).with_name(name).read_text() for name in ("kernels.cuh", "tiles.py")}
    return {
        (file, number)
        for file, text in (beside | lines.texts).items()
        for number, line in enumerate(text.split("\n"), 1)
        if re.search(rf"planted: {variant}\b", line)
    }


def score(folder: Path) -> int:
    results, lines, right = load_results(folder), load_lines(folder), 0
    for variant, twin, planted in PAIRS:
        try:
            answer = explain_case(results, lines, *choose_cases(results, variant, twin, []))
        except InputError as error:
            print(f"MISS {variant:15} {error}")
            continue
        first, marked = next(iter(answer.causes), None), planted_lines(lines, variant)
        came_first = first is not None and first.cause == planted
        on_line = not marked or (first is not None and (first.file, first.line) in marked)
        right += came_first and on_line
        times = " / ".join(f"{ms * 1e3:.1f}" for ms in (answer.time_ms, answer.against_ms) if ms)
        ranked = ", ".join(f"{cause.cause} {cause.cost_ms * 1e3:.1f}" for cause in answer.causes[:3])
        place = f"{first.file}:{first.line}" if first and first.file else "no line"
        verdict = "MISS" if not came_first else "ok" if on_line else "LINE"
        print(f"{verdict:4} {variant:15} {times:>16} us  {place:16} {ranked}")
    print(f"{right} of {len(PAIRS)} came first, on the right line where they have one")
    return right


def main() -> None:
    if len(sys.argv) < 2:
        for arguments in (
            ["submit", str(Path(__file__).with_name("causes.yaml")), "--local"],
            ["collect", "--wait"],
        ):
            subprocess.run([sys.executable, "-m", "slurmbench", *arguments], check=True)
    folder = current_results(sys.argv[1] if len(sys.argv) > 1 else None)
    sys.exit(score(folder) < TARGET * len(PAIRS))


if __name__ == "__main__":
    main()

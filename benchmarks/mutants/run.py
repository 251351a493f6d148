"""Counts the right kernels that slurmbench refuses, and the mutants that it catches. See README.md."""

from __future__ import annotations

import argparse
import csv
import fnmatch
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from benchmarks.mutants.corpus import ORIGINAL, Entry, Variant, read_corpus, variants_of
from benchmarks.mutants.summary import CAUGHT, LEFT_OUT, Row, is_judged, read_rows, summarise
from benchmarks.mutants.trial import COLUMNS, Trial

ORACLE_COLUMNS = ("equivalent", "differs", "error", "assert_close")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.mutants.run", description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a folder with a folder for each kernel")
    add("--output", type=Path, required=True, help="the folder for mutants.csv, summary.txt and log.txt")
    add("--mutants", type=int, default=6, help="mutants of each kernel; 0 runs the right kernels alone")
    add("--seed", type=int, default=0, help="chooses the mutants")
    add("--only", nargs="+", default=["*"], metavar="KERNEL", help="names or glob patterns")
    add("--earlier", type=Path, nargs="+", default=[], metavar="CSV", help="reuse their word on equivalence")
    add("--survivors", action="store_true", help="leave out the mutants that --earlier caught")
    add("--resume", type=Path, nargs="+", default=[], metavar="CSV", help="leave out what these have judged")
    add("--budget", type=float, default=3600, help="seconds after which to stop and report what is done")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="kernels to try side by side")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--set", action="append", default=[], metavar="A.B=VALUE", help="passed on to slurmbench")
    arguments = parser.parse_args()
    if arguments.survivors and not arguments.earlier:
        parser.error("--survivors needs --earlier")
    return arguments


def same_variants(rows: dict[tuple[str, str], Row], entry: Entry, variants: list[Variant]) -> dict[str, Row]:
    """By name, those of the rows that are of these very variants."""
    found = {}
    for variant in variants:
        row = rows.get((entry.name, variant.name))
        if row and (row["old"], row["new"]) == (variant.old, variant.new):
            found[variant.name] = row
    return found


def main() -> None:
    arguments = parse_arguments()
    started = time.monotonic()
    earlier, resumed = read_rows(*arguments.earlier, *arguments.resume), read_rows(*arguments.resume)
    entries = [
        entry
        for entry in read_corpus(arguments.corpus.resolve())
        if any(fnmatch.fnmatch(entry.name, pattern) for pattern in arguments.only)
    ]
    if not entries:
        raise SystemExit(f"{arguments.corpus} has no KERNEL/entry.yaml that matches")
    entries.sort(key=lambda entry: entry.is_native)  # Triton kernels take longest, so they go first

    def try_entry(entry: Entry, scratch: Path) -> tuple[list[Row], str]:
        variants = variants_of(entry, arguments.mutants, arguments.seed)
        known = same_variants(earlier, entry, variants)
        done = {name for name, row in same_variants(resumed, entry, variants).items() if is_judged(row)}
        if arguments.survivors:
            done |= {name for name, row in known.items() if name != ORIGINAL and row["status"] in CAUGHT}
        left_out = {name for name, row in known.items() if row["equivalent"] in LEFT_OUT}
        if done and len(done | left_out) == len(variants):
            return [], ""
        variants = [each for each in variants if each.name == ORIGINAL or each.name not in done]
        trial = Trial(entry, variants, scratch / entry.name, arguments.device, started + arguments.budget)
        for name in known.keys() & trial.rows.keys():
            trial.rows[name].update({column: known[name][column] for column in ORACLE_COLUMNS})
            if name != ORIGINAL:
                trial.rows[name]["note"] = known[name]["note"]
        for step in ("oracle", "slurmbench"):
            try:
                if step == "slurmbench":
                    trial.judge(arguments.set, with_original=ORIGINAL not in done)
                elif any(not row["equivalent"] for name, row in trial.rows.items() if name != ORIGINAL):
                    trial.find_equivalents()
            except TimeoutError:
                trial.rows[ORIGINAL]["note"] = "the budget ran out"
            except RuntimeError as error:
                trial.rows[ORIGINAL]["note"] += str(error)
        logs = sorted(trial.folder.glob("*log")) + sorted(trial.folder.glob("jobs/*/logs/*.out"))
        text = "".join(
            f"=== {entry.name}: {log.name}\n{log.read_text(errors='replace')[-20000:]}\n" for log in logs
        )
        return list(trial.rows.values()), text

    arguments.output.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    with (
        (arguments.output / "mutants.csv").open("w", newline="", encoding="utf-8", buffering=1) as table,
        (arguments.output / "log.txt").open("w", encoding="utf-8", buffering=1) as log,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ThreadPoolExecutor(arguments.jobs) as pool,
    ):
        writer = csv.DictWriter(table, COLUMNS)
        writer.writeheader()
        for future in as_completed([pool.submit(try_entry, entry, Path(scratch)) for entry in entries]):
            done, text = future.result()
            writer.writerows(done)
            log.write(text)
            rows += done
    rows.sort(key=lambda row: row["kernel"])
    summary = "\n".join([*summarise(rows), f"It took {time.monotonic() - started:.0f} s.\n"])
    (arguments.output / "summary.txt").write_text(summary, encoding="utf-8")
    print(summary, end="")


if __name__ == "__main__":
    main()

"""One kernel's trial: finds which of its mutants are equivalent, and has slurmbench judge the rest."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas
import yaml

from benchmarks.mutants.corpus import ORIGINAL, Entry, Variant, source_name, stage

ROOT = Path(__file__).resolve().parents[2]
ORACLE = (sys.executable, "-m", "benchmarks.mutants.oracle")
COLUMNS = (
    *("kernel", "project", "variant", "mutation", "line", "status", "flags", "detail", "rel_error"),
    *("equivalent", "differs", "error", "assert_close", "note", "old", "new"),
)
Row = dict[str, str]


class Trial:
    """`rows` has a row of the CSV for each variant, and fills as the trial goes."""

    def __init__(
        self, entry: Entry, variants: list[Variant], folder: Path, device: str, deadline: float
    ) -> None:
        self.entry, self.folder, self.device, self.deadline = entry, folder, device, deadline
        self.log = folder / "log"
        stage(entry, variants, folder)
        (folder / "tmp").mkdir()
        # Local runs take turns on a lock in TMPDIR. No time is used here, so they may run side by side.
        self.environment = os.environ | {"TMPDIR": str(folder / "tmp"), "OMP_NUM_THREADS": "1"}
        paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        self.environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
        self.rows: dict[str, Row] = {
            variant.name: dict.fromkeys(COLUMNS, "")
            | {"kernel": entry.name, "project": entry.project, "variant": variant.name}
            | {
                "mutation": variant.kind,
                "line": str(variant.line or ""),
                "old": variant.old,
                "new": variant.new,
            }
            for variant in variants
        }

    def _call(self, *command: str, grace: float = 0, variables: Row | None = None) -> int:
        """The command's exit status. Raises TimeoutError once `grace` seconds past the deadline."""
        started = time.monotonic()
        seconds = self.deadline + grace - started
        if seconds <= 0:
            raise TimeoutError
        with self.log.open("a", encoding="utf-8") as log:
            print("$", *command, file=log, flush=True)
            environment = self.environment | (variables or {})
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise TimeoutError from None
            print(f"status {status} after {time.monotonic() - started:.1f} s", file=log)
        return status

    def _oracle(self, mode: str, names: list[str], *tool: str) -> Iterator[tuple[str, Row]]:
        """What the oracle says of each variant, in a new process after each one that ends it."""
        journal = self.folder / "oracle.jsonl"
        # With torch's cache off, each tensor is an allocation of its own, whose bounds the sanitizer knows.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool else {}
        while names:
            journal.write_bytes(b"")
            command = [*tool, *ORACLE, str(self.folder), self.device, mode, *names]
            status = self._call(*command, variables=variables)
            said = {
                record.pop("variant"): record for record in map(json.loads, journal.read_bytes().splitlines())
            }
            if not said:
                raise RuntimeError(f"the oracle could not {mode} the original")
            for name, record in said.items():
                yield name, record or {"died": "hangs" if status == -signal.SIGALRM else "crashes"}
            names = names[len(said) :]

    def find_equivalents(self) -> None:
        alike = []
        for name, said in self._oracle("compare", list(self.rows)):
            row = self.rows[name]
            if "unbuilt" in said:
                row.update(equivalent="unbuilt", note=said["unbuilt"])
            elif "died" in said:
                row.update(equivalent="no", differs=said["died"], assert_close="fails")
            else:
                row.update(said)
                if name != ORIGINAL and said["differs"]:
                    row["equivalent"] = "no"
                elif name != ORIGINAL:
                    alike.append(name)
        for tool in ("memcheck", "racecheck") if self.entry.is_native else ("memcheck",):
            try:
                faulty = self._sanitize(tool, alike) if alike and self.device == "cuda" else []
            except RuntimeError as error:
                faulty = []
                for name in alike:
                    self.rows[name]["note"] = f"unsanitized: {error}"
            for name in faulty:
                self.rows[name].update(equivalent="no", differs=tool)
                alike.remove(name)
        for name in alike:
            self.rows[name]["equivalent"] = "yes"

    def _sanitize(self, tool: str, names: list[str]) -> list[str]:
        """The mutants in which the tool finds a fault. Raises RuntimeError if it cannot tell."""
        beside_nvcc = Path(shutil.which("nvcc") or "nvcc").resolve().parent
        sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=beside_nvcc)
        if sanitizer is None:
            raise RuntimeError("compute-sanitizer is not on the PATH")
        log = self.folder / f"{tool}.log"
        options = ["--tool", tool, "--report-api-errors", "no", "--log-file", str(log)]
        options += (
            ["--padding", "1024", "--print-limit", "5"] if tool == "memcheck" else ["--print-limit", "0"]
        )
        faulty = []
        for name, said in self._oracle("call", [ORIGINAL, *names], sanitizer, *options):
            report = log.read_text(errors="replace")
            if tool == "memcheck":  # its first fault ends the process
                found = "died" in said and "Invalid" in report
            else:
                found = bool(re.search(rf"access at .*{source_name(self.entry, name)}", report))
            if found and name == ORIGINAL:
                raise RuntimeError(f"{tool} finds a fault in the original: {report[:400]}")
            if found:
                faulty.append(name)
            elif "differs" not in said:
                raise RuntimeError(f"{tool} did not finish: {report[:400]}")
        return faulty

    def judge(self, settings: list[str], with_original: bool) -> None:
        """Runs slurmbench on the original and on every mutant that computes something else."""
        variants = {}
        for name, row in self.rows.items():
            if with_original if name == ORIGINAL else row["equivalent"] == "no":
                own = {"python": f"adapter_{name}.py:run"}
                if self.entry.is_native:
                    own = {"sources": source_name(self.entry, name)}
                variants[name] = self.entry.variant | own | {"device": self.device}
        if not variants:
            return
        config = {
            "workload": "workload.py",
            "grid": self.entry.grid,
            "variants": variants,
            "measure": {"max_time": 0.01, "timeout": 8 if self.entry.is_native else 30},
            "profile": {"tool": "none"},
        }
        (self.folder / "mutants.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        slurmbench = (sys.executable, "-m", "slurmbench")
        options = [f"--set={setting}" for setting in settings]
        if self._call(*slurmbench, "submit", "mutants.yaml", "--local", *options):
            raise RuntimeError(
                f"slurmbench refused the config: {self.log.read_text(errors='replace')[-600:]}"
            )
        try:
            self._call(*slurmbench, "collect", "--wait")
        except TimeoutError:
            self._call(*slurmbench, "cancel", grace=15)
            self._call(*slurmbench, "collect", grace=25)
            self.rows[ORIGINAL]["note"] = "cut off, so the sanitizer's verdicts may be missing"
        for file in self.folder.glob("results/*/results.parquet"):
            for case in pandas.read_parquet(file).itertuples():
                self.rows[case.variant].update(
                    status=case.status,
                    flags=" ".join(() if case.flags is None else case.flags),
                    detail="" if pandas.isna(case.detail) else case.detail,
                    rel_error="" if pandas.isna(case.rel_error) else f"{case.rel_error:.1e}",
                )

"""Rerunning a case under compute-sanitizer, to name the line of a memory fault."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from slurmbench._host.process import spawn
from slurmbench._host.toolchain import find_cuda_tool
from slurmbench._model.plan import Case
from slurmbench._store.run import Run

START_SECONDS = 60


def locate_fault(run: Run, case: Case) -> str:
    """A sentence for `detail`; empty if there is no sanitizer or it found nothing."""
    sanitizer = find_cuda_tool("compute-sanitizer")
    if sanitizer is None:
        return ""
    with tempfile.TemporaryDirectory() as name:
        cases, log = Path(name, "cases.json"), Path(name, "log")
        cases.write_text(json.dumps([vars(case)]))
        log.touch()
        options = [
            "--tool",
            "memcheck",
            "--print-limit",
            "1",
            "--report-api-errors",
            "no",
            "--log-file",
            str(log),
        ]
        replay = [
            sys.executable,
            "-B",
            "-m",
            "slurmbench._measure.replay",
            str(run.folder),
            str(cases),
            os.devnull,
        ]
        # With torch's cache off each tensor is an allocation of its own, whose bounds the tool knows.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            spawn([sanitizer, *options, *replay], env=environment, **quiet) as process,
            contextlib.suppress(subprocess.TimeoutExpired),
        ):
            process.wait(START_SECONDS + run.plan.measure.timeout)
        return describe_fault(log.read_text(errors="replace"))


def describe_fault(log: str) -> str:
    found = re.search(
        r"=+ (?P<what>[^\n]+)\n=+ +at (?P<where>[^\n]+)\n(?:=+ +(?P<who>by thread[^\n]+))?", log
    )
    if not found:
        return ""
    # "at kernel(args)+0x90 in file:12" from CUDA 12.4 on; before it, "at 0x90 in /path/file:12:kernel(args)".
    where = re.sub(r"\+0x\w+|^0x\w+ in ", "", found["where"])
    where = re.sub(r"/\S*/", "", where)
    return " ".join(filter(None, [f"compute-sanitizer: {found['what']} at {where}", found["who"]]))

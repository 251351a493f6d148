"""Running a build tool: with a time limit, keeping its output, and noting which files it read."""

from __future__ import annotations

import errno
import math
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import ninja

from slurmbench._host.process import spawn
from slurmbench._host.toolchain import Finding
from slurmbench._model.errors import BuildError

LOG = "build.log"
MESSAGE_LIMIT = 3000
POLL_SECONDS = 0.1
# How the compiler's -H and the linker's --trace name a file: alone on a line.
_LISTED = re.compile(r"(?m)^(?:\.+ |-l\S+ \()?(/[^\n:()]+)\)?\n")
_ERROR = re.compile(r"(?i)\berror ?:|fatal|undefined reference|\bld: (?!warning)")
# By what a compiler says when the fault is the toolchain's, and not the source's.
_CURES = {
    r"unrecognized command.line option .-std=c\+\+20|-std=c\+\+20 flag is not supported|C\+\+20 or later": (
        "This needs C++20: add a module of gcc 10 or later to slurm.modules."
    ),
    r"Value 'c\+\+20' is not defined": "This needs C++20: add a module of CUDA 12 or later to slurm.modules.",
    r"too old version of GCC": "Add a module of a newer gcc to slurm.modules.",
    r"Python\.h: No such file": "This Python has no headers: make the environment from a Python module.",
}


def cure_for(output: str) -> str:
    """Nothing, unless the toolchain is known to be at fault."""
    return next((cure for sign, cure in _CURES.items() if re.search(sign, output) or cure in output), "")


def require(findings: list[Finding]) -> None:
    if findings:
        raise BuildError("; ".join(map(str, findings)))


class Runner:
    """Runs the steps of one build, which share `seconds` among them."""

    def __init__(self, seconds: float = math.inf, cancelled: threading.Event | None = None) -> None:
        self.seconds, self.cancelled = seconds, cancelled or threading.Event()
        self.read: set[str] = set()  # headers and libraries, by the compiler's own account
        self._waited = 0.0

    def run(self, argv: Sequence[str], folder: Path, variables: Mapping[str, str] | None = None) -> None:
        """Raises BuildError, with the compiler's message."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as headers:
            listing = f"/proc/{os.getpid()}/fd/{headers.fileno()}"  # gcc takes no path with a space
            environment = os.environ | {
                "LC_ALL": "C",
                "PATH": f"{os.environ['PATH']}{os.pathsep}{ninja.BIN_DIR}",
                # With these gcc and clang list every header, even when make or nvcc starts them.
                "SUNPRO_DEPENDENCIES": f"{listing} target",
                "CC_PRINT_HEADERS": "1",
                "CC_PRINT_HEADERS_FILE": listing,
                **(variables or {}),
            }
            with spawn(argv, cwd=folder, env=environment, stdout=output, stderr=output) as process:
                status = self._wait(process)
            output.seek(0)
            said = output.read().decode(errors="replace")
            self.read |= _headers(os.fsdecode(headers.read())) | set(_LISTED.findall(said))
        said = _LISTED.sub("", said).replace("Multiple include guards may be useful for:\n", "")
        if status:
            for code in (errno.ENOSPC, errno.EDQUOT):
                if os.strerror(code) in said:
                    tip = "make room, or set SLURMBENCH_CACHE and TMPDIR to another disk"
                    raise BuildError(f"{os.strerror(code)} while building in {folder.parent}: {tip}")
            message = _compiler_message(said) or f"{argv[0]} ended with status {status}"
            raise BuildError(f"{message}\n{cure_for(said)}".rstrip())
        (folder / LOG).write_text(said, encoding="utf-8")

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        # Counted in polls, so that time spent suspended is not held against the build.
        while self._waited < self.seconds and not self.cancelled.is_set():
            try:
                return process.wait(POLL_SECONDS)
            except subprocess.TimeoutExpired:
                self._waited += POLL_SECONDS
        raise BuildError(f"the build took over {self.seconds:g} s (see measure.build_timeout)")


def _headers(listing: str) -> set[str]:
    """gcc writes rules for make, and clang a path a line."""
    words = re.findall(r"(?:\\[ #]|[^\s\\])+", listing)
    unescaped = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words}
    return {path for path in unescaped | set(listing.splitlines()) if path.startswith("/")}


def _compiler_message(output: str) -> str:
    """The output from the first error on, with paths cut down to file names."""
    lines = [line for line in output.splitlines() if not re.match(r"ninja: |\[\d+/\d+\] |ptxas info", line)]
    errors = (i for i, line in enumerate(lines) if _ERROR.search(line))
    message = "\n".join(lines[next(errors, max(0, len(lines) - 20)) :])
    return re.sub(r"(?m)^/[^:(\n]*/", "", message).strip()[:MESSAGE_LIMIT]

"""The build cache: a build happens in a private folder, which is then renamed to its key.

There is no lock, so a killed build blocks nobody and two jobs may build the same thing at once.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import ninja

from slurmbench._host.paths import cache_dir

LOG = "build.log"
MESSAGE_LIMIT = 3000
# Compilers read these behind the command line's back.
_COMPILER_VARIABLES = (
    *("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("CC", "CFLAGS", "CXXFLAGS", "LDFLAGS", "NVCCFLAGS"),
)


class BuildError(Exception):
    """The case is `build_failed`, and this is its detail."""


def key(files: Iterable[Path], *facts: object) -> str:
    """Files count by name and content, not by place: each run has a copy of its own."""
    contents = [(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
    variables = [os.environ.get(name) for name in _COMPILER_VARIABLES]
    return hashlib.sha256(json.dumps([contents, variables, facts]).encode()).hexdigest()[:24]


def cached(name: str, build: Callable[[Path], None]) -> tuple[Path, bool]:
    """The folder that `build` filled, and whether it was there already."""
    final = cache_dir() / name
    if final.is_dir():
        return final, True
    final.parent.mkdir(parents=True, exist_ok=True)
    private = Path(tempfile.mkdtemp(prefix=f".{name}.", dir=final.parent))
    try:
        build(private)
    except BaseException:
        shutil.rmtree(private, ignore_errors=True)
        raise
    try:
        private.rename(final)
    except OSError:
        return private, False  # another job won, and NFS may not show its folder here yet
    return final, False


def ninja_program() -> str:
    return str(Path(ninja.BIN_DIR) / "ninja")


def run_build(argv: Sequence[str], folder: Path, variables: Mapping[str, str] | None = None) -> None:
    """Runs a build tool in `folder`, keeping its output as LOG."""
    environment = os.environ | {"LC_ALL": "C", "PATH": f"{os.environ['PATH']}{os.pathsep}{ninja.BIN_DIR}"}
    try:
        done = subprocess.run(
            argv,
            cwd=folder,
            env=environment | dict(variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except (FileNotFoundError, PermissionError) as error:
        raise BuildError(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(code) in done.stdout:
                tip = "make room, or set SLURMBENCH_CACHE and TMPDIR to another disk"
                raise BuildError(f"{os.strerror(code)} while building in {folder.parent}: {tip}")
        raise BuildError(_compiler_message(done.stdout) or f"{argv[0]} ended with status {done.returncode}")
    (folder / LOG).write_text(done.stdout, encoding="utf-8")


def _compiler_message(output: str) -> str:
    """The output from the first error on, with paths cut down to file names."""
    lines = [line for line in output.splitlines() if not re.match(r"ninja: |\[\d+/\d+\] |ptxas info", line)]
    errors = (
        i for i, line in enumerate(lines) if re.search(r"(?i)\berror ?:|fatal|undefined reference", line)
    )
    message = "\n".join(lines[next(errors, max(0, len(lines) - 20)) :])
    return re.sub(r"(?m)^/[^:(\n]*/", "", message).strip()[:MESSAGE_LIMIT]

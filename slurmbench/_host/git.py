"""Reading commits of a git repository. Its working tree, index and refs are never touched."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import NamedTuple


class GitError(Exception):
    pass


class Commit(NamedTuple):
    id: str
    short: str
    date: str
    subject: str


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    command, environment = ["git", "-C", str(folder), *arguments], os.environ | variables
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    except FileNotFoundError:
        raise GitError("git is not on this machine") from None
    if done.returncode:
        raise GitError(done.stderr.strip().partition("\n")[0].removeprefix("fatal: "))
    return done.stdout.removesuffix("\n")


def describe(folder: Path) -> str | None:
    try:
        # Not `git describe --dirty`, which rewrites the index.
        dirty = _git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        return _git(folder, "rev-parse", "--short=12", "HEAD") + "-dirty" * bool(dirty)
    except GitError:
        return None


class Repository:
    """Its constructor and methods raise GitError."""

    def __init__(self, folder: Path) -> None:
        self.top = Path(_git(folder, "rev-parse", "--show-toplevel"))

    def _log(self, *options: str, revision: str) -> list[Commit]:
        text = _git(
            self.top,
            "log",
            "--no-show-signature",
            "--format=%H %h %cI %s",
            *options,
            "--end-of-options",
            revision,
            "--",
        )
        return [Commit(*line.split(" ", 3)) for line in text.split("\n") if line]

    def commit(self, revision: str) -> Commit:
        return self._log("-1", revision=revision)[0]

    def span(self, revisions: str) -> list[Commit]:
        """The main line of a range, oldest first, beginning with the commit that it starts from."""
        commits = self._log("--first-parent", "--reverse", revision=revisions)
        start = _git(self.top, "log", "-1", "--format=%P", commits[0].id).split()[:1] if commits else []
        return [*map(self.commit, start), *commits]

    def export(self, commit: Commit, folder: Path) -> None:
        """Makes `folder` hold the commit's files. Given the folder again, it writes only what differs."""
        folder.mkdir(exist_ok=True)
        apart = {"GIT_INDEX_FILE": f"{folder}.index", "GIT_WORK_TREE": str(folder)}
        options = (
            "-c",
            "core.sparseCheckout=false",
            "-c",
            "core.splitIndex=false",
            "-c",
            "core.fsmonitor=false",
        )
        _git(self.top, *options, "read-tree", "--no-recurse-submodules", "--reset", "-u", commit.id, **apart)

    def tracks(self, path: Path) -> bool:
        """Whether a commit has had it. What lies in a submodule, or is ignored, does not count."""
        if not path.is_relative_to(self.top):
            return False
        found = _git(self.top, "--literal-pathspecs", "log", "-1", "--all", "--format=%H", "--", str(path))
        return bool(found) and not (path / ".git").is_file()

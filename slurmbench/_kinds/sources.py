"""Which files a variant is made of. The same answer feeds the frozen copy and the build cache's key."""

from __future__ import annotations

import ast
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from slurmbench._host.paths import cache_dir
from slurmbench._model.errors import InputError
from slurmbench._model.plan import Workload

NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
MAX_FOLDER_FILES = 5000
MAX_FOLDER_BYTES = 256 * 2**20
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_PARSING = threading.Lock()  # Python 3.11 fails when two threads parse at once
_NOT_SOURCES = ("jobs", "results", "__pycache__")


def with_headers(sources: Iterable[Path], include: Sequence[Path]) -> list[Path]:
    """The sources, and every header that they reach beside themselves or in the include folders."""
    found = dict.fromkeys(sources)
    queue = list(found)
    for path in queue:
        for name in _INCLUDE.findall(path.read_bytes().removeprefix(b"\xef\xbb\xbf")):
            for folder in (path.parent, *include):
                header = Path(os.path.normpath(folder / os.fsdecode(name)))
                if header not in found and header.is_file():
                    found[header] = None
                    queue.append(header)
    return queue


def folder_files(folder: Path) -> list[Path]:
    """All but hidden files, runs and virtual environments."""
    found: list[Path] = []
    size = 0
    for root, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if _may_hold_sources(Path(root, name)))
        for path in (Path(root, name) for name in sorted(files) if not name.startswith(".")):
            if path.is_file():
                found.append(path)
                size += path.stat().st_size
            if len(found) > MAX_FOLDER_FILES or size > MAX_FOLDER_BYTES:
                raise InputError(
                    f"{folder} is too large to freeze: over {MAX_FOLDER_FILES} files "
                    f"or {MAX_FOLDER_BYTES // 2**20} MiB",
                    "Move what the variant needs into a folder of its own.",
                )
    return found


def _may_hold_sources(folder: Path) -> bool:
    hidden = folder.name.startswith(".") or folder.name in _NOT_SOURCES
    return not hidden and folder != cache_dir() and not (folder / "pyvenv.cfg").exists()


def python_files(path: Path) -> list[Path]:
    """A Python file, the modules beside it that it imports, and the files there that it names."""
    found = {path: None}
    queue = [path]
    for module in queue:
        for mentioned in _mentions(module, path.parent):
            if mentioned not in found:
                found[mentioned] = None
                queue += [mentioned] if mentioned.suffix == ".py" else []
    return [*found, *with_headers([file for file in found if file.suffix in NATIVE_SUFFIXES], [])]


def _mentions(module: Path, folder: Path) -> Iterator[Path]:
    try:
        with _PARSING:
            tree = ast.parse(module.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it gives the error, with its line
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names = [node.module]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w[\w./-]{0,200}", word := str(node.value)):
            named = Path(os.path.normpath(module.parent / word))
            yield from (file for file in (named, folder / f"{word}.py") if file.is_file())
        for top in (name.partition(".")[0] for name in names):
            if (folder / f"{top}.py").is_file():
                yield folder / f"{top}.py"
            elif any((folder / top).glob("*.py")):
                yield from folder_files(folder / top)


def expanded(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (folder_files(path) if path.is_dir() else [path])]


def workload_files(workload: Workload) -> list[Path]:
    """Its code and the files that it declares, but not the saved inputs."""
    return python_files(Path(workload.path)) + expanded(map(Path, workload.files))

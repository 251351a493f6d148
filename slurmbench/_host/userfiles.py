"""Telling the user's own code from installed libraries, and listing its files."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from pathlib import Path

from slurmbench._host.paths import IMAGE_VARIABLE, KERNELS, cache_dir
from slurmbench._model.errors import InputError

NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
CODE_SUFFIXES = (".py", ".pyc", ".so", *NATIVE_SUFFIXES, ".h", ".hpp", ".cuh", ".ptx", ".cubin", ".fatbin")
# The harness itself runs on these, so they are libraries even when they are installed editable.
HARNESS_MODULES = frozenset({"slurmbench", "torch", "torchgen", "functorch", "triton", "numpy"})
MAX_FOLDER_FILES = 5000
MAX_FOLDER_BYTES = 256 * 2**20
_NOT_SOURCES = ("jobs", "results")
STANDARD_LIBRARY = tuple(
    {os.path.realpath(sysconfig.get_path(name)) + "/" for name in ("stdlib", "platstdlib")}
)
_INSTALLED = tuple(
    f"{os.path.realpath(prefix)}/{folder}/"
    for prefix in {sys.prefix, sys.base_prefix, "/usr", "/usr/local"}
    for folder in ("lib", "lib64", "include")
)


def is_library(path: Path) -> bool:
    """Whether a module's file or folder was installed, by pip or by the cluster's administrators."""
    path = path.resolve()
    if path.is_relative_to(KERNELS):  # the built-in workloads are frozen with a run, as a user's are
        return False
    if f"{path}/".startswith(STANDARD_LIBRARY + _INSTALLED) or {"site-packages", "dist-packages"} & set(
        path.parts
    ):
        return True
    if any(each.name in _installed_in(each.parent) for each in (path, *path.parents)):
        return True
    if not path.exists():
        return False
    status = path.stat()
    if IMAGE_VARIABLE in os.environ and status.st_dev == Path("/").stat().st_dev:
        return True  # it came with the container's image
    return status.st_uid != os.getuid() and not os.access(path, os.W_OK) and work_tree(path) is None


def is_own_file(path: Path, project: Path) -> bool:
    """Whether a file that is loaded by its path is the user's own.

    People unpack toolkits anywhere, so native code counts only in the project or in a git checkout.
    """
    near = path.suffix == ".py" or path.is_relative_to(project) or work_tree(path) is not None
    return near and not is_library(path)


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The names that `pip install --target` has put into a folder."""
    if folder not in _search_folders():
        return frozenset()
    lines = [
        line for record in folder.glob("*.dist-info/RECORD") for line in record.read_bytes().splitlines()
    ]
    return frozenset(os.fsdecode(line).partition(",")[0].partition("/")[0] for line in lines)


@functools.cache
def _search_folders() -> frozenset[Path]:
    return frozenset(Path(entry).resolve() for entry in sys.path)


def work_tree(path: Path) -> Path | None:
    """The top of the outermost git checkout that holds the path."""
    return next((each for each in reversed((path, *path.parents)) if os.path.lexists(each / ".git")), None)


def settled(path: Path) -> Path:
    """An absolute path with its links followed, except those in a git checkout, which commits may change."""
    plain = Path(os.path.normpath(path.absolute()))
    top = work_tree(plain)
    if top is None or plain.resolve() != path.resolve():
        return path.resolve()
    return top.resolve() / plain.relative_to(top)


def folder_files(folder: Path, *, package: bool = False) -> list[Path]:
    """All files under a folder, but for hidden ones, runs and virtual environments."""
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
                    "Move its data elsewhere, or install it as a library, with pip and without -e."
                    if package
                    else "Move what the variant needs into a folder of its own.",
                )
    return found


def _may_hold_sources(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name == "__pycache__" or folder == cache_dir():
        return False
    if folder.name in _NOT_SOURCES:
        return (folder / "__init__.py").is_file()
    return not (folder / "pyvenv.cfg").exists()

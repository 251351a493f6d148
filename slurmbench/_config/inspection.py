"""Run as a program: tells `submit` what it needs to know of a workload's file, in marked lines of JSON.

Its arguments are the file and the mark.
It describes the workload at once. It then waits for problems on stdin, and validates them.
"""

from __future__ import annotations

import contextlib
import gc
import io
import json
import sys
from pathlib import Path
from typing import Any

from slurmbench._config import cautions
from slurmbench._host.usercode import describe_exception, keep_imports_of
from slurmbench._model.plan import INPUTS, Workload
from slurmbench._model.section import Values
from slurmbench._workload import saved
from slurmbench._workload.interface import Interface
from slurmbench._workload.loading import load_workload

_TYPES = (int, float, str, bool)


def _axis(name: str, declared: Any) -> dict[str, Any]:
    if not str(name).isidentifier():
        raise ValueError(f"the axis {name!r} needs a name of letters, digits and _")
    if declared is None:
        return {"type": "int"}
    for kind in _TYPES:
        if declared == kind | None:
            return {"type": kind.__name__}
    if declared in _TYPES:
        return {"type": declared.__name__, "required": True}
    if type(declared) in _TYPES:
        return {"type": type(declared).__name__, "default": declared}
    if isinstance(declared, list | tuple) and len({type(choice) for choice in declared}) == 1:
        return _axis(name, declared[0]) | {"choices": list(declared)}
    raise ValueError(
        f"AXES[{name!r}] must be int, float, str, bool, a default, a list of choices, None, "
        "or an optional type such as `float | None`"
    )


def _describe(code: Interface, folder: Path) -> dict[str, Any]:
    files = []
    for pattern in code.declared("FILES"):
        found = [str(path.resolve()) for path in folder.glob(pattern)]
        if not found:
            raise ValueError(f"FILES names '{pattern}', and {folder} has no such file")
        files += found
    for key in ("UPDATES", "GRADIENTS"):
        for name in code.declared(key):
            code.index(name, key)
    return {
        "axes": {name: _axis(name, declared) for name, declared in code.axes.items()},
        "validates": code.has("validate") or code.has("cautions"),
        "id_axes": code.declared("ID_AXES"),  # no part of the interface, but such a file keeps its case ids
        "input_names": code.names,
        "updates": code.declared("UPDATES"),
        "files": sorted(files),
    }


def _first_invalid(code: Interface, workload: Workload, problems: list[Values]) -> tuple[int, str] | None:
    for index, problem in enumerate(problems):
        point = workload.for_user(problem)
        try:
            if code.has("validate"):
                code.module.validate(dict(point))
            if INPUTS in workload.added_axes:
                saved.matched(Path(workload.saved_inputs[str(problem[INPUTS])]), code, _outline(code, point))
        except ValueError as error:
            return index, str(error)
    cautions.send(code, map(workload.for_user, problems))
    return None


def _outline(code: Interface, point: Values) -> tuple[Any, ...]:
    """Inputs of the right shapes, which take no memory if the workload can make them so."""
    import torch

    with contextlib.suppress(Exception):
        return code.inputs(point, torch.device("meta"))
    return code.inputs(point, torch.device("cpu"))


def main() -> None:
    gc.disable()  # the process is brief, and collections would slow the import of torch
    path = Path(sys.argv[1])
    questions, sys.stdin = sys.stdin, io.StringIO()  # a workload that reads stdin must not wait
    try:
        keep_imports_of(path)
        code = load_workload(path)
        _answer(_describe(code, path.parent))
        gc.freeze()
        gc.enable()
        for question in map(json.loads, questions):
            _answer(_first_invalid(code, Workload(**question["workload"]), question["problems"]))
    except Exception as error:
        sys.exit(describe_exception(error, path.parent))


def _answer(answer: object) -> None:
    sys.stderr.flush()
    print(f"\n{sys.argv[2]}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    main()

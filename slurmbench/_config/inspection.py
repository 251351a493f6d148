"""Run as a program: prints what `submit` needs to know of a workload's file, as a line of JSON.

Given `null` on stdin it describes the axes. Given a list of problems it validates them.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from slurmbench._host.usercode import describe_exception, load_module

_TYPES = (int, float, str, bool)


def _axis(name: str, declared: Any) -> dict[str, Any]:
    if not str(name).isidentifier():
        raise ValueError(f"the axis {name!r} needs a name of letters, digits and _")
    if declared is None:
        return {"type": "int"}
    if declared in _TYPES:
        return {"type": declared.__name__, "required": True}
    if type(declared) in _TYPES:
        return {"type": type(declared).__name__, "default": declared}
    if isinstance(declared, list | tuple) and len({type(choice) for choice in declared}) == 1:
        return _axis(name, declared[0]) | {"choices": list(declared)}
    raise ValueError(f"AXES[{name!r}] must be int, float, str, bool, a default, a list of choices or None")


def _describe(module: ModuleType) -> dict[str, Any]:
    missing = [name for name in ("AXES", "inputs", "reference") if not hasattr(module, name)]
    if missing:
        raise ValueError(f"a workload must define {' and '.join(missing)}")
    axes = {name: _axis(name, declared) for name, declared in module.AXES.items()}
    return {"axes": axes, "validates": hasattr(module, "validate")}


def _first_invalid(module: ModuleType, problems: list[dict[str, Any]]) -> tuple[int, str] | None:
    for index, problem in enumerate(problems):
        try:
            module.validate(problem)
        except ValueError as error:
            return index, str(error)
    return None


def main() -> None:
    problems = json.load(sys.stdin)
    try:
        module = load_module(Path(sys.argv[1]))
        answer = _describe(module) if problems is None else _first_invalid(module, problems)
    except Exception as error:
        sys.exit(describe_exception(error, Path(sys.argv[1]).parent))
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()

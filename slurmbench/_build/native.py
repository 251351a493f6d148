"""Building sources with the plain C entry point into a shared library."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Any

from slurmbench._host import toolchain
from slurmbench._build.cache import LOG, BuildError, cached, key, ninja_program, run_build
from slurmbench._config.schema import Variant
from slurmbench._host.cpu import cpu_target
from slurmbench._model.plan import Values
from slurmbench._kinds.sources import compiled_files
from slurmbench._kinds.sources import include_folders

LIBRARY = "kernel.so"
_COMMON = ["-O3", "-std=c++17", "-shared"]
# Without -fno-gnu-unique and -Bsymbolic, two builds of one source with different params would
# share their inline functions' statics once both are loaded.
_CPU = ["-march=native", "-fopenmp", "-fPIC", "-Wl,-Bsymbolic"]
_CUDA = ["-Xcompiler", "-fPIC", "-Xlinker", "-Bsymbolic", "-cudart", "static", "-lineinfo", "-Xptxas", "-v"]


def _macro(name: str, value: Any) -> str:
    return f"-D{name.upper()}={int(value) if isinstance(value, bool) else value}"


def require(findings: list[toolchain.Finding]) -> None:
    if findings:
        raise BuildError("; ".join(map(str, findings)))


def build_native(variant: Variant, params: Values, arch: int | None) -> tuple[Path, bool]:
    """The folder that holds LIBRARY, and whether it was cached."""
    require(toolchain.cxx_findings())
    cxx = toolchain.find_cxx()
    private_statics = ["-fno-gnu-unique"] if "clang" not in toolchain.identity(cxx) else []
    if any(source.endswith(".cu") for source in variant.sources):
        require(toolchain.nvcc_findings(arch))
        nvcc = toolchain.find_nvcc()
        assert nvcc is not None
        target = variant.arch or arch
        flags = [*_CUDA, f"-gencode=arch=compute_{target},code=sm_{target}"]
        flags += [f"-Xcompiler={flag}" for flag in private_statics]
        compiler = [str(nvcc), "-ccbin", str(cxx), f"-L{nvcc.parent.parent / 'lib'}"]  # pip's layout
        tools = [toolchain.identity(nvcc), toolchain.identity(cxx)]
    else:
        flags, compiler, tools = _CPU + private_statics, [str(cxx)], [toolchain.identity(cxx), cpu_target()]
    macros = [
        _macro(name, value)
        for name, value in sorted(params.items())
        if value is not None and not (name == "threads" and variant.device == "cpu")
    ]
    includes = [f"-I{folder}" for folder in include_folders(variant)]
    # The variant's flags come last: they win over ours, and libraries must follow the sources.
    argv = [*compiler, *_COMMON, *flags, *macros, *includes, *variant.sources, *variant.flags, "-o", LIBRARY]

    def build(folder: Path) -> None:
        command = shlex.join(argv)
        if "\n" in command:
            raise BuildError("a param, flag or path holds a line break")
        rules = f"rule compile\n  command = {command.replace('$', '$$')}\nbuild {LIBRARY}: compile\n"
        (folder / "build.ninja").write_text(rules, encoding="utf-8")
        run_build([ninja_program(), "-j1"], folder)

    digest = key(compiled_files(variant), _COMMON, flags, macros, variant.flags, tools)
    return cached(f"{Path(variant.sources[0]).stem}-{digest}", build)


def compiler_report(folder: Path) -> dict[str, dict[str, int]]:
    """What ptxas said of each kernel, by mangled name."""
    report = {}
    for section in (folder / LOG).read_text(encoding="utf-8").split("Compiling entry function '")[1:]:
        figures = {
            "registers": r"Used (\d+) registers",
            "shared_memory_bytes": r"(\d+) bytes smem",
            "local_memory_bytes": r"(\d+) bytes stack frame",
            "spill_bytes": r"(\d+) bytes spill stores",
        }
        found = {name: re.search(pattern, section) for name, pattern in figures.items()}
        report[section.partition("'")[0]] = {name: int(hit[1]) if hit else 0 for name, hit in found.items()}
    return report

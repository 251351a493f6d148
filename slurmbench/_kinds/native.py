"""`sources`: a library with the entry point of slurmbench.h."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, TypeAdapter, ValidationError
from typing_extensions import Self

from slurmbench._build.cache import Recipe, contents
from slurmbench._build.native import REFUSALS, Compiler
from slurmbench._build.nccl import nccl_flags
from slurmbench._build.runner import Runner
from slurmbench._kernel.base import Kernel, Placement
from slurmbench._kernel.native import Library, NativeKernel
from slurmbench._kinds.base import Target, check_sees
from slurmbench._kinds.compiled import Compiled
from slurmbench._kinds.cpp_params import Code, Delivery, quoted, without_macros
from slurmbench._kinds.cpp_templates import require_passed_on
from slurmbench._kinds.sources import NATIVE_SUFFIXES
from slurmbench._model.section import AnyCase, Strings, Values
from slurmbench._model.variant import BadKey, Holds, Origin


def _all_or_bool(value: object) -> object:
    """Gives one message for a wrong value, where pydantic would give one for each side of the union."""
    try:
        return "all" if str(value).lower() == "all" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"expected true, false or all, not '{value}'") from None


class NativeVariant(Compiled):
    KEYS: ClassVar[tuple[str, ...]] = ("sources",)
    BUILD_SECONDS: ClassVar[float] = 3
    PATHS: ClassVar[dict[str, Holds]] = Compiled.PATHS | {"sources": Holds.FILE}

    sources: Strings = []
    """C++ or CUDA files: with the entry point of slurmbench.h, or beside `launch` as they are."""
    devices: list[int] = []
    """The CUDA ordinals that a native kernel is given; by default all the job's GPUs."""
    memory: Annotated[Literal["explicit", "unified"], AnyCase] = "explicit"
    zeroed: bool = False
    """Outputs and scratch are zeros when the kernel starts. Filling them is not timed."""
    strides: Annotated[bool | Literal["all"], BeforeValidator(_all_or_bool)] = False
    """It takes inputs that are not contiguous. With `all`, outputs and gradients are laid out like them."""
    nccl: bool = False
    """It is built with NCCL, and is given a communicator of all the ranks."""
    sees: Strings = []
    """The inputs that the untimed step may read, such as weights to pack."""

    def checked(self, origin: Origin) -> NativeVariant:
        return self._checked(origin, self._checked_keys("sources", NATIVE_SUFFIXES, cuda=self.has_cu_file()))

    def _checked(self, origin: Origin, changes: dict[str, Any]) -> Self:
        check_sees(self.sees, origin.workload)
        if self.kernel and self.device == "cuda" and not self.is_cuda():
            raise BadKey("device", f"{self.kernel} runs on the CPU")
        changes["device"] = changes["device"] or "cpu"
        if changes["device"] != "cuda" and (self.memory == "unified" or self.devices):
            raise BadKey(None, "`memory` and `devices` apply only to CUDA kernels")
        if self.nccl and not self.is_cuda():
            raise BadKey("nccl", "applies only to CUDA kernels", "Name the source .cu.")
        return self.model_copy(update=changes)

    def is_cuda(self) -> bool:
        return self.has_cu_file()

    def _flags(self, compiler: Compiler, params: Values) -> list[str]:
        return without_macros(self.flags, params) + (nccl_flags(compiler) if self.nccl else [])

    def recipe(self, target: Target) -> Recipe:
        compiler = Compiler.find(self.arch or target.arch, cuda=self.is_cuda())
        params = self.compiled_params(target)
        require_passed_on(Code.of(self.own_files()), self.build_params())
        deliveries = [
            Code.of(self.own_files(Path(source))).delivery(params, unmentioned_too=True)
            for source in self.sources
        ]
        flags = self._flags(compiler, params)

        def build(folder: Path, runner: Runner) -> str:
            sources, include = self.sources, self.include
            if any(each.edits for each in deliveries):
                self._write_copies(folder, deliveries)
                sources, include = (
                    [self._copy_of(each, folder) for each in own] for own in (sources, include)
                )
            # A macro that every source gets goes on the command line, so that CUDA's own headers see it too.
            shared = dict(sorted(set.intersection(*(set(each.macros.items()) for each in deliveries))))
            units = [
                _with_params(source, delivery, shared, folder / f"unit{index}{Path(source).suffix}")
                for index, (source, delivery) in enumerate(zip(sources, deliveries, strict=True))
            ]
            before = [
                *(f"-D{name}={text}" for name, text in shared.items()),
                *(f"-I{each}" for each in include),
            ]
            return compiler.build(compiler.command(before, units, flags), runner, folder, self._root())

        facts = [compiler.identity, compiler.flags, [each.facts() for each in deliveries], flags]
        return Recipe(Path(self.sources[0]).stem, self.compiled_files(), [facts, contents([REFUSALS])], build)

    def load(self, target: Target, built: Path, placement: Placement) -> Kernel:
        library = Library(
            built, self.zeroed, self.memory == "unified", self.strides, self.sees, self.devices, self.nccl
        )
        return NativeKernel(placement, library)


def _with_params(source: str, delivery: Delivery, shared: dict[str, str], unit: Path) -> str:
    """Writes the file that is compiled: this source's own macros and constants, and then the source."""
    lines = [f"#define {name} {text}" for name, text in delivery.macros.items() if name not in shared]
    unit.write_text(
        "\n".join([*lines, *delivery.constants, f"#include {quoted(source)}\n"]), encoding="utf-8"
    )
    return unit.name

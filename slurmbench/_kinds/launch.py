"""`launch`: a kernel's file as it is, and the C++ line that starts it.

The entry point of slurmbench.h is written here: it includes the user's files, declares the names that the
line may use, and runs the line. From there on the variant is a native one.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import ClassVar

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from slurmbench._build.cache import Recipe, contents
from slurmbench._build.native import INCLUDE, REFUSALS, Compiler, literal
from slurmbench._build.runner import Runner
from slurmbench._host import toolchain
from slurmbench._kernel.native import DTYPES, require_describable
from slurmbench._kinds.base import Target
from slurmbench._kinds.cpp_params import Code, Delivery, quoted, spellings
from slurmbench._kinds.cpp_scanner import Source, scan
from slurmbench._kinds.cpp_templates import require_passed_on
from slurmbench._kinds.native import NativeVariant
from slurmbench._kinds.sources import NATIVE_SUFFIXES
from slurmbench._model.section import Scalar
from slurmbench._model.variant import BadKey, Origin

SUFFIXES = (*NATIVE_SUFFIXES, ".cuh", ".h", ".hpp")
# The keys that hold C++, and the function of slurmbench.h that each becomes.
STEPS = {"scratch": "sb_plan", "setup": "sb_prepare", "launch": "sb_run", "backward": "sb_backward"}
# The element type of each dtype. Where a language has none, an unsigned integer holds the bits.
_C_TYPES = {
    **{dtype: "uint8_t" if dtype.startswith("float8") else f"{dtype}_t" for dtype in DTYPES},
    "float32": "float",
    "float64": "double",
    "float16": "_Float16",
    "bfloat16": "uint16_t",
    "bool": "bool",
    "complex32": "uint32_t",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
_CPP_TYPES = _C_TYPES | {"complex64": "std::complex<float>", "complex128": "std::complex<double>"}
_CUDA_TYPES = _C_TYPES | {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "complex32": "__half2",
    "complex64": "float2",  # which is also cuFloatComplex and cufftComplex
    "complex128": "double2",
}
_CUDA_WORD = re.compile(r"<<<|__global__|cublas[A-Z]\w*")
_CUDA_FUNCTION = re.compile(r"cuda[A-Z]\w+")
_CUBLAS_WORD = re.compile(r"cublas[A-Z]")
_ENDED = r"(;|//.*)$"  # else the last statement lacks its semicolon
_INT_MAX = 2**31 - 1


class LaunchVariant(NativeVariant):
    KEYS: ClassVar[tuple[str, ...]] = ("launch",)
    NEEDS_TYPES: ClassVar[bool] = True

    launch: str | None = None
    """C++ that starts the kernel. Axes, params and typed pointers are in scope, with cdiv and stream."""
    scratch: str | None = None
    """A C++ expression: the bytes of scratch memory that `launch` is given as `scratch`."""
    setup: str | None = None
    """C++ that runs untimed, on the inputs named in `sees`, and leaves its work in `scratch`."""
    backward: str | None = None
    """C++ that fills grad_input0 and so on from grad_output0."""
    typed_at: SkipJsonSchema[dict[str, str]] = Field(default={}, description="Set by slurmbench.")

    def _steps(self) -> dict[str, str]:
        return {key: text for key in STEPS if (text := getattr(self, key))}

    def _lines(self) -> Source:
        """All the C++ in the config, as the body of an entry point."""
        return scan("\n;".join(["int sb_run() {", *self._steps().values(), "}"]))

    def _code(self) -> Code:
        return Code.of(self.own_files())

    def is_cuda(self) -> bool:
        if (
            self.device == "cuda"
            or self.nccl
            or any(source.endswith((".cu", ".cuh")) for source in self.sources)
        ):
            return True
        return any(
            _CUDA_WORD.fullmatch(word) or (_CUDA_FUNCTION.fullmatch(word) and source.calls(word))
            for source in [*self._code().sources, self._lines()]
            for word in source.code_words
        )

    def names(self, param: str) -> bool:
        return super().names(param) or not self._lines().code_words.isdisjoint(spellings(param))

    def _is_c(self) -> bool:
        return any(source.endswith(".c") for source in self.sources) and not self.is_cuda()

    def checked(self, origin: Origin) -> LaunchVariant:
        if bool(self.setup) != bool(self.sees):
            raise BadKey("setup" if self.setup else "sees", "`setup` and `sees` go together")
        if self.setup and not self.scratch:
            raise BadKey("setup", "needs `scratch`, where its work is kept")
        written = {
            token.text for source in self._code().sources for line in source.directives for token in line
        }
        for name in self.params:
            if name != "threads" and name not in written and not self.names(name):
                raise BadKey(
                    "params", f"neither the sources nor `launch` use {name}, so it would change nothing"
                )
        changes = self._checked_keys("sources", SUFFIXES, cuda=self.is_cuda())
        changes["typed_at"] = {key: Path(origin.line_of(key)).name for key in self._steps()}
        return self._checked(origin, changes)

    def build_values(self, target: Target) -> object:
        return self.compiled_params(target), self._axes(target), target.types

    def _axes(self, target: Target) -> dict[str, str]:
        """How each axis is declared. One that is a template's argument must be known to the compiler."""
        lines, declared = self._lines(), {}
        for name, value in target.plan.workload.for_user(target.case.problem).items():
            if name not in lines.code_words:
                continue
            if isinstance(value, str):
                declared[name] = f'const char* const {name} = sb_text(sb_this, "{name}");'
            else:
                fixed = lines.is_template_argument(name)
                source = literal(value or 0) if fixed else f'sb_number(sb_this, "{name}")'
                declared[name] = f"const {_type_of(value)} {name} = {source};"
        return declared

    def recipe(self, target: Target) -> Recipe:
        cuda, in_c, code = self.is_cuda(), self._is_c(), self._code()
        compiler = Compiler.find(self.arch or target.arch, cuda=cuda, language="c" if in_c else "c++")
        params = self.compiled_params(target)
        require_passed_on(Code([*code.sources, self._lines()]), self.build_params())
        delivery = code.delivery(params)
        entry = self._entry_point(target, code, delivery)
        flags = self._flags(compiler, params)
        # Only what the entry point reaches is kept, so the file's own main may call what we do not link.
        linking = compiler.for_linker("--gc-sections", "--version-script=exports")
        if cuda and not any("rdc" in flag or "relocatable" in flag for flag in flags):
            linking.append("--no-device-link")
        if any(map(_CUBLAS_WORD.match, code.words() | self._lines().code_words)):
            linking.append("-lcublas")

        def build(folder: Path, runner: Runner) -> str:
            self._write_copies(folder, [delivery])
            main = folder / ("entry.cu" if cuda else "entry.cpp")
            main.write_text(entry, encoding="utf-8")
            (folder / "exports").write_text("{ global: sb_*; local: *; };\n")
            before = [f"-I{self._copy_of(each, folder)}" for each in self.include] + (
                ["-x", "c"] if in_c else []
            )
            nvcc = toolchain.find_nvcc() if cuda else None
            found = (
                [f"-rpath={nvcc.resolve().parents[1] / name}" for name in ("lib64", "lib")] if nvcc else []
            )
            after = [*flags, *linking, *compiler.for_linker(*found)]
            return compiler.build(compiler.command(before, [main.name], after), runner, folder, self._root())

        headers = contents([REFUSALS, INCLUDE / "slurmbench.h"])
        facts = [compiler.identity, compiler.flags, linking, entry, delivery.facts(), flags, headers]
        return Recipe(
            Path(self.sources[0]).stem if self.sources else "launch", self.compiled_files(), facts, build
        )

    def reworded(self, message: str) -> str:
        def place(found: re.Match[str]) -> str:
            file, _, line = self.typed_at.get(found[1], found[1]).rpartition(":")
            return (
                f"{file}:{int(line) + int(found[2]) - 1}"
                if line.isdecimal()
                else f"{file}:{line}".lstrip(":")
            )

        return re.sub(rf"\bsb_key_({'|'.join(STEPS)})[(:](\d+)(?:\)|:\d+)?", place, message)

    def _entry_point(self, target: Target, code: Code, delivery: Delivery) -> str:
        steps, cuda = self._steps(), self.is_cuda()
        lines = [
            "#include <slurmbench.h>",
            "#include <math.h>",
            "#include <stdbool.h>",
            "#include <stdlib.h>",
        ]
        scope = self._tensors(target) | self._axes(target)
        used, words = self._lines(), code.words()
        everything = " ".join([*words, *used.code_words, *scope.values()])
        if cuda and re.search(r"half|bfloat", everything):
            lines += ["#include <cuda_fp16.h>", "#include <cuda_bf16.h>"]
        if cuda and "__nv_fp8" in everything:
            lines.append("#include <cuda_fp8.h>")
        if "std::complex" in everything:
            lines.append("#include <complex>")
        if any(map(_CUBLAS_WORD.match, used.code_words)):
            lines.append("#include <cublas_v2.h>")
            scope["handle"] = "static cublasHandle_t handle; if (!handle) cublasCreate(&handle);"
        if target.plan.ranks:
            scope.setdefault("rank", "const int rank = sb_this->rank;")
        if self.nccl:
            lines.append("#include <nccl.h>")
            scope.setdefault("comm", "const ncclComm_t comm = (ncclComm_t)sb_this->nccl_comm;")
        scope["scratch"] = "void* const scratch = sb_this->workspace;"
        scope["stream"] = "const cudaStream_t stream = (cudaStream_t)sb_this->stream;" if cuda else ""
        scope["threads"] = scope.get("threads", "" if cuda else "const int threads = sb_this->threads;")
        for param, value in self.compiled_params(target).items():
            for name in spellings(param):
                if name not in target.case.problem or name == param:
                    typed = f"const {_type_of(value)} {name} = {literal(value)};"
                    scope[name] = f"#define {name} {value}" if isinstance(value, str) else typed
        lines += [f"#define {name} {text}" for name, text in delivery.macros.items()]
        # A word may name what only the user's file declares, so it cannot go ahead of that file.
        lines += [each for each in delivery.constants if re.search(r"= -?\d", each)]
        lines.append("#define main sb_own_main")
        lines += [f"#include {quoted(self._copy_of(path, Path()))}" for path in self.sources]
        # A name that the line calls is one of the user's functions.
        scope = {name: text for name, text in scope.items() if text and not used.calls(name)}
        lines += [f"#undef {name}" for name in scope]
        if not any(source.calls("cdiv") for source in code.sources):
            lines.append("#define cdiv(a, b) (((a) + (b) - 1) / (b))")
        lines.append("#define sb_skip(...) return sb_unsupported(sb_this, __VA_ARGS__)")
        for key, text in steps.items():
            body = f"sb_this->workspace_bytes = ({text}\n)" if key == "scratch" else text
            lines.append(f"int {STEPS[key]}({'' if key == 'scratch' else 'const '}sb_call* sb_this) {{")
            lines += [
                declared for name, declared in scope.items() if name in words or name in scan(text).code_words
            ]
            lines += [
                "{",
                f'#line 1 "sb_key_{key}"',
                f"{body}{'' if re.search(_ENDED, body.rstrip()) else ';'}",
            ]
            lines += ["}", *(f"#undef {name}" for name in scope), "return SB_OK;", "}"]
        return "\n".join(lines) + "\n"

    def _tensors(self, target: Target) -> dict[str, str]:
        """The declaration of each name for an input, an output, a gradient or a shape."""
        types, names = target.types, target.plan.workload.input_names
        assert types is not None
        require_describable([*types.inputs, *types.outputs])
        c_types = _CUDA_TYPES if self.is_cuda() else _C_TYPES if self._is_c() else _CPP_TYPES
        declared = {}
        for role, dtypes in (("input", types.inputs), ("output", types.outputs)):
            for index, dtype in enumerate(dtypes):
                element, tensor = c_types[dtype], f"sb_this->{role}s[{index}]"
                for name in [f"{role}{index}", *(names[index : index + 1] if role == "input" else ())]:
                    if role == "input" and index in types.numbers:
                        declared[name] = f'const {element} {name} = sb_number(sb_this, "input{index}");'
                        continue
                    gradient = f"sb_this->{role}_gradients[{index}]"
                    strides = f"sb_this->{role}_strides[{index}]"
                    of_gradient = f"sb_this->input_gradient_strides[{index}]" if role == "input" else strides
                    declared |= {
                        name: f"{element}* const {name} = ({element}*){tensor}.data;",
                        f"grad_{name}": f"{element}* const grad_{name} = ({element}*){gradient}.data;",
                        f"{name}_shape": f"const int64_t* const {name}_shape = {tensor}.shape;",
                        f"{name}_size": f"const int64_t {name}_size = sb_size(&{tensor});",
                        f"{name}_strides": f"const int64_t* const {name}_strides = {strides};",
                        f"grad_{name}_strides": f"const int64_t* const grad_{name}_strides = {of_gradient};",
                    }
        return declared


def _type_of(value: Scalar) -> str:
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "double"
    return "int64_t" if isinstance(value, int) and abs(value) > _INT_MAX else "int"

"""A kernel in a shared library, called through the C entry points of slurmbench.h."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from slurmbench._build.native import LIBRARY, compiler_report
from slurmbench._host.cpu import granted_cores
from slurmbench._kernel.base import Kernel, Operands, Placement, seen_inputs
from slurmbench._kernel.nccl import communicator
from slurmbench._model.errors import BuildError, Failed, Unsupported
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec

ABI_VERSION, MAX_DIMS, MESSAGE_SIZE, UNSUPPORTED = 1, 8, 512, 1
CUDA_OUT_OF_MEMORY = 2
# In the order of the enum in slurmbench.h.
DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("complex32", "complex64", "complex128", "uint16", "uint32", "uint64"),
)


@dataclass(frozen=True)
class Library:
    """A built library, and what its variant declares of it."""

    folder: Path
    zeroed: bool = False
    unified: bool = False
    strides: bool | Literal["all"] = False
    sees: Sequence[str] = ()
    devices: Sequence[int] = ()
    nccl: bool = False


class _Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("ndim", c_int32), ("shape", c_int64 * MAX_DIMS))


class _Value(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("text", c_char_p), ("number", c_double))


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("abi_version", "input_count", "output_count", "value_count")),
        *(("device_count", c_int32), ("threads", c_int32)),
        *(("inputs", POINTER(_Tensor)), ("outputs", POINTER(_Tensor)), ("values", POINTER(_Value))),
        *(("devices", POINTER(c_int32)), ("stream", c_void_p), ("workspace", c_void_p)),
        *(("workspace_bytes", c_size_t), ("message", POINTER(ctypes.c_char))),
        ("input_strides", POINTER(c_int64 * MAX_DIMS)),
        *(("output_gradients", POINTER(_Tensor)), ("input_gradients", POINTER(_Tensor))),
        *(("rank", c_int32), ("ranks", c_int32), ("nccl_comm", c_void_p)),
        *((name, POINTER(c_int64 * MAX_DIMS)) for name in ("output_strides", "input_gradient_strides")),
    )


def require_describable(dtypes: Sequence[str]) -> None:
    for dtype in dtypes:
        if dtype not in DTYPES:
            raise Unsupported(f"slurmbench.h cannot describe a {dtype} tensor")


def _described(specs: Sequence[Spec]) -> ctypes.Array[_Tensor]:
    require_describable([each.dtype for each in specs])
    if any(len(each.shape) > MAX_DIMS for each in specs):
        raise Unsupported(f"slurmbench.h cannot describe a tensor of over {MAX_DIMS} dimensions")
    tensors = (_Tensor(None, DTYPES.index(each.dtype), len(each.shape), each.shape) for each in specs)
    return (_Tensor * len(specs))(*tensors)


def _strides(specs: Sequence[Spec]) -> ctypes.Array[ctypes.Array[c_int64]]:
    row = c_int64 * MAX_DIMS
    return (row * len(specs))(*(row(*spec.all_strides[:MAX_DIMS]) for spec in specs))


def _gpu_count() -> int:
    """Asks the driver, because the sanitizer's replay loads native kernels without torch."""
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


class NativeKernel(Kernel):
    given_memory = True

    def __init__(self, placement: Placement, library: Library) -> None:
        super().__init__(placement)
        self.folder, self.zeroed, self.unified = library.folder, library.zeroed, library.unified
        self.sees = seen_inputs(library.sees, placement.problem)
        self.writes_strided = library.strides == "all"
        try:
            self.library = ctypes.CDLL(str(library.folder / LIBRARY))
        except OSError as error:
            raise BuildError(str(error).rpartition(f"{LIBRARY}: ")[2]) from None
        if not hasattr(self.library, "sb_run"):
            raise BuildError(
                "the sources define no sb_run. Give the variant a `launch` line, or include <slurmbench.h> "
                "and define it"
            )
        if self.sees and not hasattr(self.library, "sb_prepare"):
            raise BuildError("the variant has `sees`, and its sources define no sb_prepare")
        if placement.problem.direction is not Direction.FORWARD and not hasattr(self.library, "sb_backward"):
            raise Unsupported("it has no backward pass")
        for index, spec in enumerate(placement.problem.input_specs):
            if spec.strides and not library.strides:
                raise Unsupported(
                    f"takes only contiguous inputs, and {placement.problem.code.name(index)} has the strides "
                    f"{list(spec.strides)}. A kernel that reads strides says `strides: true`"
                )
        self.run = self.library.sb_run
        self.take_error = getattr(self.library, "sb_take_cuda_error", lambda: 0)
        self.message = ctypes.create_string_buffer(MESSAGE_SIZE)
        self.arguments = self._arguments(library.devices)
        if library.nccl:
            self.arguments.nccl_comm = communicator(self.library, placement.ranks)
        self.pointer = ctypes.pointer(self.arguments)
        self._set_values(placement.problem.numbers)
        if hasattr(self.library, "sb_plan"):
            self._check(self.library.sb_plan(self.pointer))
        self.workspace_bytes = self.arguments.workspace_bytes

    @property
    def output_specs(self) -> list[Spec]:
        problem = self.placement.problem
        if not (self.writes_strided and problem.input_specs):
            return problem.output_specs
        first = problem.input_specs[0].dense()
        return [
            replace(spec, strides=first.strides) if spec.shape == first.shape else spec
            for spec in problem.output_specs
        ]

    @property
    def gradient_specs(self) -> list[Spec]:
        if not self.writes_strided:
            return super().gradient_specs
        return [spec.dense() for spec in self.placement.problem.input_specs]

    def _arguments(self, wanted_devices: Sequence[int]) -> _Call:
        problem = self.placement.problem
        visible = range(_gpu_count() if self.placement.on_gpu else 0)
        devices = list(wanted_devices or visible)
        if devices and (devices[0] != 0 or not set(devices) <= set(visible)):
            raise Unsupported(
                f"devices {devices} must start with 0 and be among the job's {len(visible)} GPUs"
            )
        return _Call(
            abi_version=ABI_VERSION,
            threads=self.placement.threads,
            input_count=len(problem.input_specs),
            output_count=len(problem.output_specs),
            device_count=len(devices),
            inputs=_described(problem.input_specs),
            outputs=_described(problem.output_specs),
            input_gradients=_described(problem.input_specs),
            output_gradients=_described(problem.output_specs),
            input_strides=_strides(problem.input_specs),
            output_strides=_strides(self.output_specs),
            input_gradient_strides=_strides(self.gradient_specs),
            devices=(c_int32 * len(devices))(*devices),
            message=self.message,
            rank=self.placement.ranks.rank,
            ranks=self.placement.ranks.size,
        )

    def _set_values(self, numbers: dict[int, float]) -> None:
        problem = self.placement.problem
        named = list(problem.point.items())
        for index, number in numbers.items():
            named += [(name, number) for name in (f"input{index}", problem.code.name(index))]
        values = [
            _Value(name.encode(), str(value).encode(), 0 if isinstance(value, str) else value)
            for name, value in named
            if value is not None
        ]
        self.arguments.values, self.arguments.value_count = (_Value * len(values))(*values), len(values)

    def _check(self, code: int) -> None:
        # Read even after a failure, or the error would wait there for the next case of this library.
        error = self.take_error()
        if not code and not error:
            return
        said = self.message.value.decode(errors="replace")
        if code == UNSUPPORTED:
            raise Unsupported(said or "the kernel declined")
        if refusal := self._refusal():
            raise Failed(f"the GPU refused a launch: {refusal}")
        if not code:
            self.library.sb_cuda_error_text.restype = c_char_p
            said = f"CUDA error: {self.library.sb_cuda_error_text(error).decode()}"
        raise (MemoryError if error == CUDA_OUT_OF_MEMORY else Failed)(
            said or f"the entry point returned {code}"
        )

    def _refusal(self) -> str:
        if not hasattr(self.library, "sb_refusal"):
            return ""
        self.library.sb_refusal.restype = c_void_p
        address = self.library.sb_refusal()
        reason = ctypes.string_at(address).decode()
        ctypes.memset(address, 0, 1)
        return reason

    def bind(self, operands: Operands) -> None:
        super().bind(operands)
        call = self.arguments
        for described, tensors in (
            (call.inputs, dict(enumerate(operands.inputs))),
            (call.outputs, dict(enumerate(operands.outputs))),
            (call.output_gradients, dict(enumerate(operands.output_gradients))),
            (call.input_gradients, operands.input_gradients),
        ):
            for index, tensor in tensors.items():
                described[index].data = tensor.data_ptr()
        call.workspace = None if operands.workspace is None else operands.workspace.data_ptr()
        self._set_values(operands.numbers)

    def prepare(self) -> None:
        for index in set(range(self.arguments.input_count)) - set(self.sees):
            self.arguments.inputs[index].data = None
        self._check(self.library.sb_prepare(self.pointer))
        self.bind(self.operands)

    def forward(self) -> None:
        self._check(self.run(self.pointer))

    def backward(self) -> None:
        self._check(self.library.sb_backward(self.pointer))

    def compiler_report(self) -> dict[str, dict[str, int]]:
        return compiler_report(self.folder)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        set_threads = getattr(self.library, "omp_set_num_threads", lambda _: None)
        set_threads(self.arguments.threads)
        try:
            yield
        finally:
            set_threads(granted_cores())

"""Calling a library through the entry point of slurmbench.h."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

import torch

from slurmbench._build.cache import BuildError
from slurmbench._build.native import LIBRARY
from slurmbench._host.cpu import granted_cores
from slurmbench._kinds.base import Failed, Setting, Subject
from slurmbench._measure.memory import Buffer, Spec
from slurmbench._measure.problem import Tensors
from slurmbench._model.errors import Unsupported

ABI_VERSION, MAX_DIMS, MESSAGE_SIZE, UNSUPPORTED = 1, 8, 512, 1
DTYPES = (
    *(torch.float32, torch.float16, torch.bfloat16, torch.float64),
    *(torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool),
)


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
    )


def _described(specs: Sequence[Spec]) -> ctypes.Array[_Tensor]:
    for each in specs:
        if each.dtype not in DTYPES or len(each.shape) > MAX_DIMS:
            raise Unsupported(
                f"slurmbench.h cannot describe a {each.dtype} tensor of shape {list(each.shape)}"
            )
    tensors = (_Tensor(None, DTYPES.index(each.dtype), len(each.shape), each.shape) for each in specs)
    return (_Tensor * len(specs))(*tensors)


class Native(Subject):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        try:
            self.library = ctypes.CDLL(str(setting.built / LIBRARY))
        except OSError as error:
            raise BuildError(str(error).rpartition(f"{LIBRARY}: ")[2]) from None
        if not hasattr(self.library, "sb_run"):
            raise BuildError("the sources define no sb_run; include <slurmbench.h> before defining it")
        self.run = self.library.sb_run
        self.last_error = getattr(self.library, "sb_last_cuda_error", None)
        if self.last_error:
            self.last_error.restype = c_char_p
        self.message = ctypes.create_string_buffer(MESSAGE_SIZE)
        self.arguments = self._arguments()
        self.pointer = ctypes.pointer(self.arguments)
        if hasattr(self.library, "sb_plan"):
            self._check(self.library.sb_plan(self.pointer))
        self.held_bytes = (
            sum(each.nbytes for each in setting.problem.output_specs) + self.arguments.workspace_bytes
        )
        self.allocate("unified" if setting.variant.memory == "unified" else "torch")

    def _arguments(self) -> _Call:
        setting = self.setting
        visible = range(torch.cuda.device_count() if setting.device.is_gpu else 0)
        devices = setting.variant.devices or list(visible)
        if devices and (devices[0] != 0 or not set(devices) <= set(visible)):
            raise Unsupported(
                f"devices {devices} must start with 0 and be among the job's {len(visible)} GPUs"
            )
        values = [
            _Value(name.encode(), str(value).encode(), 0 if isinstance(value, str) else value)
            for name, value in setting.problem.values.items()
            if value is not None
        ]
        inputs, outputs = _described(setting.problem.input_specs), _described(setting.problem.output_specs)
        return _Call(
            *(ABI_VERSION, len(inputs), len(outputs), len(values), len(devices), setting.threads),
            *(inputs, outputs, (_Value * len(values))(*values), (c_int32 * len(devices))(*devices)),
            message=self.message,
        )

    def _check(self, code: int) -> None:
        # Read even after a failure, or the error would wait there for the next case of this library.
        refused = self.last_error and self.last_error()
        if code == UNSUPPORTED:
            raise Unsupported(self.message.value.decode(errors="replace") or "the kernel declined")
        if code:
            raise Failed(self.message.value.decode(errors="replace") or f"the entry point returned {code}")
        if refused:
            raise Failed(f"CUDA error: {refused.decode()}")

    def allocate(self, source: str, guarded: bool = True) -> None:
        device, specs = self.setting.device.torch, self.setting.problem.output_specs
        self.buffers = {
            f"output {index}": Buffer(each, device, source, guarded) for index, each in enumerate(specs)
        }
        for index, output in enumerate(self.outputs()):
            self.arguments.outputs[index].data = output.data_ptr()
        if self.arguments.workspace_bytes:
            wanted = Spec((self.arguments.workspace_bytes,), torch.uint8)
            self.buffers["the workspace"] = workspace = Buffer(wanted, device, source, guarded)
            self.arguments.workspace = workspace.tensor.data_ptr()

    def bind(self, inputs: Tensors) -> None:
        for index, tensor in enumerate(inputs):
            self.arguments.inputs[index].data = tensor.data_ptr()

    def call(self) -> None:
        code = self.run(self.pointer)
        if code or self.last_error:
            self._check(code)

    def outputs(self) -> Tensors:
        return tuple(buffer.tensor for name, buffer in self.buffers.items() if name.startswith("output"))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        set_threads = getattr(self.library, "omp_set_num_threads", lambda _: None)
        set_threads(self.arguments.threads)
        try:
            yield
        finally:
            set_threads(granted_cores())

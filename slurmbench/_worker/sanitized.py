"""The program that compute-sanitizer runs: `sanitized CALLS PROGRESS`. CALLS is a pickled SanitizedCalls.

It calls each case once, and stops at the first that fails. Each tensor is an allocation of its own, so the
tool knows its bounds. Importing torch under the tool takes many seconds, so native kernels do without it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import json
import pickle
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from slurmbench._host.usercode import describe_exception
from slurmbench._kernel.base import Operands, Placement
from slurmbench._kinds import typed
from slurmbench._kinds.base import Target
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.sanitizing import Region, SanitizedCalls, SavedProblem
from slurmbench._model.status import Direction
from slurmbench._model.tensors import POISON
from slurmbench._workload.interface import input_index

if TYPE_CHECKING:
    from slurmbench._worker.state import WorkerState

_ATTACH_GLOBAL = 0x1
CAPTURES_A_GRAPH = (
    "it captures a CUDA graph, which needs torch's memory cache, and that would hide the bounds of its "
    "tensors. To check its kernels, add a variant that calls them without a graph"
)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(name: str, *arguments: object) -> None:
    if code := getattr(_library(), name)(*arguments):
        message = c_char_p()
        _library().cuGetErrorString(code, byref(message))
        raise RuntimeError(f"CUDA error: {(message.value or b'unknown').decode()}, from {name}")


def _enter_context() -> None:
    """The first GPU's primary context is the one that the kernel's own CUDA runtime will use."""
    device, context = c_int(), c_void_p()
    _driver("cuInit", c_uint(0))
    _driver("cuDeviceGet", byref(device), c_int(0))
    _driver("cuDevicePrimaryCtxRetain", byref(context), device)
    _driver("cuCtxSetCurrent", context)


class _Allocation:
    """Stands in for a tensor, of which a native kernel needs only the address."""

    def __init__(self, region: Region, fill: int, *, managed: bool) -> None:
        self._base, self._offset = c_uint64(), region.offset
        size = c_size_t(max(region.offset + region.size, 1))
        if managed:
            _driver("cuMemAllocManaged", byref(self._base), size, c_uint(_ATTACH_GLOBAL))
        else:
            _driver("cuMemAlloc_v2", byref(self._base), size)
        _driver("cuMemsetD8_v2", self._base, c_ubyte(fill), size)
        if region.file and region.size:
            values = region.file.read_bytes()
            _driver("cuMemcpyHtoD_v2", c_uint64(self.data_ptr()), values, c_size_t(len(values)))

    def data_ptr(self) -> int:
        return self._base.value + self._offset

    def free(self) -> None:
        _driver("cuMemFree_v2", self._base)


@contextlib.contextmanager
def _without_torch(
    calls: SanitizedCalls, built: BuiltCase, saved: SavedProblem
) -> Iterator[Callable[[], None]]:
    _enter_context()
    names = saved.signature.names
    code = SimpleNamespace(name=names.__getitem__, index=lambda name, _: input_index(name, names))
    problem: Any = SimpleNamespace(code=code, **vars(saved.signature))
    placement = Placement(problem, cast(Any, SimpleNamespace(type="cuda", index=0)), built.case.params)
    kernel = typed(built.variant).load(Target(calls.start.plan, built.case, None), built.folder, placement)
    allocations = []

    def allocated(region: Region) -> Any:
        allocations.append(_Allocation(region, 0 if kernel.zeroed else POISON, managed=kernel.unified))
        return allocations[-1]

    def call() -> None:
        if kernel.sees:
            kernel.prepare()
        kernel.forward()
        if problem.direction is not Direction.FORWARD:
            kernel.backward()

    operands = Operands(
        inputs=[allocated(each) for each in saved.inputs],
        numbers=problem.numbers,
        output_gradients=[allocated(each) for each in saved.output_gradients],
        outputs=[allocated(each) for each in saved.outputs],
        input_gradients={index: allocated(each) for index, each in saved.input_gradients.items()},
        workspace=allocated(Region(kernel.workspace_bytes)) if kernel.workspace_bytes else None,
    )
    kernel.bind(operands)
    yield call
    for allocation in allocations:
        allocation.free()


class _WithTorch:
    def __init__(self, calls: SanitizedCalls) -> None:
        self._calls = calls

    @functools.cached_property
    def _state(self) -> WorkerState:
        import torch

        from slurmbench._model.heartbeat import Heartbeat
        from slurmbench._worker.state import WorkerState

        # Unless the tool leaves torch's kernels alone, a reference on the GPU is slowed a hundredfold too.
        return WorkerState(
            self._calls.start, Heartbeat(), None if self._calls.filtered else torch.device("cpu")
        )

    @contextlib.contextmanager
    def ready(self, built: BuiltCase) -> Iterator[Callable[[], None]]:
        from slurmbench._kernel.python import PythonKernel

        bound = self._state.bound(built, guarded=False)  # a guard band would hide a read just outside
        autotuned = self._calls.autotuned.get(built.case.case_id)
        if autotuned and isinstance(bound.kernel, PythonKernel):
            bound.kernel.repeat_autotuning(autotuned)

        def call() -> None:
            bound.reset()
            bound.call()

        with bound.kernel.active():
            if cupy := sys.modules.get("cupy"):
                cupy.cuda.set_allocator(None)  # its pool would hide the bounds of its arrays
            yield call
        self._state.forget()


def main() -> None:
    gc.disable()  # collections would take a quarter of the time of importing torch
    calls: SanitizedCalls = pickle.loads(Path(sys.argv[1]).read_bytes())

    def note(event: str, detail: str = "") -> None:
        with Path(sys.argv[2]).open("a", encoding="utf-8") as progress:
            print(json.dumps({"event": event, "at": time.monotonic(), "detail": detail}), file=progress)

    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # whatever the tool or the job has set
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    with_torch, left = _WithTorch(calls), calls.total_seconds
    for built, saved in calls.cases:
        try:
            with _without_torch(calls, built, saved) if saved else with_torch.ready(built) as call:
                _driver("cuCtxSynchronize")
                note("begin")
                began = time.monotonic()
                # The alarm has no handler, so it ends the process even in the middle of a kernel.
                signal.setitimer(signal.ITIMER_REAL, max(min(calls.call_seconds, left), 0.001))
                call()
                _driver("cuCtxSynchronize")
                signal.setitimer(signal.ITIMER_REAL, 0)
                left -= time.monotonic() - began
        except (Exception, SystemExit) as error:
            signal.setitimer(signal.ITIMER_REAL, 0)
            said = describe_exception(error, calls.start.root)
            note("failed", CAPTURES_A_GRAPH if re.search("during capture|is capturing", said) else said)
            return  # the CUDA context may be lost
        note("done")


if __name__ == "__main__":
    main()

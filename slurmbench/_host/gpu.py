"""Facts about the GPU from NVML, which needs no CUDA context."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass

import pynvml

from slurmbench._model.samples import GpuState

# Power cap, hardware slowdown, software and hardware thermal slowdown, power brake.
_SLOWDOWNS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
_THROTTLED_BELOW = 0.9  # of the highest clock


@dataclass(frozen=True)
class VisibleGpu:
    name: str
    arch: int  # compute capability, as in sm_70
    driver: str
    exclusive: bool  # in EXCLUSIVE_PROCESS mode: one process at a time may have a context


def visible_gpu() -> VisibleGpu | None:
    """The first GPU that CUDA would see."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first.isdecimal() and not first.startswith(("GPU-", "MIG-")):
        return None
    try:
        pynvml.nvmlInit()
        # Under cgroups NVML shows only the job's GPUs, and with a UUID any GPU of the node will do.
        index = int(first) if first.isdecimal() and int(first) < pynvml.nvmlDeviceGetCount() else 0
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        name, driver = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return None
    exclusive = False
    with contextlib.suppress(pynvml.NVMLError):
        exclusive = pynvml.nvmlDeviceGetComputeMode(handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    return VisibleGpu(name, int(major * 10 + minor), driver, exclusive)


def visible_arch() -> int | None:
    gpu = visible_gpu()
    return gpu.arch if gpu else None


class Monitor:
    """Where NVML refuses a query, as it does on a MIG slice, that reading stays unknown."""

    def __init__(self, uuid: str) -> None:
        self.handle = self.driver = self.max_clock_mhz = None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self.driver = pynvml.nvmlSystemGetDriverVersion()
            self.handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self.max_clock_mhz = pynvml.nvmlDeviceGetMaxClockInfo(self.handle, pynvml.NVML_CLOCK_SM)

    def read(self) -> GpuState:
        clock, throttled, shared = None, False, False
        if self.handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                clock = pynvml.nvmlDeviceGetClockInfo(self.handle, pynvml.NVML_CLOCK_SM)
                reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)
                throttled = bool(reasons & _SLOWDOWNS) and clock < _THROTTLED_BELOW * (
                    self.max_clock_mhz or 0
                )
            with contextlib.suppress(pynvml.NVMLError):
                # Counted, not matched by id: in a container NVML's process ids are the host's.
                shared = len(pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)) > 1
        return GpuState(clock, throttled, shared)

"""The devices that kernels run on: what they are, and how fast they could possibly be."""

from __future__ import annotations

import socket
from dataclasses import dataclass

import torch

from slurmbench._host.cpu import cpu_name, granted_cores, granted_memory
from slurmbench._host.gpu import Monitor
from slurmbench._measure import driver
from slurmbench._measure.driver import Attribute

# Dense 16-bit FLOPs a clock on one SM, by major version. It bounds float32 too, which a kernel
# may emulate on tensor cores.
_FLOPS_PER_CLOCK = {5: 256, 6: 256, 7: 1024, 8: 2048, 9: 4096, 10: 8192, 11: 8192, 12: 2048}
_FLOPS_PER_CLOCK_UNKNOWN = 32768
# No core passes 6 GHz with two AVX-512 FMA units, or with a matrix unit for narrower types.
_CORE_FLOPS, _CORE_NARROW_FLOPS = 6e9 * 64, 6e9 * 2048
_CORE_BYTES = 6e9 * 192  # two loads and a store of a cache line each clock


@dataclass(frozen=True)
class Device:
    torch: torch.device
    name: str
    identity: str
    memory_bytes: int
    peak_flops: float
    peak_narrow_flops: float  # for 16-bit types
    peak_bytes: float
    cache_bytes: int = 0
    monitor: Monitor | None = None

    @property
    def is_gpu(self) -> bool:
        return self.torch.type == "cuda"


def cpu_device() -> Device:
    cores = granted_cores()
    peaks = cores * _CORE_FLOPS, cores * _CORE_NARROW_FLOPS, cores * _CORE_BYTES
    return Device(torch.device("cpu"), cpu_name(), socket.gethostname(), granted_memory(), *peaks)


def arch_of(device: torch.device | None = None) -> int:
    """A GPU's compute capability as one number, such as 90. By default it is that of the current GPU."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def gpu_device(arch: int, ordinal: int = 0) -> Device:
    """It needs no context. The peaks are those of all visible GPUs together, or of a MIG slice."""

    def attribute(which: Attribute) -> int:
        return driver.attribute(which, ordinal)

    count, monitor = driver.device_count(), Monitor(driver.device_uuid(ordinal))
    clock = max(attribute(Attribute.CLOCK_KHZ) * 1e3, (monitor.max_clock_mhz or 0) * 1e6)
    per_clock = _FLOPS_PER_CLOCK.get(arch // 10, _FLOPS_PER_CLOCK_UNKNOWN)
    flops = count * attribute(Attribute.MULTIPROCESSORS) * per_clock * clock
    transfers = 2e3 * attribute(Attribute.MEMORY_CLOCK_KHZ)
    bus_bits = monitor.slice_bus_bits or attribute(Attribute.MEMORY_BUS_BITS)
    return Device(
        torch.device("cuda", ordinal),
        driver.device_name(ordinal),
        monitor.identity,
        driver.device_memory(ordinal),
        peak_flops=flops,
        peak_narrow_flops=flops,
        peak_bytes=count * transfers * bus_bits / 8,
        cache_bytes=count * attribute(Attribute.L2_BYTES),
        monitor=monitor,
    )

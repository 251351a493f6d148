"""The job's devices: what they are, how they are timed, and how fast they could possibly be."""

from __future__ import annotations

import os
import platform
import socket
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from slurmbench._host import toolchain
from slurmbench._host.cpu import cpu_name, granted_cores, granted_memory
from slurmbench._host.gpu import Monitor, visible_arch
from slurmbench._host.paths import IMAGE_VARIABLE
from slurmbench._kinds.compiled import Compiled
from slurmbench._measure import driver
from slurmbench._measure.cupti import CuptiUnusable
from slurmbench._measure.driver import Attribute
from slurmbench._measure.timers import Calls, CuptiTimer, EventTimer, HostTimer
from slurmbench._model.plan import Plan
from slurmbench._model.records import Ceilings, CpuFacts, GpuFacts, MachineFacts
from slurmbench._model.variant import Variant
from slurmbench._model.version import __version__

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
    peak_narrow_flops: float  # for types of under 32 bits
    peak_bytes: float
    cache_bytes: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.torch.type == "cuda"


class Machine:
    def __init__(self, plan: Plan, context: bool = True) -> None:
        self.plan = plan
        self.warnings: list[str] = []
        cores = granted_cores()
        peaks = cores * _CORE_FLOPS, cores * _CORE_NARROW_FLOPS, cores * _CORE_BYTES
        self.cpu = Device(torch.device("cpu"), cpu_name(), socket.gethostname(), granted_memory(), *peaks)
        self.gpu: Device | None = None
        self.arch: int | None = None
        self.monitor: Monitor | None = None
        self.has_context = False
        if context:
            self._take_gpu()
        elif arch := visible_arch():
            driver.call("cuInit", 0)
            self._describe_gpu(arch)

    def _take_gpu(self) -> None:
        if torch.cuda.is_available():
            major, minor = torch.cuda.get_device_capability()
            arch: int | None = 10 * major + minor
        else:
            arch = visible_arch()
        if arch is None:
            return
        built_for = (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []
        findings = toolchain.torch_findings(arch, built_for)
        if not findings and not torch.cuda.is_available():
            problem = f"torch, built for CUDA {torch.version.cuda}, cannot use this GPU's driver"
            findings = [
                toolchain.Finding(problem, "install a build of torch for the CUDA that nvidia-smi names")
            ]
        self.warnings += map(str, findings)
        if not findings:
            torch.zeros(1, device="cuda")  # makes the context, which most driver calls need
            self.has_context = True
            self._describe_gpu(arch)

    def _describe_gpu(self, arch: int) -> None:
        """None of this needs a context. Under MIG, the figures are those of the slice."""
        self.arch, count = arch, driver.device_count()
        self.monitor = Monitor(driver.device_uuid())
        clock = max(driver.attribute(Attribute.CLOCK_KHZ) * 1e3, (self.monitor.max_clock_mhz or 0) * 1e6)
        per_clock = _FLOPS_PER_CLOCK.get(arch // 10, _FLOPS_PER_CLOCK_UNKNOWN)
        flops = count * driver.attribute(Attribute.MULTIPROCESSORS) * per_clock * clock
        transfers = 2e3 * driver.attribute(Attribute.MEMORY_CLOCK_KHZ)
        bus_bits = self.monitor.slice_bus_bits or driver.attribute(Attribute.MEMORY_BUS_BITS)
        self.gpu = Device(
            torch.device("cuda", 0),
            driver.device_name(),
            self.monitor.identity,
            driver.device_memory(),
            flops,
            flops,
            count * transfers * bus_bits / 8,
            count * driver.attribute(Attribute.L2_BYTES),
        )

    def device_for(self, variant: Variant) -> Device:
        return self.gpu if self.gpu and variant.device != "cpu" else self.cpu

    @cached_property
    def fastest(self) -> Device:
        """Where inputs are drawn and the reference is computed."""
        used = map(self.device_for, self.plan.variants.values())
        return max(used, key=lambda device: device.is_gpu) if self.has_context else self.cpu

    @cached_property
    def _gpu_timer(self) -> EventTimer:
        cold = self.plan.measure.cache == "cold"
        if self.plan.measure.timer == "auto":
            try:
                return CuptiTimer(cold)
            except CuptiUnusable as reason:
                self.warnings.append(f"CUPTI was refused ({reason}), so events time the GPU")
        return EventTimer(cold)

    def timer(self, device: Device) -> HostTimer:
        return self._gpu_timer if device.is_gpu else HostTimer()

    def facts(self) -> MachineFacts:
        gpu = None
        self.timer(self.fastest)
        compiled = [variant for variant in self.plan.variants.values() if isinstance(variant, Compiled)]
        self.warnings += map(str, toolchain.cxx_findings() if compiled else [])
        if self.gpu and self.monitor:
            if any(variant.device == "cuda" for variant in compiled):
                self.warnings += map(str, toolchain.nvcc_findings(self.arch))
            gpu = GpuFacts(
                name=self.gpu.name,
                uuid=self.gpu.identity,
                arch=self.arch,
                count=driver.device_count(),
                sm_count=driver.attribute(Attribute.MULTIPROCESSORS),
                memory_bytes=self.gpu.memory_bytes,
                l2_bytes=driver.attribute(Attribute.L2_BYTES),
                max_clock_mhz=self.monitor.max_clock_mhz,
            )
        versions = {
            "slurmbench": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "cudnn": self._version("cuDNN", torch.backends.cudnn.version) if gpu else None,
            "nvcc": toolchain.version(toolchain.find_nvcc()) if gpu else None,
            "gcc": toolchain.version(toolchain.find_cxx()),
            "driver": self.monitor.driver if self.monitor else None,
        }
        if image := os.environ.get(IMAGE_VARIABLE):
            versions["container"] = image
        cpu = CpuFacts(name=cpu_name(), cores=granted_cores())
        return MachineFacts(
            host=socket.gethostname(), versions=versions, cpu=cpu, gpu=gpu, warnings=self.warnings
        )

    def _version(self, library: str, ask: Callable[[], object]) -> str | None:
        """Asking loads the library, which fails if a module has put another copy ahead of torch's own."""
        try:
            found = ask()
        except Exception as error:
            self.warnings.append(f"{library} cannot be used, so variants that need it will fail: {error}")
            return None
        return None if found is None else str(found)

    def ceilings(self, device: Device) -> Ceilings:
        """The rates that a large copy and large library products reach here."""

        def seconds(work: Callable[[], object]) -> float:
            samples = self.timer(device).take(Calls(work), 4)
            return statistics.median(sample.seconds for sample in samples[1:])

        def product_rate(dtype: str, size: int) -> float:
            a, b, out = torch.randn(3, size, size, dtype=getattr(torch, dtype), device=device.torch)
            return 2 * size**3 / seconds(lambda: torch.mm(a, b, out=out))

        sizes = {"float32": 4096 if device.is_gpu else 1024}
        if device.is_gpu and self.arch:
            sizes |= {
                dtype: 8192 for dtype, first in (("float16", 70), ("bfloat16", 80)) if self.arch >= first
            }
        rates = {dtype: product_rate(dtype, size) for dtype, size in sizes.items()}
        size = min(2**29 if device.is_gpu else 2**26, device.memory_bytes // 32)
        source, target = torch.ones(2, size // 4, device=device.torch)
        copy_rate = 2 * source.nbytes / seconds(lambda: target.copy_(source))
        return Ceilings(device=device.name, bytes_per_s=copy_rate, flops_per_s=rates)

"""The job's machine: which devices and timers it has, its versions, and the rates that it reaches."""

from __future__ import annotations

import os
import platform
import socket
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch

from slurmbench._host import toolchain
from slurmbench._host.cpu import cpu_name, granted_cores
from slurmbench._host.gpu import visible_arch
from slurmbench._host.paths import IMAGE_VARIABLE
from slurmbench._kinds.compiled import Compiled
from slurmbench._measure import driver
from slurmbench._measure.devices import Device, arch_of, cpu_device, gpu_device
from slurmbench._measure.driver import Attribute
from slurmbench._measure.timers import Calls, EventTimer, HostTimer, gpu_timer
from slurmbench._model.plan import Plan
from slurmbench._model.records import Ceilings, CpuFacts, GpuFacts, MachineFacts
from slurmbench._model.variant import Variant
from slurmbench._model.version import __version__


class Machine:
    def __init__(self, plan: Plan, context: bool = True, local_ranks: int = 1) -> None:
        """The `local_ranks` of this node share its memory."""
        self.plan = plan
        self.warnings: list[str] = []
        whole = cpu_device()
        self.cpu = replace(whole, memory_bytes=whole.memory_bytes // local_ranks)
        self.gpu: Device | None = None
        self.arch: int | None = None
        self.has_context = False
        if context:
            self._take_gpu()
        elif arch := visible_arch():
            driver.call("cuInit", 0)
            self.arch, self.gpu = arch, gpu_device(arch)

    def _take_gpu(self) -> None:
        arch = arch_of() if torch.cuda.is_available() else visible_arch()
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
            self.arch, self.gpu = arch, gpu_device(arch)

    def device_for(self, variant: Variant) -> Device:
        return self.gpu if self.gpu and variant.device != "cpu" else self.cpu

    @cached_property
    def fastest(self) -> Device:
        """Where inputs are drawn and the reference is computed."""
        used = map(self.device_for, self.plan.variants.values())
        return max(used, key=lambda device: device.is_gpu) if self.has_context else self.cpu

    @cached_property
    def _gpu_timer(self) -> EventTimer:
        timer, warning = gpu_timer(self.plan.measure, range(torch.cuda.device_count()))
        self.warnings += [warning] if warning else []
        return timer

    def timer(self, device: Device) -> HostTimer:
        return self._gpu_timer if device.is_gpu else HostTimer()

    def facts(self) -> MachineFacts:
        gpu = None
        self.timer(self.fastest)
        compiled = [variant for variant in self.plan.variants.values() if isinstance(variant, Compiled)]
        self.warnings += map(str, toolchain.cxx_findings() if compiled else [])
        if self.gpu and self.gpu.monitor:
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
                max_clock_mhz=self.gpu.monitor.max_clock_mhz,
            )
        versions = {
            "slurmbench": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "cudnn": self._version("cuDNN", torch.backends.cudnn.version) if gpu else None,
            "nvcc": toolchain.version(toolchain.find_nvcc()) if gpu else None,
            "gcc": toolchain.version(toolchain.find_cxx()),
            "driver": self.gpu.monitor.driver if self.gpu and self.gpu.monitor else None,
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

"""A profiler's saved output: its launches, its complaints, or why it holds no metrics."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from slurmbench._model.errors import InputError
from slurmbench._profile import ncu, nvprof
from slurmbench._profile.portable import translate
from slurmbench._profile.readings import KernelLaunch

# What a profiler prints when it cannot count on this machine at all: pattern, cause and cure.
_REFUSALS = (
    (
        r"ERR_NVGPUCTRPERM",
        "the driver denies permission to read GPU counters (ERR_NVGPUCTRPERM)",
        "Ask the administrator to load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0.",
    ),
    (
        r"not supported on devices with compute capability (\d+\.\d+) and higher",
        "nvprof does not support GPUs of compute capability {} and higher",
        "Use ncu (Nsight Compute); ask the administrator for it if no CUDA module has it.",
    ),
    (
        r"==ERROR== .*(Profiling is not supported on \w+ \w+|ERR_NVGPU\b)",
        "this ncu does not support the GPU",
        "Use ncu 2025.2 or older for Volta, nvprof for older GPUs, and a newer ncu for a new one.",
    ),
    (
        r"driver resource was unavailable",
        "another program holds the GPU's counters",
        "Ask the administrator to pause DCGM's profiling in jobs (dcgmi profile --pause).",
    ),
    (
        r"Failed to initialize the profiler: (\w+)",
        "the profiler could not start ({})",
        "Ask the administrator for a profiler that matches the driver, and for access to GPU counters.",
    ),
    (
        r"(?i)(not compatible with Nsight Compute|incompatible CUDA driver|connect to the CUDA driver)",
        "the profiler does not match the GPU's driver",
        "Load the CUDA module that matches the driver, or ask the administrator for it.",
    ),
)
# Output that is sound, but is not a table of metrics that can be read.
_OTHER_OUTPUT = (
    (
        r'(?m)^\s*"?Start"?[\s,]+"?Duration',
        "it is an nvprof trace of launches and copies, with no metrics",
        "Profile with nvprof --csv --metrics NAMES.",
    ),
    (
        r"Time\(%\)",
        "it is an nvprof time summary, with no metrics",
        "Profile with nvprof --csv --metrics NAMES.",
    ),
    (
        r"(?m)^\s*Device\s+Context\s+Stream\s+Kernel\s",
        "it is an nvprof trace as text, which cuts kernel names short",
        "Add --csv to the nvprof command.",
    ),
    (
        r"\A(NVR|SQLite format)",
        "it is a binary report",
        "Export it first: LC_ALL=C ncu -i FILE --csv --page raw, or nvprof -i FILE --csv.",
    ),
    (
        r"No (kernels|events/metrics) were profiled",
        "the profiler says that no {} were profiled",
        "Check that the program launches a kernel, inside the profiled region if it has one.",
    ),
)
_COMPLAINT = re.compile(r"(?m)^\s*(?:==ERROR==|=+\d*=+ (?:Error|Warning):) *(.*\S)")


@dataclass(frozen=True)
class Output:
    text: str

    @classmethod
    def load(cls, *paths: Path) -> Output:
        # The program's own output is mixed in, and may be any bytes.
        texts = (path.read_text(encoding="utf-8-sig", errors="replace") for path in paths)
        return cls("\n".join(texts).replace("\0", ""))

    def launches(self) -> list[KernelLaunch]:
        lines = [line.rstrip() for line in self.text.split("\n")]
        try:
            return [
                translate(launch, tool)
                for tool, parse in (("ncu", ncu.parse), ("nvprof", nvprof.parse))
                for launch in parse(lines)
            ]
        except csv.Error as error:
            raise InputError(f"it is not the CSV of a profiler: {error}") from None

    def complaints(self) -> list[str]:
        """The profiler's errors and warnings, each once."""
        return list(dict.fromkeys(_COMPLAINT.findall(self.text)))

    def refusal(self) -> InputError | None:
        return self._recognise(_REFUSALS)

    def why_empty(self) -> InputError:
        if known := self._recognise(_REFUSALS + _OTHER_OUTPUT):
            return known
        if complaints := self.complaints():
            return InputError(f"it is an error log: {complaints[0]}")
        return InputError(
            "it has no table of nvprof or ncu metrics",
            "Save one with --csv --log-file FILE, or as UTF-8 text.",
        )

    def _recognise(self, kinds: tuple[tuple[str, str, str], ...]) -> InputError | None:
        for pattern, cause, cure in kinds:
            if found := re.search(pattern, self.text):
                return InputError(cause.format(*found.groups()), cure)
        return None


def read_metrics(path: Path) -> tuple[list[KernelLaunch], list[str]]:
    """The launches in a file, and warnings about what is missing from them."""
    try:
        output = Output.load(path)
        launches = [launch for launch in output.launches() if launch.readings]
        if not launches:
            raise output.why_empty()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}", error.tip) from None
    empty = dict.fromkeys(one.native for launch in launches for one in launch.readings if one.value is None)
    missing = [f"the profiler gave no value for {', '.join(empty)}"] if empty else []
    return launches, output.complaints() + missing

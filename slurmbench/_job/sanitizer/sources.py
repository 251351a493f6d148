"""What a variant's sources say about which checks it needs, and how far their reports can be trusted."""

from __future__ import annotations

import re
from pathlib import Path

from slurmbench._build.native import compiler_report
from slurmbench._job.sanitizer.log import FaultReport
from slurmbench._kinds import typed
from slurmbench._kinds.own_kernels import source_files
from slurmbench._kinds.python import PythonVariant
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.sanitizing import PythonLaunches

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# NVIDIA's release notes list false races for each of these, in tools up to those of CUDA 13.
_BARRIERS = re.compile(
    r"mbarrier|cuda/barrier|cuda::barrier|cuda::pipeline|cp\.async\.bulk|wgmma|cutlass|cute/"
)
_ASYNC_COPIES = re.compile(r"cp\.async|memcpy_async|cutlass|cute/")
_LIBRARIES = re.compile(r"cub/|thrust/|cooperative_groups")
_COPYING_LINE = re.compile(r"\basm\b|__asm|(?i:async)")
_FOLLOWS_ASYNC_COPIES = 2023  # the first year's racecheck that does


class KernelSources:
    def __init__(self, built: BuiltCase, launches: PythonLaunches) -> None:
        variant = typed(built.variant)
        is_python = self._is_python = isinstance(variant, PythonVariant)  # its kernels are built as it runs
        files = source_files(variant) if is_python else list(filter(Path.is_file, variant.compiled_files()))
        self._texts = [(file.name, file.read_text(encoding="utf-8", errors="replace")) for file in files]
        self._code = "\n".join(_COMMENT.sub(" ", text) for _, text in self._texts)
        self.kernels = list(launches.kernels if is_python else compiler_report(built.folder))  # mangled names
        self.has_kernels = is_python or bool(self.kernels) or "__global__" in self._code
        if self._is_python:  # CUDA in a string, or in a file beside it. Triton places its own barriers
            self.has_shared_memory = bool(self.kernels) and "__shared__" in self._code
        else:
            self.has_shared_memory = "__shared__" in self._code or ".shared" in self._code

    def lines_in(self, text: str) -> list[str]:
        """The lines of the variant's own files that a report names."""
        return [
            "".join(source.split("\n")[int(number) - 1 : int(number)])
            for name, source in self._texts
            for number in re.findall(rf"(?<![\w.-]){re.escape(name)}:(\d+)", text)
        ]

    def owns(self, report: FaultReport) -> bool:
        """Libraries such as CUB race on purpose, or synchronise in ways that racecheck does not know."""
        if report.kind == "access":
            return True
        if self._is_python:  # its CUDA is compiled without lines, while Triton's reports have them
            return ".py:" not in report.text
        return bool(self.lines_in(report.text))

    def doubts(self, report: FaultReport, tool_year: int) -> bool:
        """Whether the tool is known to make such reports of right code."""
        copies = bool(_ASYNC_COPIES.search(self._code))
        if report.kind != "access":
            if self._is_python and _LIBRARIES.search(self._code):  # with no lines, the race may be theirs
                return True
            return bool(_BARRIERS.search(self._code)) or (copies and tool_year < _FOLLOWS_ASYNC_COPIES)
        # memcheck takes a copy that fills with zeros for a read of its source.
        return copies and all(map(_COPYING_LINE.search, self.lines_in(report.text) or [report.text]))

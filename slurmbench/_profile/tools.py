"""Choosing a profiler for the GPU, the native metrics to ask it for, and its command line."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from slurmbench._host.toolchain import cuda_tools
from slurmbench._model.cause_counters import natives_for_causes
from slurmbench._model.columns import COUNTERS, RESOURCES
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.metric_names import NVPROF_EVENTS, tool_of
from slurmbench._model.settings import Profile
from slurmbench._profile.portable import FORMULAS, WEIGHT
from slurmbench._profile.repeats import CallTrace

# The empty kernel that the replay program launches before each case.
MARK = "slurmbench_mark"
NEWEST_NVPROF_ARCH = 72
QUERY_SECONDS = 60
REPORT = "report.ncu-rep"

# ncu's name for a chip of each compute capability.
_CHIPS = {
    50: "gm107", 52: "gm204", 53: "gm20b", 60: "gp100", 61: "gp104", 62: "gp10b",
    70: "gv100", 72: "gv11b", 75: "tu104", 80: "ga100", 86: "ga102", 87: "ga10b", 89: "ad102",
    90: "gh100", 100: "gb100", 103: "gb110", 110: "gb10b", 120: "gb202", 121: "gb20b",
}  # fmt: skip


@dataclass
class Profiler:
    tool: str  # ncu, nvprof or cupti
    program: Path
    natives: list[str] = field(default_factory=list)  # what the tool is asked for
    counters: list[str] = field(default_factory=list)  # the portable metrics that these give
    notes: list[str] = field(default_factory=list)  # what was wanted and cannot be had
    reports: Path | None = None  # where ncu's reports are kept, if source lines are collected
    repeats: CallTrace | None = None  # of a case whose repeated launches are replayed once

    def command(self, folder: Path, *, whole_program: bool, cold: bool, clock_control: str) -> list[str]:
        """The arguments before the program's. The logs go to `folder`, as *.log."""
        shared = [str(self.program), "--csv", "--profile-from-start", "on" if whole_program else "off"]
        if self.tool == "nvprof":
            events = [name for name in self.natives if name in NVPROF_EVENTS]
            metrics = [name for name in self.natives if name not in events]
            return [
                *shared,
                *("--log-file", str(folder).replace("%", "%%") + "/%p.log"),  # %p is a process's id
                "--print-gpu-trace",  # a row for each launch, in order
                *(["--profile-child-processes"] if whole_program else []),
                *(["--events", ",".join(events)] if events else []),
                *(["--metrics", ",".join(metrics)] if metrics else []),
            ]
        # The defaults of the clock, cache and process options differ between versions.
        return [
            *shared,
            *("--log-file", str(folder / "ncu.log")),
            *("--print-units", "base"),
            *("--clock-control", clock_control),
            *("--cache-control", "all" if cold else "none"),
            *("--target-processes", "all" if whole_program else "application-only"),
            *([] if whole_program else ["--nvtx", *self._launch_filter()]),
            *(_source_options(folder) if self.reports else []),
            *("--metrics", ",".join(self.natives)),
        ]

    def _launch_filter(self) -> list[str]:
        # Under ncu a mark would cost as much as a real launch, so NVTX ranges tell the cases apart.
        if not self.repeats:
            return ["--kernel-name", f"regex:^(?!{MARK})"]
        # The first launch of each kernel with each grid and block. The mangled name tells templates apart.
        return [
            *("--filter-mode", "per-launch-config"),
            *("--kernel-name-base", "mangled"),
            *("--kernel-id", f"::regex:^(?!.*{MARK}):1"),
        ]


def _source_options(folder: Path) -> list[str]:
    return [
        *("--section", "SourceCounters"),
        *("--import-source", "yes"),
        *("--apply-rules", "no"),
        *("--export", str(folder / REPORT).replace("%", "%%")),
        *("--page", "details"),  # with --export, ncu prints a page only when asked
    ]


def choose(profile: Profile, arch: int) -> Profiler:
    """The first installed profiler that supports this GPU. Raises SlurmbenchError, with why, if none does."""
    reasons = []
    for tool in ("ncu", "nvprof") if profile.tool == "auto" else (profile.tool,):
        if tool == "nvprof" and arch > NEWEST_NVPROF_ARCH:
            reasons.append(f"nvprof does not support compute capability {arch / 10}")
            continue
        programs = cuda_tools(tool)  # all of them, since the first may be too new for the GPU
        if not programs:
            reasons.append(f"{tool} is not installed")
        for program in programs:
            try:
                known = _ncu_counters(program, arch) if tool == "ncu" else None
            except SlurmbenchError as error:
                reasons.append(str(error))
            else:
                return _ask_for(Profiler(tool, program), _wanted(profile, tool, known), known)
    if arch < 70:
        needed = "nvprof (CUDA 12 or older)"
    elif arch <= NEWEST_NVPROF_ARCH:
        needed = "nvprof, or ncu 2025.2 or older (CUDA 12 has both)"
    else:
        needed = "an ncu (Nsight Compute) as new as this GPU"
    raise SlurmbenchError(
        "; ".join(reasons), f"Add a module with {needed} to slurm.modules, or ask the administrator for one."
    )


def _wanted(profile: Profile, tool: str, known: set[str] | None) -> list[str]:
    """A list of metrics is taken as it is, unless source lines are wanted: `explain` then needs them all."""
    if profile.metrics and not profile.source:
        return profile.metrics
    further = natives_for_causes(tool, everything=profile.source)
    usable = [name for name in further if known is None or name.partition(".")[0] in known]
    return [*profile.metrics, *COUNTERS, *usable]


def _ncu_counters(program: Path, arch: int) -> set[str] | None:
    """The counters that this ncu has for the GPU, or None for a GPU newer than our table of chips."""
    if arch not in _CHIPS:
        return None
    query = [str(program), "--chips", _CHIPS[arch], "--query-metrics"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=QUERY_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmbenchError(f"{program} does not run: {error}") from None
    counters = {word for line in listing.stdout.splitlines() if "__" in (word := line.partition(" ")[0])}
    if not counters:
        said = (listing.stdout + listing.stderr).strip().partition("\n")[0]
        raise SlurmbenchError(f"{program} does not support compute capability {arch / 10} ({said})")
    return counters


def _ask_for(profiler: Profiler, names: list[str], known: set[str] | None) -> Profiler:
    tool = profiler.tool
    natives: list[str] = []
    for name in dict.fromkeys(names):
        if name in COUNTERS:
            usable = [
                formula.natives
                for formula in FORMULAS[tool][name]
                if known is None or all(native.partition(".")[0] in known for native in formula.natives)
            ]
            if usable:
                natives += usable[0]
                profiler.counters.append(name)
            else:
                profiler.notes.append(f"{tool} has no {name} on this GPU")
        elif tool_of(name) == tool:
            natives.append(name)
        elif name not in RESOURCES and name != "duration":  # the timing pass gives those
            profiler.notes.append(f"{name} is a metric of {tool_of(name)}, not of {tool}")
    if natives:
        weight = FORMULAS[tool]["duration"][0].natives[0] if tool == "ncu" else WEIGHT[tool]
        profiler.natives = list(dict.fromkeys([weight, *natives]))
    return profiler

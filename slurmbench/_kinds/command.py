"""Running a program of its own, with the tensors as files."""

from __future__ import annotations

import math
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import torch

from slurmbench._build.program import fill
from slurmbench._config.variants import PLACEHOLDER
from slurmbench._kinds.base import Failed, Setting, Subject
from slurmbench._kinds.python import load_function
from slurmbench._measure.checks import Wrong
from slurmbench._measure.memory import Spec, as_bytes
from slurmbench._measure.problem import Tensors
from slurmbench._measure.timers import Action, HostTimer, Sample

SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
TAIL = 1000  # characters of the program's output that go into `detail`


class _ProcessTimer(HostTimer):
    def __init__(self, command: Command) -> None:
        self.command = command
        self.name = "printed" if command.setting.variant.time_pattern else "process"

    def once(self, call: Action, before: Action) -> Sample:
        sample = super().once(call, before)
        if self.name == "printed":
            sample.seconds = self.command.printed_seconds()
        return sample


class Command(Subject):
    in_process = False

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.timer = _ProcessTimer(self)
        self.scratch = tempfile.TemporaryDirectory(prefix="slurmbench-")
        words = setting.variant.command or []
        values = setting.problem.values | setting.case.params | {"arch": setting.arch}
        if "threads" in setting.case.params and not setting.device.is_gpu:
            values["threads"] = setting.threads
        names = [name for name in PLACEHOLDER.findall(" ".join(words)) if name not in values]
        self.files = {name: Path(self.scratch.name, name) for name in names}
        self.checkable = any(name.startswith("output") for name in names)
        self.argv = fill(words, values | self.files)
        if (setting.built / self.argv[0]).is_file():
            self.argv[0] = str(setting.built / self.argv[0])
        self.environment = os.environ | {"OMP_NUM_THREADS": str(setting.threads)}
        self.printed = ""
        self.shown = False

    def bind(self, inputs: Tensors) -> None:
        writer = self.setting.variant.writer
        for name, path in self.files.items():
            if name.startswith("input"):
                index = int(name.removeprefix("input"))
                if index >= len(inputs):
                    raise Failed(f"the command names {{{name}}}, but the workload has {len(inputs)} inputs")
                if writer:
                    load_function(writer)(inputs[index], path)
                else:
                    as_bytes(inputs[index]).numpy().tofile(path)

    def reset(self) -> None:
        for name, path in self.files.items():
            if name.startswith("output"):
                path.unlink(missing_ok=True)

    def call(self) -> None:
        try:
            done = subprocess.run(
                self.argv,
                cwd=self.setting.built,
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise Failed(f"cannot run {Path(self.argv[0]).name}: {error.strerror}") from None
        self.printed, code = done.stdout, done.returncode
        if code or not self.shown:
            print(self.printed)
            self.shown = True
        if code:
            how = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise Failed(f"the command ended with {how}\n{self.printed[-TAIL:]}".strip())

    def printed_seconds(self) -> float:
        variant = self.setting.variant
        found = list(re.finditer(str(variant.time_pattern), self.printed, re.MULTILINE))
        if len(found) != 1:
            raise Failed(f"time_pattern matches {len(found)} times, not once, in:\n{self.printed[-TAIL:]}")
        start, end = found[0].span(1)
        # `(\d+)` on "1,234.5" or "2e-3" would take a piece of the number for the whole.
        partial = re.search(r"\d([.,]|[eE][-+]?)?$", self.printed[:start][-3:]) or re.match(
            r"([.,]|[eE][-+]?)?\d", self.printed[end:]
        )
        try:
            figure = math.nan if partial else float(found[0][1])
        except (TypeError, ValueError):
            figure = math.nan
        if not 0 <= figure < math.inf:
            line = self.printed[self.printed.rfind("\n", 0, max(start, 0)) + 1 :].partition("\n")[0]
            raise Failed(
                f"time_pattern took '{found[0][1]}' from '{line}', which is not a whole, plain number"
            )
        return figure * SECONDS[variant.time_unit]

    def outputs(self) -> Tensors:
        return tuple(self._read(index, each) for index, each in enumerate(self.setting.problem.output_specs))

    def _read(self, index: int, wanted: Spec) -> torch.Tensor:
        path, reader = self.files.get(f"output{index}"), self.setting.variant.reader
        if path is None or not path.is_file():
            raise Wrong(f"the command wrote no {{output{index}}}")
        if reader:
            found = torch.as_tensor(load_function(reader)(path))
            return found.reshape(wanted.shape) if found.numel() == math.prod(wanted.shape) else found
        if path.stat().st_size != wanted.nbytes:
            needs = f"{list(wanted.shape)} of {wanted.dtype} takes {wanted.nbytes:,}"
            raise Wrong(f"{{output{index}}} has {path.stat().st_size:,} bytes, and {needs}")
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=wanted.dtype).view(wanted.shape)

"""`command`: a program of its own, with the tensors as files."""

from __future__ import annotations

import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from slurmbench._build.cache import Recipe
from slurmbench._build.runner import Runner
from slurmbench._host import toolchain
from slurmbench._host.cpu import cpu_target
from slurmbench._kinds import sources
from slurmbench._kinds.base import Kind, Operands, Setting, Subject, Target, words
from slurmbench._kinds.python import load_function
from slurmbench._model.errors import Failed, Unsupported, Wrong, suggest
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec
from slurmbench._model.variant import BadKey, Holds, Origin

if TYPE_CHECKING:
    from torch import Tensor

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
TAIL = 1000  # characters of the program's output that go into `detail`


def fill(argv: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Each value stays inside its argument: no shell is involved."""

    def spelt(name: str) -> str:
        value = values[name]
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return [PLACEHOLDER.sub(lambda found: spelt(found[1]), word) for word in argv]


class CommandVariant(Kind):
    KEYS: ClassVar[tuple[str, ...]] = ("command",)
    BUILD_SECONDS: ClassVar[float] = 3
    OWN_PROCESS: ClassVar[bool] = True
    PATHS: ClassVar[dict[str, Holds]] = Kind.PATHS | {
        "folder": Holds.FOLDER,
        "writer": Holds.FUNCTION,
        "reader": Holds.FUNCTION,
    }

    command: str | list[str] | None = None
    """A program and its arguments; {axis}, {param}, {input0} and {output0} are filled in."""
    build: str | list[str] | None = None
    """The command's build step, such as make."""
    folder: str | None = None
    """The folder in which the command is built and run; by default the config's."""
    time_pattern: str | None = None
    """A regular expression whose group is the time that the command prints."""
    time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    writer: str | None = None
    """FILE:FUNCTION, writer(tensor, path), for a command's input files."""
    reader: str | None = None
    """FILE:FUNCTION, reader(path) -> array, for a command's output files."""

    def checked(self, origin: Origin) -> CommandVariant:
        changes: dict[str, Any] = {"folder": self.folder or str(origin.home.resolve())}
        valid = [*origin.workload.axes, *self.params, "arch"]
        for key in ("command", "build"):
            given = getattr(self, key)
            changes[key] = words(key, given) if isinstance(given, str) else given
            for name in PLACEHOLDER.findall(" ".join(changes[key] or ())):
                if name not in valid and not (key == "command" and re.fullmatch(r"(in|out)put\d+", name)):
                    raise BadKey(
                        key, f"nothing fills {{{name}}}", suggest(name, [*valid, "input0", "output0"])
                    )
        try:
            groups = re.compile(self.time_pattern or "()").groups
        except re.error as error:
            raise BadKey("time_pattern", str(error)) from None
        if groups != 1:
            raise BadKey(
                "time_pattern", "needs exactly one group, around the number", r"For example: 'took (\S+) ms'"
            )
        if not self.device and any(Path(changes["folder"]).glob("*.cu")):
            changes["device"] = "cuda"
        return self.model_copy(update=changes)

    def compiled_files(self) -> list[Path]:
        return super().compiled_files() + sources.folder_files(Path(str(self.folder)))

    def build_values(self, target: Target) -> list[str]:
        return fill(self.build or [], target.case.problem | target.case.params | {"arch": target.arch})

    def _root(self) -> Path:
        """The folder that holds the command's own and all its further files."""
        return Path(os.path.commonpath([str(self.folder), *self.files]))

    def recipe(self, target: Target) -> Recipe:
        """The build step runs on a copy of the folder."""
        argv, files, root, nvcc = (
            self.build_values(target),
            self.compiled_files(),
            self._root(),
            toolchain.find_nvcc(),
        )

        def build(folder: Path, runner: Runner) -> None:
            self.workdir(folder).mkdir(parents=True, exist_ok=True)
            for file in files:
                copy = folder / "copy" / file.relative_to(root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
            # -B: a binary left in the user's folder was built with other params, or for another GPU.
            variables = {"MAKEFLAGS": "-B"}
            if nvcc:
                variables["PATH"] = f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}"
            if argv:
                runner.run(argv, self.workdir(folder), variables)

        tools = [toolchain.identity(nvcc), toolchain.identity(toolchain.find_cxx()), cpu_target()]
        places = [str(path.relative_to(root)) for path in (Path(str(self.folder)), *files)]
        return Recipe("command", files, [places, argv, target.arch, tools], build)

    def workdir(self, built: Path) -> Path:
        return built / "copy" / Path(str(self.folder)).relative_to(self._root())

    def load(self, setting: Setting) -> Subject:
        return Program(setting, self)


class Program(Subject):
    in_process = False

    def __init__(self, setting: Setting, variant: CommandVariant) -> None:
        super().__init__(setting)
        if setting.task.direction is not Direction.FORWARD:
            raise Unsupported("a command has no backward pass")
        self.variant, self.workdir = variant, variant.workdir(setting.built)
        self.scratch = tempfile.TemporaryDirectory(prefix="slurmbench-")
        argv = variant.command or []
        values = setting.case.problem | setting.params | {"arch": setting.arch}
        names = [name for name in PLACEHOLDER.findall(" ".join(argv)) if name not in values]
        self.files = {name: Path(self.scratch.name, name) for name in names}
        updated = [f"input{index}" for index in setting.task.updates]
        self.checkable = any(name.startswith("output") or name in updated for name in names)
        self.argv = fill(argv, values | self.files)
        if (self.workdir / self.argv[0]).is_file():
            self.argv[0] = str(self.workdir / self.argv[0])
        self.environment = os.environ | {"OMP_NUM_THREADS": str(setting.threads)}
        self.printed = ""
        self.shown = False

    def bind(self, operands: Operands) -> None:
        super().bind(operands)
        for index in (int(name.removeprefix("input")) for name in self.files if name.startswith("input")):
            if index >= len(operands.inputs):
                count = len(operands.inputs)
                raise Failed(f"the command names {{input{index}}}, but the workload has {count} inputs")
            self._write(index)

    def _write(self, index: int) -> None:
        import torch

        tensor, path = self.operands.inputs[index].contiguous(), self.files.get(f"input{index}")
        if path and self.variant.writer:
            load_function(self.variant.writer)(tensor, path)
        elif path:
            tensor.reshape(-1).view(torch.uint8).numpy().tofile(path)

    def reset(self) -> None:
        for name, path in self.files.items():
            if name.startswith("output"):
                path.unlink(missing_ok=True)
        for index in self.setting.task.updates:
            self._write(index)

    def forward(self) -> None:
        try:
            done = subprocess.run(
                self.argv,
                cwd=self.workdir,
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

    def printed_seconds(self) -> float | None:
        variant = self.variant
        if not variant.time_pattern:
            return None
        found = list(re.finditer(variant.time_pattern, self.printed, re.MULTILINE))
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

    def outputs(self) -> Sequence[Tensor]:
        return [self._read(f"output{i}", spec) for i, spec in enumerate(self.setting.task.output_specs)]

    def updated(self, index: int) -> Tensor:
        return self._read(f"input{index}", self.setting.task.input_specs[index])

    def _read(self, name: str, wanted: Spec) -> Tensor:
        import torch

        path, dtype, count = self.files.get(name), getattr(torch, wanted.dtype), math.prod(wanted.shape)
        if path is None or not path.is_file():
            raise Wrong(f"the command wrote no {{{name}}}")
        if self.variant.reader:
            found = torch.as_tensor(load_function(self.variant.reader)(path))
            return found.reshape(wanted.shape) if found.numel() == count else found
        if path.stat().st_size != count * dtype.itemsize:
            needs = f"{list(wanted.shape)} of {dtype} takes {count * dtype.itemsize:,}"
            raise Wrong(f"{{{name}}} has {path.stat().st_size:,} bytes, and {needs}")
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype).view(wanted.shape)

"""The GPU's own record of when each kernel and copy started and ended, through torch's libcupti."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64
from pathlib import Path

from slurmbench._build.cache import Recipe, cached
from slurmbench._build.runner import require
from slurmbench._host import toolchain
from slurmbench._model.errors import BuildError
from slurmbench._model.samples import Activity

KERNEL, MEMORY = 10, 49
_COPIES = {1: "memcpy", 2: "memset", 22: "memcpy between GPUs"}
_FORCED_FLUSH = 1
_NAME_BYTES = 1024


class CuptiUnusable(Exception):
    """CUPTI cannot be used in this process."""


class _Activity(ctypes.Structure):
    _fields_ = (
        *(("start", c_uint64), ("end", c_uint64), ("allocated", c_int64), ("blocks", c_int64)),
        ("name", c_char_p),
        *(
            (name, c_int32)
            for name in ("kind", "registers", "threads", "shared_bytes", "local_bytes", "stream")
        ),
    )


def build_receiver() -> Path:
    source = Path(__file__).with_name("cupti_buffers.cpp")
    require(toolchain.cxx_findings())
    cxx = toolchain.find_cxx()
    argv = [str(cxx), "-O1", "-std=c++17", "-shared", "-fPIC", str(source), "-o", "receiver.so"]
    recipe = Recipe("cupti", [source], toolchain.identity(cxx), lambda into, runner: runner.run(argv, into))
    return cached(recipe).folder / "receiver.so"


def loaded_cupti() -> ctypes.CDLL:
    loaded = re.search(r"/.*/libcupti[^/\s]*", Path("/proc/self/maps").read_text())
    if not loaded:
        raise CuptiUnusable("this torch does not load libcupti")
    return ctypes.CDLL(loaded[0])


class Tracer:
    def __init__(self) -> None:
        try:
            self.cupti, self.receiver = loaded_cupti(), ctypes.CDLL(str(build_receiver()))
        except (BuildError, OSError) as error:
            raise CuptiUnusable(str(error)) from None
        self.receiver.take.restype = c_size_t
        self.receiver.set_reader(self.cupti.cuptiActivityGetNextRecord)

    def _call(self, name: str, *arguments: object) -> None:
        code = getattr(self.cupti, name)(*arguments)
        if code:
            message = c_char_p()
            self.cupti.cuptiGetResultString(code, byref(message))
            raise CuptiUnusable(f"{name}: {(message.value or b'unknown').decode()}")

    @contextlib.contextmanager
    def tracing(self, allocations: bool = False) -> Iterator[list[Activity]]:
        """On leaving, with the GPU idle, the list holds what ran, in the order of starting."""
        kinds = [KERNEL, *_COPIES, *([MEMORY] if allocations else [])]
        found: list[Activity] = []
        # Each time, since torch.profiler registers its own whenever it runs.
        callbacks = self.receiver.buffer_requested, self.receiver.buffer_completed
        self._call("cuptiActivityRegisterCallbacks", *callbacks)
        for kind in kinds:
            self._call("cuptiActivityEnable", kind)
        try:
            yield found
        finally:
            self.cupti.cuptiActivityFlushAll(_FORCED_FLUSH)
            for kind in kinds:
                self.cupti.cuptiActivityDisable(kind)
            records = POINTER(_Activity)()
            count = self.receiver.take(byref(records))
            found += sorted(map(_copied, records[:count] if count else ()), key=lambda each: each.start)

    def readable(self, name: str) -> str:
        text = ctypes.create_string_buffer(_NAME_BYTES)
        self.receiver.demangle(name.encode(), text, c_size_t(_NAME_BYTES))
        return text.value.decode()


def _copied(raw: _Activity) -> Activity:
    name = raw.name.decode() if raw.name else _COPIES.get(raw.kind, "")
    figures = raw.start, raw.end, raw.allocated, raw.registers, raw.threads, raw.shared_bytes, raw.local_bytes
    return Activity(raw.kind, name, *figures, raw.blocks, raw.stream)

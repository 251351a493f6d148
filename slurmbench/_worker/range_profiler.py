"""Counters for each kernel of a call, from the range profiler in torch's libcupti (CUDA 12.6 or later).

The GPU can count only a few things at once, so the counters take several passes. ncu sets the GPU up again
for each pass of each launch. Here a pass runs the whole call, which shares that cost among its launches.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_void_p
from typing import Any

MOST_PASSES = 64
_RANGE_PROFILER, _RANGE_FOR_EACH_KERNEL, _REPLAY_BY_CALLER = 0, 1, 3
_METRIC_KINDS = (0, 1, 2)  # counters, ratios and throughputs


class RangeProfilerError(Exception):
    """CUPTI refused a call."""


@functools.cache
def _parameters(fields: tuple[tuple[str, Any], ...]) -> type[ctypes.Structure]:
    return type(
        "Parameters", (ctypes.Structure,), {"_fields_": (("size", c_size_t), ("own", c_void_p), *fields)}
    )


def _address(buffer: Any) -> c_void_p:
    return ctypes.cast(buffer, c_void_p)


class RangeProfiler:
    def __init__(
        self, cupti: ctypes.CDLL, context: c_void_p, device: int, wanted: Sequence[Sequence[str]]
    ) -> None:
        """Of each list in `wanted`, it counts the first metric that the GPU has."""
        if not hasattr(cupti, "cuptiRangeProfilerEnable"):
            raise RangeProfilerError("torch's CUPTI is older than CUDA 12.6")
        self._cupti = cupti
        self._call("ProfilerInitialize")
        chip = self._call("DeviceGetChipName", device=c_size_t(device), name=c_char_p()).name
        self._host = c_void_p(
            self._call(
                "ProfilerHostInitialize",
                kind=c_int(_RANGE_PROFILER),
                chip=c_char_p(chip),
                availability=c_void_p(),
                host=c_void_p(),
            ).host
        )
        known = self._known()
        usable = ([name for name in names if name.partition(".")[0] in known] for names in wanted)
        self.metrics = [names[0] for names in usable if names]
        self._names = (c_char_p * len(self.metrics))(*map(str.encode, self.metrics))
        self._call(
            "ProfilerHostConfigAddMetrics",
            host=self._host,
            names=_address(self._names),
            count=c_size_t(len(self._names)),
        )
        size = self._call("ProfilerHostGetConfigImageSize", host=self._host, length=c_size_t()).length
        self._config = ctypes.create_string_buffer(size)
        self._call(
            "ProfilerHostGetConfigImage", host=self._host, length=c_size_t(size), image=_address(self._config)
        )
        # Once for all cases, since the first pass after this takes 0.2 s longer.
        enabled = self._call("RangeProfilerEnable", context=context, profiler=c_void_p())
        self._profiler = c_void_p(enabled.profiler)

    def close(self) -> None:
        self._call("RangeProfilerDisable", profiler=self._profiler)

    def _call(self, function: str, **fields: Any) -> Any:
        """Each of CUPTI's functions takes one structure. This fills it in order, and returns it."""
        layout: Any = tuple((name, type(value)) for name, value in fields.items())
        kind = _parameters(layout)
        last = getattr(kind, next(reversed(fields), "own"))
        parameters = kind(last.offset + last.size, None, *fields.values())
        if code := getattr(self._cupti, f"cupti{function}")(byref(parameters)):
            message = c_char_p()
            self._cupti.cuptiGetResultString(code, byref(message))
            raise RangeProfilerError(f"cupti{function} gave {(message.value or b'an error').decode()}")
        return parameters

    def _known(self) -> set[str]:
        """The GPU's metrics, without their suffixes."""
        known: set[str] = set()
        for kind in _METRIC_KINDS:
            listed = self._call(
                "ProfilerHostGetBaseMetrics",
                host=self._host,
                kind=c_int(kind),
                names=POINTER(c_char_p)(),
                count=c_size_t(),
            )
            known.update(name.decode() for name in listed.names[: listed.count])
        return known

    def count(
        self, before: Callable[[], None], call: Callable[[], None], launches: int
    ) -> list[dict[str, float]]:
        """The metrics of each launch. Both functions run in each pass, and must wait for the GPU."""
        profiler = self._profiler
        data = self._prepare(launches + 1)  # room for one more shows a call that makes too many
        for _ in range(MOST_PASSES):
            before()
            self._call("RangeProfilerStart", profiler=profiler)
            call()
            progress = {"next_pass": c_size_t(), "level": c_size_t(), "is_last": c_uint8()}
            if self._call("RangeProfilerStop", profiler=profiler, **progress).is_last:
                break
        else:
            raise RangeProfilerError("its passes do not end")
        dropped = self._call("RangeProfilerDecodeData", profiler=profiler, dropped=c_size_t()).dropped
        image = {"data": _address(data), "length": c_size_t(len(data))}
        counted = dropped + self._call("RangeProfilerGetCounterDataInfo", **image, ranges=c_size_t()).ranges
        if counted != launches:
            raise RangeProfilerError(f"it saw {counted} launches, and the timing saw {launches}")
        return [self._values(image, launch) for launch in range(launches)]

    def _prepare(self, ranges: int) -> ctypes.Array[ctypes.c_char]:
        """Returns the buffer that the passes fill."""
        profiler = self._profiler
        size = self._call(
            "RangeProfilerGetCounterDataSize",
            profiler=profiler,
            names=_address(self._names),
            count=c_size_t(len(self.metrics)),
            ranges=c_size_t(ranges),
            nodes=c_uint32(ranges),
            length=c_size_t(),
        ).length
        data = ctypes.create_string_buffer(size)
        image = {"length": c_size_t(size), "data": _address(data)}
        self._call("RangeProfilerCounterDataImageInitialize", profiler=profiler, **image)
        self._call(
            "RangeProfilerSetConfig",
            profiler=profiler,
            config_length=c_size_t(len(self._config)),
            config=_address(self._config),
            **image,
            range=c_int(_RANGE_FOR_EACH_KERNEL),
            replay=c_int(_REPLAY_BY_CALLER),
            ranges=c_size_t(ranges),
            levels=c_uint16(1),
            lowest_level=c_uint16(1),
            first_pass=c_size_t(0),
            level=c_uint16(1),
        )
        return data

    def _values(self, image: dict[str, Any], launch: int) -> dict[str, float]:
        values = (c_double * len(self.metrics))()
        self._call(
            "ProfilerHostEvaluateToGpuValues",
            host=self._host,
            **image,
            range=c_size_t(launch),
            names=_address(self._names),
            count=c_size_t(len(values)),
            values=_address(values),
        )
        return dict(zip(self.metrics, values, strict=True))

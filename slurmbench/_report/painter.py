"""Draws the figure files in other processes, since that takes longer than the rest of a report.

They are not multiprocessing's, which would run a user's unguarded script again or fork a notebook's threads.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from slurmbench._model.errors import SlurmbenchError
from slurmbench._report.chart import Chart

Painted = list[dict[str, bytes]]  # each chart's files, by format
# With more panels than this, a second process is worth its start. It begins once the page is
# written and a core is free, so it gets the smaller share.
MANY_PANELS, FIRST_SHARE = 60, 0.6


class Painter:
    """Draws the figures. Create it early, so that it loads matplotlib while the charts are being made."""

    def __init__(self, formats: Sequence[str]) -> None:
        self._formats, self._cleanup = formats, contextlib.ExitStack()
        self._first = self._cleanup.enter_context(_Process(formats))

    def __enter__(self) -> Painter:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, charts: Sequence[Chart]) -> None:
        sizes = [
            sum(len(band.panels) for band in chart.bands[: 1 if chart.choices else None]) for chart in charts
        ]
        share = FIRST_SHARE * sum(sizes) if sum(sizes) > MANY_PANELS else sum(sizes)
        count = sum(sum(sizes[:index]) <= share for index in range(len(charts)))
        self._first.start(charts[:count])
        self._rest = charts[count:]

    def finish(self) -> Painted:
        if not self._rest:
            return self._first.finish()
        second = self._cleanup.enter_context(_Process(self._formats))
        second.start(self._rest)
        return self._first.finish() + second.finish()


class _Process:
    def __init__(self, formats: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
        # These are where matplotlib would look for the user's style, were it in the user's folder.
        if style := "matplotlibrc" if Path("matplotlibrc").is_file() else os.environ.get("MATPLOTLIBRC"):
            environment["MATPLOTLIBRC"] = str(Path(style).resolve())
        environment.pop("MPLBACKEND", None)  # a notebook's may not load here
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *formats],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # It imports what this process does, and nothing that merely lies in the working directory.
            cwd=os.sep,
            env=environment,
        )
        self._waiter = ThreadPoolExecutor(1)
        self._answer: Future[tuple[bytes, bytes]]

    def __enter__(self) -> _Process:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._waiter.shutdown()
        with contextlib.suppress(OSError), self._process, self._errors:
            pass  # closes the pipes, and waits for the process

    def start(self, charts: Sequence[Chart]) -> None:
        self._answer = self._waiter.submit(self._process.communicate, pickle.dumps(charts))

    def finish(self) -> Painted:
        answer, _ = self._answer.result()
        if status := self._process.returncode:
            self._errors.seek(0)
            reason = self._errors.read().decode(errors="replace").strip() or f"exit status {status}"
            raise SlurmbenchError(f"the figures could not be drawn: {reason}")
        painted: Painted = pickle.loads(answer)
        return painted


def _serve(formats: Sequence[str]) -> None:
    gc.set_threshold(200_000)  # figures are many objects, and collecting often would take a tenth of the time
    from slurmbench._report import figures

    pickle.dump([figures.files(chart, formats) for chart in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)


if __name__ == "__main__":
    _serve(sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # the report waits for this, and there is nothing to clean up

"""Paints the figure files in a second process, which takes about as long as the rest of a report.

It is not multiprocessing's, which would run a user's unguarded script again or fork a notebook's threads.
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
from concurrent.futures import ThreadPoolExecutor

from slurmbench._model.errors import SlurmbenchError
from slurmbench._report.chart import Chart

Painted = list[dict[str, bytes]]  # each chart's files, by format


class Painter:
    """Make it early: the process loads matplotlib while the charts are being made."""

    def __init__(self, formats: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *formats],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # It imports what this process does, and nothing that merely lies in the working directory.
            cwd=os.sep,
            env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._waiter = ThreadPoolExecutor(1)

    def __enter__(self) -> Painter:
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
    gc.disable()  # the process is brief, and collecting would take a tenth of it
    from slurmbench._report import figures

    with ThreadPoolExecutor(1) as pool:
        pending = [figures.files(chart, formats, pool) for chart in pickle.load(sys.stdin.buffer)]
    pickle.dump([{kind: file.result() for kind, file in each.items()} for each in pending], sys.stdout.buffer)


if __name__ == "__main__":
    _serve(sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # the report waits for this, and there is nothing to clean up

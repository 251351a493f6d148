"""Feeds cases to a long-lived child, and replaces the child after a crash, hang or CUDA error.

Nothing here imports torch or touches CUDA.
"""

from __future__ import annotations

import collections
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO

from slurmbench._host.cpu import granted_cores
from slurmbench._host.process import spawn
from slurmbench._job.sanitizer import locate_fault
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.plan import Case
from slurmbench._model.protocol import BEAT_SECONDS, OUTPUT_MARK, Channel, Record, failure
from slurmbench._store.run import Run

TAIL_LINES = 5
LINE_LIMIT = 2**16
# When SLURM kills the whole job the child may die first. This pause lets the supervisor die too,
# before it blames a case.
KILL_GRACE_SECONDS = 1


class _Ended(Exception):
    """The child died or hung; the arguments are a status and a detail."""


class _Child:
    def __init__(self, run: Run, stack: contextlib.ExitStack) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours.detach())
        stack.callback(self.channel.connection.close)
        self.step: Record = {"case_id": None, "doing": "starting", "limit": None}
        self.tail: collections.deque[tuple[str, str]] = collections.deque(maxlen=TAIL_LINES)
        argv = [
            sys.executable,
            "-B",
            "-u",
            "-m",
            "slurmbench._measure.child",
            str(run.folder),
            str(theirs.fileno()),
        ]
        with theirs:
            self.process = stack.enter_context(
                spawn(
                    argv,
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=os.environ | {"OMP_NUM_THREADS": str(granted_cores())},
                )
            )
        self.relay = threading.Thread(target=self._relay, args=[self.process.stdout], daemon=True)
        self.relay.start()

    def _relay(self, output: IO[bytes]) -> None:
        owner = ""
        with output:
            while line := output.readline(LINE_LIMIT):
                before, mark, after = line.partition(OUTPUT_MARK)
                if text := before.decode(errors="replace").rstrip():
                    self.tail.append((owner, text))
                    # With the disk full the child must still be drained, or it would seem to hang.
                    with contextlib.suppress(OSError, ValueError):
                        print(f"[{owner}] {text}" if owner else text, flush=True)
                if mark:
                    owner = after.decode(errors="replace").strip()

    def receive(self) -> Record:
        """The next message that is not a step."""
        waited = 0.0
        while True:
            limit = self.step["limit"]
            # Counted in polls, so that time spent suspended is not held against the case.
            if not self.channel.connection.poll(BEAT_SECONDS):
                waited += BEAT_SECONDS
                if self.process.poll() is not None:
                    raise self._death()
                if limit is not None and waited > limit + BEAT_SECONDS:
                    raise _Ended(
                        "timeout", f"{self.step['doing']} took over {limit:g} s (see measure.timeout)"
                    )
                continue
            try:
                message = self.channel.receive()
            except (EOFError, OSError):
                raise self._death() from None
            if message["type"] != "step":
                return message
            self.step, waited = message, 0.0

    def _death(self) -> _Ended:
        code = self.process.wait()
        self.relay.join(KILL_GRACE_SECONDS)
        if code == -signal.SIGKILL:
            time.sleep(KILL_GRACE_SECONDS)
            return _Ended("out_of_memory", f"killed during {self.step['doing']}, most likely for memory")
        how = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit with status {code}"
        last = [text for owner, text in self.tail if owner == (self.step["case_id"] or "")]
        return _Ended("crashed", "\n".join([f"{how} during {self.step['doing']}", *last]))


class Supervisor:
    def __init__(self, run: Run, gpu_required: bool = False) -> None:
        self.run, self.gpu_required = run, gpu_required
        self._stack = contextlib.ExitStack()
        self._child: _Child | None = None
        self._machine: Record = {}
        self._ceilings: list[str] = []
        self._faults: dict[str, str] = {}

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _stop(self) -> None:
        child, self._child = self._child, None
        self._stack.close()
        if child:
            child.relay.join(KILL_GRACE_SECONDS)

    def start(self) -> Record:
        """The machine record. Raises SlurmbenchError if nothing can be measured here."""
        self._running()
        return self._machine

    def _running(self) -> _Child:
        if self._child is None:
            self._child = child = _Child(self.run, self._stack)
            try:
                machine = child.receive()
            except _Ended as ended:
                raise SlurmbenchError(f"the worker could not start: {ended.args[1]}") from None
            # A GPU that falls off the bus mid-job must not turn the remaining cases into CPU cases.
            if (self.gpu_required or self._machine.get("gpu")) and not machine["gpu"]:
                raise SlurmbenchError(
                    f"this job needs a GPU and {machine['host']} offers none that it can use",
                    "; ".join(machine["warnings"])
                    or "Check slurm.gres, and that nvidia-smi works on that node.",
                )
            self._machine = machine
        return self._child

    def measure(self, cases: Sequence[Case]) -> Iterator[Record]:
        """One result for each of a point's cases, and the ceilings of a device first used."""
        waiting = {case.case_id: case for case in cases}
        while waiting:
            child = self._running()
            request = {"cases": [vars(case) for case in waiting.values()], "ceilings": self._ceilings}
            with contextlib.suppress(OSError):  # if the child is dead, receive() says why
                child.channel.send(request)
            try:
                while (record := child.receive())["type"] != "done":
                    if record["type"] == "ceilings":
                        self._ceilings.append(record["device"])
                        yield record
                        continue
                    case = waiting.pop(record["case_id"])
                    if record.pop("poisoned", False):
                        self._stop()
                        yield self._with_fault(case, record) if record.pop("memory_fault") else record
                        break
                    yield record
            except _Ended as ended:
                self._stop()
                if waiting:
                    blamed = (
                        child.step["case_id"] if child.step["case_id"] in waiting else next(iter(waiting))
                    )
                    yield failure(waiting.pop(blamed).case_id, *ended.args)

    def _with_fault(self, case: Case, record: Record) -> Record:
        """The sanitizer is slow, so it runs for the first fault of each variant and params."""
        kernel = json.dumps([case.variant, case.params])
        if kernel in self._faults:
            found = self._faults[kernel]
        else:
            found = locate_fault(self.run, case)
            self._faults[kernel] = found and f"In case {case.case_id} of this variant, {found}"
        return record | {"detail": f"{record['detail']}\n{found}".strip()}

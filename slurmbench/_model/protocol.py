"""What the child and its supervisor say to each other: JSON messages over a socket."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

Record = dict[str, Any]

# Begins a line of the child's output that says whose output follows.
OUTPUT_MARK = b"\x1eslurmbench case "
# The child announces its calls at most this often, and the supervisor allows that much more time.
BEAT_SECONDS = 0.25
SETUP_TIMEOUTS = 10  # imports and `prepare` may compile, so they get this many times the timeout


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.connection = Connection(descriptor)

    def send(self, message: Record) -> None:
        self.connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Record:
        message: Record = json.loads(self.connection.recv_bytes())
        return message


class Announcer:
    """Tells the supervisor which case to blame if the child dies, and how long to wait for it."""

    def __init__(self, channel: Channel | None) -> None:
        self.channel = channel
        self.step: Record = {}
        self.sent = 0.0

    def __call__(self, case_id: str | None, doing: str, limit: float | None = None) -> None:
        step = {"type": "step", "case_id": case_id, "doing": doing, "limit": limit}
        if self.channel is None or (step == self.step and time.monotonic() < self.sent + BEAT_SECONDS):
            return
        if case_id != self.step.get("case_id"):
            sys.stdout.flush()
            sys.stderr.flush()
            ctypes.CDLL(None).fflush(None)
            os.write(1, OUTPUT_MARK + (case_id or "").encode() + b"\n")
        self.channel.send(step)
        self.step, self.sent = step, time.monotonic()


def failure(case_id: str, status: str, detail: str) -> Record:
    # A message may hold half of a surrogate pair, which no results file can store.
    return {
        "type": "result",
        "case_id": case_id,
        "status": status,
        "detail": detail.encode(errors="replace").decode(),
    }

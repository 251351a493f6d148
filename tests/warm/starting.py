"""Starts server.py for a whole test run."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
SERVED = ("TEST_WARM_COMMANDS", "TEST_WARM_WORKERS")


@contextlib.contextmanager
def warm_imports():
    """Yields the variables with which commands and workers skip their imports."""
    with tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp") as folder:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"{folder}/socket")
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, "-u", HERE / "server.py", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        try:
            path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
            yield {"PYTHONPATH": path, **dict.fromkeys(SERVED, f"{folder}/socket")}
        finally:
            server.kill()
            server.wait()

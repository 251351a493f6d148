"""A kernel that misbehaves to order: the file orders/ROLE-SEQ_LEN says how."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["TEST_FOLDER"])
_seen = set()


def forward(x, role):
    name = f"{role}-{len(x)}"
    if name not in _seen:
        _seen.add(name)
        _first_call(name)
    return x + x


def _first_call(name):
    print(f"hello from {name}", flush=True)
    order = FOLDER / "orders" / name
    what = order.read_text() if order.exists() else ""
    if what in ("hold", "kill"):
        subprocess.Popen(["sleep", "600"], start_new_session=True)  # for "no process outlives its job"
    with (FOLDER / "calls").open("a") as calls:
        print(name, file=calls)
    if what == "hold":
        while order.exists():
            time.sleep(0.05)
    elif what == "raise":
        _seen.discard(name)
        raise RuntimeError("told to fail")
    elif what == "eat":
        _memory = b"x" * 2**30
        time.sleep(60)
    elif what == "kill":
        launch = max(FOLDER.glob("jobs/*/journals/launch-*"))
        os.kill(json.loads(launch.read_text().splitlines()[-1])["pid"], signal.SIGKILL)
        time.sleep(60)
    elif what == "tell":
        cores = os.environ.get("SLURM_CPUS_PER_TASK")
        gpus, mark = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("TEST_MARK")
        print(f"python={sys.prefix} cores={cores} gpus={gpus!r} mark={mark}", flush=True)

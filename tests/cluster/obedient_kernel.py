"""Attention that misbehaves to order: the file orders/ROLE-SEQ_LEN says how."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

FOLDER = Path(os.environ["TEST_FOLDER"])
_seen = set()


def forward(q, k, v, role):
    name = f"{role}-{q.shape[-2]}"
    if name not in _seen:
        _seen.add(name)
        _first_call(name)
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v


def _first_call(name):
    print(f"hello from {name}", flush=True)
    order = FOLDER / "orders" / name
    what = order.read_text() if order.exists() else ""
    if what == "hold":
        subprocess.Popen(["sleep", "600"])  # for "no process outlives its job"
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
        job = next(p for p in psutil.Process().parents() if "slurmbench._cluster.local" in p.cmdline())
        job.send_signal(signal.SIGKILL)
        time.sleep(60)
    elif what == "tell":
        cores = os.environ.get("SLURM_CPUS_PER_TASK")
        gpus, mark = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("TEST_MARK")
        print(f"python={sys.prefix} cores={cores} gpus={gpus!r} mark={mark}", flush=True)

"""A job on this machine: one background process that takes the shards in turn."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from slurmbench._job.job import run_job
from slurmbench._store.launches import Job, Launch, log_file
from slurmbench._store.run import Run

MODULE = "slurmbench._launch.local"
MODULES = (MODULE, "slurmbench._cluster.local")  # the first release's job may outlast an upgrade
STOP_WAIT_S = 10


def start(run: Run, launch: Launch, shards: list[int]) -> Job:
    job_id = f"local-{launch.number}"
    arguments = [str(run.folder.absolute()), job_id, str(launch.number), *map(str, shards)]
    with log_file(run.logs, job_id).open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", MODULE, *arguments],
            cwd=run.logs,  # Python imports from here, and the user's folder may hold a random.py
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # it outlives Ctrl-C and the terminal
        )
    process.returncode = 0  # nobody waits for it, and Popen need not warn of that
    return Job(job_id, shards, launch, process.pid)


def find(run: Run, job: Job) -> psutil.Process | None:
    """The job's process. Pids are reused, so its command line must match too."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(job.pid)
        words = process.cmdline()
        if (
            len(words) > 5
            and words[3] in MODULES
            and Path(words[4]).name == run.name
            and words[5] == job.job_id
        ):
            return process
    return None


def stop(run: Run, job: Job) -> None:
    if process := find(run, job):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
            deadline = time.monotonic() + STOP_WAIT_S
            while find(run, job):  # not wait(): a container's init may never reap it
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.05)


@contextlib.contextmanager
def this_machine_alone() -> Iterator[None]:
    """Two runs would time each other. The kernel frees the lock however its holder ends."""
    with (Path(tempfile.gettempdir()) / f"slurmbench-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _main(folder: str, job_id: str, launch: str, *shards: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with this_machine_alone():
        run_job(Run(Path(folder)), int(launch), [int(shard) for shard in shards], job_id)


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""A private SLURM, and a user's folder from which to drive slurmbench."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
import yaml

HERE = Path(__file__).parent
SANDBOX = HERE.parent / "tools" / "slurm-sandbox"
SLURMBENCH = [sys.executable, "-m", "slurmbench"]
PATIENCE_S = 180


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            pytest.skip(f"{program} is not installed")


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while True:
        asked = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):  # it ended while the condition looked at it
            if value := condition():
                return value
        assert time.monotonic() < deadline, "it never happened"
        # A condition that runs a command would otherwise keep a core from the job that it waits for.
        time.sleep(min(2, max(0.2, 3 * (time.monotonic() - asked))))


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queued(self):
        return self("squeue", "-h", "-r", "-o", "%i").split()

    def empty(self):
        """For the next test. A job that is cancelled just as it ends can hang, so those get a moment."""
        self("scancel", "--state=PENDING", f"--user={os.getuid()}")
        deadline = time.monotonic() + 10
        until(lambda: not self.queued() or time.monotonic() > deadline)
        self("scancel", f"--user={os.getuid()}")

    def kill(self, daemon):
        os.kill(int((self.folder / "run" / f"{daemon}.pid").read_text()), signal.SIGKILL)


@contextlib.contextmanager
def sandbox(*conf, accounting=False):
    need("slurmctld", "slurmd", "sbatch", "munged", *(["slurmdbd", "mariadbd"] if accounting else []))
    # Not under pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        env = os.environ | {"SANDBOX_CONF": "\n".join(conf)}
        up = [SANDBOX, "up", folder, *(["--accounting"] if accounting else [])]
        subprocess.run(up, env=env, check=True, stdout=subprocess.DEVNULL)
        try:
            yield Cluster(Path(folder))
        finally:
            subprocess.run([SANDBOX, "down", folder], check=True)


class User:
    """The sweep has the variants a and b at each seq_len; a case is named like a-8."""

    def __init__(self, folder, cluster):
        self.folder, self.cluster = folder, cluster
        (folder / "orders").mkdir(parents=True)
        (folder / "calls").touch()
        for name in ("obedient_kernel.py", "tiny_workload.py"):
            shutil.copy(HERE / name, folder)
        own = {"TEST_FOLDER": str(folder), "TMPDIR": str(folder), "SLURMBENCH_CACHE": str(folder / "cache")}
        self.env = os.environ | own | (cluster.env if cluster else {})

    @contextlib.contextmanager
    def cold(self, kind):
        """The "commands" or "workers" started inside are no forks: for signals, memory and mounts."""
        warm = self.env
        self.env = {name: value for name, value in warm.items() if name != f"TEST_WARM_{kind.upper()}"}
        yield
        self.env = warm

    def config(self, seq_len=(8, 16, 24), variants=None, **slurm):
        obedient = {
            role: {"python": "obedient_kernel.py:forward", "params": {"role": role}, "device": "cpu"}
            for role in "ab"
        }
        config = {
            "workload": "attention" if variants else "tiny_workload.py",
            "grid": {"seq_len": list(seq_len), "head_dim": 4},
            "variants": variants or obedient,
            "baseline": next(iter(variants or obedient)),
            "measure": {"max_time": 0.01, "timeout": PATIENCE_S},
            "slurm": {"cpus": 1, "max_jobs": 1, **slurm},
        }
        (self.folder / "sweep.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return self

    def start(self, *arguments, inside=()):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        command = [*inside, *SLURMBENCH, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, text=True, start_new_session=True, **pipes
        )

    def __call__(self, *arguments, status=0, inside=()):
        with self.start(*arguments, inside=inside) as process:
            try:
                output = process.communicate(timeout=PATIENCE_S)[0]
            finally:
                process.kill()
        assert process.returncode == status, output
        assert "Traceback" not in output or "logs" in arguments, output
        return output

    def submit(self, *arguments, **options):
        return self("submit", "sweep.yaml", *([] if self.cluster else ["--local"]), *arguments, **options)

    def order(self, case, what):
        (self.folder / "orders" / case).write_text(what)

    def release(self, case):
        (self.folder / "orders" / case).unlink()

    def calls(self):
        """How many workers have called each case."""
        return Counter((self.folder / "calls").read_text().split())

    def reach(self, case, times=1):
        until(lambda: self.calls()[case] >= times)

    def status(self):
        return json.loads(self("status", "--json"))

    def job(self):
        return self.status()["jobs"][0]

    @property
    def run(self):
        return max(plan.parent for plan in self.folder.glob("jobs/*/plan.json"))

    def rows(self, *arguments):
        """Collects, and returns the rows by case."""
        self.collected = self("collect", *arguments)
        rows = pq.read_table(self.folder / "results" / self.run.name / "results.parquet").to_pylist()
        by_case = {f"{row['variant']}-{row['seq_len']}": row for row in rows}
        assert len(by_case) == len(rows)
        return by_case

    def finish(self):
        rows = self.rows("--wait")
        assert statuses(rows) == {"ok": len(rows)}, self.collected + self("logs")
        return rows

    def processes(self):
        """Every process that one of this user's jobs started."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_FOLDER") == str(self.folder):
                    found.append(process)
        return found

    def leave(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def statuses(rows):
    return Counter(row["status"] for row in rows.values())


def stop_midway(user, stop, *, cause):
    """Ends a job in its second point; checks what is kept, and that resume runs the rest and only that."""
    user.order("a-16", "hold")
    user.submit()
    user.reach("a-16")
    stop()
    before = user.rows("--wait")
    assert statuses(before) == {"ok": 2, "lost": 4}
    assert cause in user.collected, user.collected + user("logs")
    assert cause in before["b-24"]["detail"]
    assert cause in user("status")
    return before


def resume_the_rest(user, before, *arguments):
    for order in (user.folder / "orders").iterdir():
        order.unlink()
    assert f"Resuming {statuses(before)['lost']} cases" in user("resume", *arguments)
    after = user.finish()
    for case, row in before.items():
        if row["status"] == "ok":
            assert after[case]["samples_ms"] == row["samples_ms"]
    assert user.calls()["a-8"] == user.calls()["b-8"] == 1
    return after

"""Faults on SLURM that show at once."""

import signal
from pathlib import Path

import pytest
from cluster_tools import statuses, until

from slurmbench._launch.state import RunState
from slurmbench._store.run import Run

pytestmark = [pytest.mark.slurm, pytest.mark.slow]


def test_a_pending_job_says_why_and_can_be_cancelled(user, cluster):
    user.config(max_jobs=3, options={"begin": "now+1hour"}).submit()
    until(lambda: "earliest start has not come" in user("status"))
    assert [job["state"] for job in user.status()["jobs"]] == ["pending"] * 3
    with user.cold("commands"), user.start("collect", "--wait") as waiting:
        assert "0 of 6 cases done, 3 jobs pending" in waiting.stdout.readline()
        waiting.send_signal(signal.SIGINT)
        assert "Traceback" not in waiting.stdout.read()
    assert "--set applies to new jobs only" in user("resume", "--set", "slurm.partition=gpu")
    assert len(cluster.queued()) == 3
    assert "Cancelled 3 jobs" in user("cancel")
    assert not cluster.queued()
    assert statuses(user.rows("--wait")) == {"lost": 6}
    assert "6 lost" in user("collect", "--strict", status=1)
    assert "no partition 'gpus'" in user("resume", "--set", "slurm.partition=gpus", status=2)
    assert "not an amount" in user("resume", "--set", "slurm.mem=lots", status=2)
    assert "only slurm keys" in user("resume", "--set", "seed=1", status=2)
    assert "Resuming 6 cases" in user("resume", "--set", "slurm.partition=gpu")
    assert cluster("squeue", "-h", "-r", "-o", "%P").split() == ["gpu"] * 3


def test_a_job_that_started_since_slurm_was_asked_is_running(user, cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    user.order("a-8", "hold")
    user.config(options={"hold": "true"}).submit()
    state = RunState(Run(user.run)).refresh()
    assert [job.state for job in state.jobs] == ["pending"]
    cluster("scontrol", "release", state.jobs[0].job.job_id)
    user.reach("a-8")
    assert [(job.state, job.detail) for job in state.refresh(ask=False).jobs] == [("running", "")]
    user.release("a-8")
    user.finish()


def test_waiting_ends_when_a_job_can_never_start(user, cluster):
    failing = cluster("sbatch", "--parsable", "--output=/dev/null", "--wrap=false")
    user.config(options={"dependency": f"afterok:{failing}"}).submit()
    assert statuses(user.rows("--wait")) == {"pending": 6}
    assert "a job that it depends on has failed" in user.collected


def test_a_job_that_finds_no_gpu_measures_nothing(user):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has a GPU for the job to find")
    user.config(partition="gpu", gres="gpu:V100:1")
    assert "error: no case of" in user("run", "sweep.yaml", status=1)
    rows = user.rows()
    assert statuses(rows) == {"lost": 6}
    assert "GPU" in rows["a-8"]["detail"]
    assert not user.calls()


def test_a_job_is_not_called_lost_where_slurm_cannot_be_asked(user):
    user.config(options={"hold": "true"}).submit()
    user.env["PATH"] = str(user.folder)  # as on a laptop to which the folder was copied
    assert statuses(user.rows()) == {"pending": 6}
    assert "squeue is not on this machine" in user("collect", "--wait", status=1)
    assert "may still be running" in user("resume", status=1)

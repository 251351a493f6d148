"""Faults on SLURM that show at once."""

import signal
from pathlib import Path

import pytest
from cluster_tools import resume_the_rest, statuses, stop_midway, until

pytestmark = [pytest.mark.slurm, pytest.mark.slow]


def test_scancel_keeps_what_finished_and_leaves_no_process(user, cluster):
    def cancel():
        assert "sleep" in [process.name() for process in user.processes()]
        job = user.job()
        assert (job["state"], job["node"], job["done"], job["cases"]) == ("running", "cpu1", 2, 6)
        assert job["time_limit_left"]
        assert user.status()["seconds_left"] > 0
        assert statuses(user.rows()) == {"ok": 2, "pending": 4}
        assert "nothing to resume" in user("resume")
        cluster("scontrol", "suspend", job["job_id"])
        assert statuses(user.rows()) == {"ok": 2, "pending": 4}
        cluster("scontrol", "resume", job["job_id"])
        cluster("scancel", job["job_id"])

    before = stop_midway(user, cancel, cause="it was cancelled")
    until(lambda: not user.processes())
    resume_the_rest(user, before)


def test_a_memory_kill_is_named_and_its_case_is_given_up_on(user):
    user.config(mem="800M").order("b-16", "eat")
    user.submit()
    rows = user.rows("--wait")
    assert statuses(rows) == {"ok": 2, "lost": 4}
    assert "out of memory (slurm.mem is 800M)" in rows["b-16"]["detail"]
    for _ in range(2):
        user("resume")
        rows = user.rows("--wait")
    assert statuses(rows) == {"ok": 5, "out_of_memory": 1}
    assert "nothing to resume" in user("resume")

    assert "Resuming 1 case " in user("resume", "--failed", "--set", "slurm.mem=3G")
    user.release("b-16")
    user.finish()
    assert (
        "--mem=3G" in max(user.run.glob("logs/*_submission.sh"), key=lambda p: p.stat().st_mtime).read_text()
    )


def test_a_pending_job_says_why_and_can_be_cancelled(user, cluster):
    user.config(max_jobs=3, options={"begin": "now+1hour"}).submit()
    until(lambda: "earliest start has not come" in user("status"))
    assert [job["state"] for job in user.status()["jobs"]] == ["pending"] * 3
    with user.start("collect", "--wait") as waiting:
        assert "0 of 6 cases done, 3 jobs pending" in waiting.stdout.readline()
        waiting.send_signal(signal.SIGINT)
        assert "Traceback" not in waiting.stdout.read()
    assert len(cluster.queued()) == 3
    assert "Cancelled 3 jobs" in user("cancel")
    assert not cluster.queued()
    assert statuses(user.rows("--wait")) == {"lost": 6}
    assert "6 lost" in user("collect", "--strict", status=1)


def test_waiting_ends_when_a_job_can_never_start(user, cluster):
    failing = cluster("sbatch", "--parsable", "--output=/dev/null", "--wrap=false")
    user.config(options={"dependency": f"afterok:{failing}"}).submit()
    assert statuses(user.rows("--wait")) == {"pending": 6}
    assert "a job that it depends on has failed" in user.collected


def test_a_job_that_finds_no_gpu_measures_nothing(user):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has a GPU for the job to find")
    user.config(partition="gpu", gres="gpu:V100:1").submit()
    rows = user.rows("--wait")
    assert statuses(rows) == {"lost": 6}
    assert "GPU" in rows["a-8"]["detail"]
    assert not user.calls()


def test_a_job_is_not_called_lost_where_slurm_cannot_be_asked(user):
    user.config(options={"hold": "true"}).submit()
    user.env["PATH"] = str(user.folder)  # as on a laptop to which the folder was copied
    assert statuses(user.rows()) == {"pending": 6}
    assert "squeue is not on this machine" in user("collect", "--wait", status=1)
    assert "may still be running" in user("resume", status=1)


def test_two_jobs_build_one_kernel_and_a_killed_build_does_no_harm(user, cluster):
    compiler = user.folder / "slow-g++"
    compiler.write_text(
        '#!/bin/bash\nif [[ $* == *.cpp* ]]; then echo g++ >>"$TEST_FOLDER/calls"\n'
        'while [[ -e $TEST_FOLDER/orders/g++ ]]; do sleep 0.05; done; fi\nexec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    user.config((8, 16), {"naive": {"kernel": "cpu/naive"}}, max_jobs=2, setup=[f"export CXX={compiler}"])
    user.order("g++", "hold")
    user.submit()
    user.reach("g++", 2)
    cluster("scancel", "--signal=KILL", *cluster.queued())
    assert statuses(user.rows("--wait")) == {"lost": 2}
    until(lambda: not user.processes())
    user("resume")
    user.reach("g++", 4)
    user.release("g++")
    assert len({row["job_id"] for row in user.finish().values()}) == 2

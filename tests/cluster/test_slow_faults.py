"""Faults for which SLURM's own clocks set the pace. They run side by side, each on its own cluster."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_tools import User, resume_the_rest, sandbox, statuses, stop_midway, until

pytestmark = [pytest.mark.slurm, pytest.mark.slow]

SCENARIOS = {}
URGENT = ("PreemptType=preempt/partition_prio", "PartitionName=urgent Nodes=cpu1 PriorityTier=9")


def scenario(*conf):
    def add(function):
        def play(folder):
            with sandbox(*conf) as cluster:
                user = User(folder, cluster)
                try:
                    function(user, cluster)
                finally:
                    user.leave()

        SCENARIOS[function.__name__] = play

    return add


@scenario()
def a_real_time_limit_of_a_minute_carries_on(user, cluster):
    user.config(time="1").order("a-16", "hold")
    user.submit()
    started = time.monotonic()
    until(lambda: "time_limit" in "".join(path.read_text() for path in user.run.glob("journals/shard*")))
    assert time.monotonic() - started > 15  # submitit's default notice ends such a job at once
    user.release("a-16")
    rows = user.finish()
    assert len({row["job_id"] for row in rows.values()}) == 1
    assert user.job()["requeues"] >= 1


@scenario()
def a_time_limit_whose_warning_came_during_setup_carries_on(user, cluster):
    hears_the_warning = "[[ $SLURM_RESTART_COUNT ]] || srun sleep 100 || true"
    user.config([8], time="1", setup=[hears_the_warning]).order("a-8", "hold")
    user.submit()
    until(lambda: "time_limit" in "".join(path.read_text() for path in user.run.glob("journals/shard*")))
    user.release("a-8")
    user.finish()
    assert "SIGTERM" in user("logs")


@scenario()
def a_case_longer_than_the_time_limit_is_given_up_on(user, cluster):
    user.config().order("a-16", "hold")
    user.submit()
    for attempt in (1, 2, 3):  # with its point, then alone twice
        user.reach("a-16", attempt)
        cluster("scancel", "--signal=USR2", *cluster.queued())
    rows = user.rows("--wait")
    assert statuses(rows) == {"ok": 5, "timeout": 1}
    assert "slurm.time" in rows["a-16"]["detail"]
    assert user.calls()["a-16"] == 3
    assert user.calls()["a-8"] == 1


@scenario()
def time_limits_are_bounded(user, cluster):
    def twice():
        cluster("scancel", "--signal=USR2", *cluster.queued())
        user.reach("a-16", 2)
        cluster("scancel", "--signal=USR2", *cluster.queued())

    user.config(max_requeues=1)
    resume_the_rest(user, stop_midway(user, twice, cause="time limit of 60 after 1 of 1 requeues"))


@scenario()
def requeues_carry_on_and_are_bounded(user, cluster):
    def twice():
        cluster("scontrol", "requeue", *cluster.queued())
        until(lambda: "requeued" in (user.job()["detail"] or "") or user.calls()["a-16"] == 2)
        user.reach("a-16", 2)
        cluster("scontrol", "requeue", *cluster.queued())

    user.config(max_requeues=1)
    resume_the_rest(user, stop_midway(user, twice, cause="requeued 2 times"))


def preempt(user, cluster):
    user.config(max_jobs=1).order("a-16", "hold")
    user.submit()
    user.reach("a-16")
    cluster("srun", "-p", "urgent", "-c", "8", "true")
    user.order("a-24", "hold")
    user.release("a-16")
    user.reach("a-24")
    assert user.job()["requeues"] == 1
    assert user.calls()["a-8"] == 1
    cluster("scancel", *cluster.queued())  # which must not be taken for a second preemption
    assert statuses(user.rows("--wait")) == {"ok": 4, "lost": 2}


@scenario("PreemptMode=REQUEUE", *URGENT)
def preemption_that_requeues_carries_on(user, cluster):
    preempt(user, cluster)


@scenario("PreemptMode=CANCEL", *URGENT)
def preemption_that_cancels_carries_on(user, cluster):
    preempt(user, cluster)


@scenario()
def a_dead_node_loses_its_cases_with_the_cause(user, cluster):
    def die():
        steps = {p for process in user.processes() for p in process.parents() if p.name() == "slurmstepd"}
        cluster.kill("cpu1")
        for step in steps:
            step.kill()
        user.leave()

    user.config(max_requeues=0)
    before = stop_midway(user, die, cause="node cpu1 failed")
    resume_the_rest(user, before, "--set", "slurm.partition=gpu")


@scenario("PartitionName=both Nodes=cpu1,gpu1")
def two_copies_of_a_job_keep_each_case_once(user, cluster):
    user.config(partition="both").order("a-16", "hold")
    user.submit()
    user.reach("a-16")
    cluster.kill(user.job()["node"])  # SLURM requeues to the other node, and the first copy runs on
    user.reach("a-16", 2)
    user.release("a-16")
    rows = user.finish()
    assert len(rows) == 6
    until(lambda: not [p for p in user.processes() if "python" in p.name()])
    journals = [path.read_text() for path in user.run.glob("journals/shard*")]
    assert sorted('"superseded"' in text for text in journals) == [False, True]
    assert sum(text.count('"type":"result"') for text in journals) > 6
    assert user.calls()["a-24"] == 1
    assert user.rows() == rows


@scenario("MinJobAge=2")
def scancel_keeps_what_finished_and_leaves_no_process(user, cluster):
    def cancel():
        job = user.job()
        assert (job["state"], job["node"], job["done"], job["cases"]) == ("running", "cpu1", 2, 6)
        assert job["time_limit_left"]
        assert user.status()["seconds_left"] > 0
        assert statuses(user.rows()) == {"ok": 2, "pending": 4}
        assert "nothing to resume" in user("resume")
        [sleep] = until(lambda: [process for process in user.processes() if process.name() == "sleep"])
        cluster("scontrol", "suspend", job["job_id"])
        until(lambda: sleep.status() == "stopped")
        assert statuses(user.rows()) == {"ok": 2, "pending": 4}
        cluster("scontrol", "resume", job["job_id"])
        until(lambda: "stopped" not in [process.status() for process in user.processes()])
        cluster("scancel", job["job_id"])
        until(lambda: not cluster("squeue", "-h", "-t", "all"))  # without accounting, SLURM now knows nothing

    with user.config().cold("workers"):
        before = stop_midway(user, cancel, cause="it was cancelled")
    until(lambda: not user.processes())
    resume_the_rest(user, before)


@scenario()
def a_memory_kill_is_named_and_resume_can_ask_for_more(user, cluster):
    user.config(mem="800M").order("b-16", "eat")
    with user.cold("workers"):
        user.submit()
    before = user.rows("--wait")
    assert statuses(before) == {"ok": 2, "lost": 4}
    assert "out of memory (slurm.mem is 800M)" in before["b-16"]["detail"]
    until(lambda: not user.processes())
    after = resume_the_rest(user, before, "--set", "slurm.mem=3G")
    assert "MinMemoryNode=3G" in cluster("scontrol", "show", "job", after["b-16"]["job_id"])


@scenario()
def two_jobs_build_one_kernel_and_a_killed_build_does_no_harm(user, cluster):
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


@pytest.fixture(scope="module")
def played(request, tmp_path_factory):
    wanted = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(len(wanted)) as pool:
        yield {name: pool.submit(SCENARIOS[name], tmp_path_factory.mktemp("fault")) for name in wanted}


@pytest.mark.parametrize("name", SCENARIOS)
def test_fault(played, name):
    played[name].result()

"""doctor: checks this machine, and a site's compute node through a short job."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
import time
from pathlib import Path

from slurmbench._host import slurm
from slurmbench._host.toolchain import Finding
from slurmbench._launch import causes, probe, wait
from slurmbench._launch import start as launch
from slurmbench._launch.probe import Diagnosis
from slurmbench._launch.request import Request
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.slurm import Slurm, minutes
from slurmbench._store.launches import Job, Launch, log_file

NAME = "slurmbench-doctor"
PROBE_MINUTES = 10
LISTING_LAG_S = 5  # NFS can show a file some time after another node wrote it
# What a GPU type in a request implies, for when the job finds no GPU to ask.
_ARCHS = {"p100": 60, "v100": 70, "t4": 75, "a100": 80, "a40": 86, "l40": 89, "h100": 90, "h200": 90}


def this_machine() -> Diagnosis:
    report = probe.examine()
    if not launch.slurm_available():
        report.facts["slurm"] = "none; sweeps run on this machine"
        return report
    try:
        version = slurm.call("sbatch", "--version").split()[-1]
        config = slurm.call("scontrol", "show", "config")
    except SlurmbenchError as error:
        report.findings.append(Finding(f"SLURM does not answer: {error}", "try later, or run with --local"))
    else:
        accounting = "with" if "accounting_storage/slurmdbd" in config else "without"
        report.facts["slurm"] = f"{version}, {accounting} accounting"
    return report


def compute_node(site: Slurm, jobs_dir: Path) -> Diagnosis:
    if not launch.slurm_available():
        raise SlurmbenchError("--site needs SLURM, and this machine has no sbatch", "Run it on a login node.")
    time_limit = str(min(minutes(site.time) or PROBE_MINUTES, PROBE_MINUTES))
    settings = site.model_copy(update={"time": time_limit, "max_requeues": 0})
    jobs_dir.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".doctor-", dir=jobs_dir))
    try:
        return _probe(settings, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _probe(settings: Slurm, folder: Path) -> Diagnosis:
    request = Request(settings, needs_cuda=False, name=NAME, logs=folder, workdir=folder.parents[1])
    try:
        request.check()
    except SlurmbenchError as error:
        return Diagnosis(findings=[Finding(str(error), error.tip)])
    answer = folder / "report.json"
    asked = f"{settings.gres} {settings.gpus}".lower()
    arch = next((arch for kind, arch in _ARCHS.items() if re.search(rf"(?<![a-z]){kind}(?!\d)", asked)), None)
    job_ids: list[str] = []
    try:
        with launch.uninterrupted():
            job_ids += (
                request.queue(probe.examine_node, [(str(answer), settings.asks_for_gpu(False), arch)]) or []
            )
        entry = _wait(job_ids[0], settings, answer)
    finally:
        if job_ids and not answer.exists():
            with contextlib.suppress(SlurmbenchError):
                slurm.call("scancel", *slurm.cluster_flags(settings), *job_ids)
    if answer.exists():
        return Diagnosis.load(answer)
    if entry and not entry.ending:
        return Diagnosis(findings=[Finding("the job cannot start", causes.why_pending(entry.reason))])
    job = Job(job_ids[0], [], Launch(0, settings, False, ""))
    cause = causes.why_ended(job, None, entry.ending if entry else None, log_file(folder, job.job_id))
    if cause == causes.NOT_SHARED:
        cure = "work in a folder on the cluster's shared file system, such as your home or scratch"
        return Diagnosis(findings=[Finding(f"the nodes do not share {folder.parents[1]}", cure)])
    return Diagnosis(findings=[Finding(f"the job failed: {cause}", "correct the site file, then try again")])


def _wait(job_id: str, settings: Slurm, answer: Path) -> slurm.QueueEntry | None:
    name, started = settings.options.get("job-name", NAME), time.monotonic()
    with wait.progress_line() as show:
        while True:
            entry = slurm.queue([job_id], name, settings).get(job_id)
            if entry is None or entry.ending or entry.reason in causes.STUCK:
                _appears(answer, LISTING_LAG_S)
                return entry
            reason = f": {causes.why_pending(entry.reason)}" if entry.state == "PENDING" else ""
            show(f"job {job_id} is {entry.state.lower()}{reason}")
            if _appears(answer, wait.pause(time.monotonic() - started, wait.ASK_PAUSE_S)):
                return entry


def _appears(path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while path not in path.parent.iterdir():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def lines(title: str, report: Diagnosis) -> list[str]:
    text = [title, *(f"  {name:<13}{value}" for name, value in report.facts.items())]
    for finding in report.findings:
        cure = finding.cure.replace("\n", "\n" + " " * 15)
        text += [f"  {'PROBLEM':<13}{finding.problem}", f"  {'  cure':<13}{cure}"]
    return text if report.findings else [*text, "  No problem found."]

"""The login side of `capture` and `apply`: it runs their job in the foreground, and reads its reply."""

from __future__ import annotations

import collections
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from slurmbench._config.document import Document, parse
from slurmbench._config.layers import anchor_image, apply_setting, apply_site
from slurmbench._config.validation import validate
from slurmbench._host import slurm
from slurmbench._launch.start import choose_launcher
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.plan import Plan
from slurmbench._model.script import ScriptReply, ScriptRequest
from slurmbench._model.section import Section
from slurmbench._model.settings import Measure, Profile
from slurmbench._model.slurm import Slurm
from slurmbench._model.variant import Variant
from slurmbench._script.command import parse_command
from slurmbench._store.run import Run

REQUEST, REPLY = "request.json", "reply.json"
QUOTED_LINES = 25


class _Settings(Section):
    """A site file may also have `measure` and `profile`, which mean nothing to a script."""

    slurm: Slurm = Slurm()
    measure: Measure | None = None
    profile: Profile | None = None


def run_job(
    name: str, request: ScriptRequest, *, site: Path | None, settings: Sequence[str], local: bool
) -> ScriptReply:
    """Runs the job of the command `name`, which is capture or apply.

    If the job fails, it raises SlurmbenchError with the script's last lines.
    """
    parse_command(request.command)
    document = Document(parse("{slurm: {}}", name), name)
    if site:
        apply_site(document, site)
    for setting in settings:
        apply_setting(document, setting)
    anchor_image(document, Path.cwd())
    asked, launcher = validate(_Settings, document).slurm, choose_launcher(local=local)
    # A launcher reads no more of a plan than its name, its request and its variants' devices.
    script = Variant(device="cuda" if launcher.queues and _offers_gpus(asked) else None)
    plan = Plan.model_construct(name=name, slurm=asked, variants={name: script})

    Path("jobs").mkdir(exist_ok=True)
    stamp = f"{name}-{datetime.now():%Y%m%d-%H%M%S}-"
    run = Run(Path(tempfile.mkdtemp(prefix=stamp, dir=Path("jobs").absolute())))  # private, for slurm.setup
    run.logs.mkdir()
    (run.folder / REQUEST).write_text(request.model_dump_json(), encoding="utf-8")
    job = launcher.attach(plan, run, ["-u", "-m", f"slurmbench._{name}.main", str(run.folder)])
    log = run.logs / "output.txt"
    print(
        f"{'Waiting for a job' if launcher.queues else 'Running'}. The output goes to {log}", file=sys.stderr
    )
    waits = "Waiting for another run on this machine."
    with launcher.exclusive(lambda: print(waits, file=sys.stderr)), log.open("wb") as file:
        process = subprocess.Popen(
            job.command,
            cwd=job.cwd,
            env=job.env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
        )
        try:
            status = process.wait()
        finally:
            process.terminate()
    if not (run.folder / REPLY).is_file():
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        raise SlurmbenchError(f"the job ended early, {how}", _last_lines(log))
    reply = ScriptReply.model_validate_json((run.folder / REPLY).read_bytes())
    if reply.error:
        error = SlurmbenchError(reply.error, f"{reply.tip}\n{_last_lines(log)}".strip())
        error.exit_status = reply.exit_status
        raise error
    return reply


def _offers_gpus(asked: Slurm) -> bool:
    """Whether the job's partition has any GPUs. sinfo marks the default one with a star."""
    rows = slurm.table("sinfo", "--noheader", "--format=%P|%G", *slurm.cluster_flags(asked), columns=2)
    named = asked.partition.split(",") if asked.partition else None
    return any(
        "gpu" in gres and (name.rstrip("*") in named if named else name.endswith("*")) for name, gres in rows
    )


def _last_lines(log: Path) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        lines = collections.deque(file, QUOTED_LINES)
    return "Its output ends with:\n" + "".join(f"  {line}" for line in lines) if lines else ""

"""Running a config from a test."""

import functools
import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import yaml

from slurmbench._config.sweep import load_sweep
from slurmbench._host.gpu import visible_arch
from slurmbench._job.supervisor import Supervisor
from slurmbench._store.freeze import freeze

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def has_gpu():
    return visible_arch() is not None


def write(folder, name, content):
    """`content` is text, or a config as a dict."""
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
    path.write_text(text, encoding="utf-8")
    return path


def frozen(folder, config, *settings):
    """A run of one shard under `folder`, not yet started. `config` is a path, YAML text or a dict."""
    path = config if isinstance(config, Path) else write(folder, "config.yaml", config)
    sweep = load_sweep(path, settings=settings)
    plan = sweep.plan.model_copy(update={"shard_sizes": [len(sweep.cases)]})
    return freeze(plan, [sweep.cases], Path(folder, "jobs"))


def measure_run(run):
    """The worker's result records, in the cases' order, each with its case's fields and axes."""
    cases, results = run.cases(0), {}
    with Supervisor(run) as supervisor:
        for _, point in itertools.groupby(cases, lambda case: case.point):
            results |= {
                row["case_id"]: row for row in supervisor.measure(list(point)) if row["type"] == "result"
            }
    return [case.point | vars(case) | {"detail": None} | results[case.case_id] for case in cases]


def measure(folder, config, *settings):
    return measure_run(frozen(folder, config, *settings))


def by_variant(rows):
    found = {row["variant"]: row for row in rows}
    assert len(found) == len(rows)
    return found


def cli(folder, *arguments, **options):
    command = [sys.executable, "-m", "slurmbench", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)

"""Writing a run's folder: the plan, the shards and a copy of every source."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
from datetime import datetime
from pathlib import Path

from slurmbench._config.variants import with_paths
from slurmbench._host.paths import KERNELS
from slurmbench._kinds.sources import python_files, variant_files
from slurmbench._model.plan import Case, Plan
from slurmbench._store.run import Run


def freeze(plan: Plan, shards: list[list[Case]], jobs: Path) -> Run:
    """plan.json comes last, so that a folder which an interrupt left behind is not taken for a run."""
    files = set(python_files(Path(plan.workload.path)))
    files.update(file for variant in plan.variants.values() for file in variant_files(variant))
    folders = {Path(path) for each in plan.variants.values() for path in (*each.include, each.folder) if path}
    # The user's files keep their places relative to each other, as their #include lines expect.
    own = [path for path in folders | {file.parent for file in files} if not path.is_relative_to(KERNELS)]
    root = Path(os.path.commonpath(own)) if own else KERNELS

    def place(path: str | Path) -> str:
        area, base = ("kernels", KERNELS) if Path(path).is_relative_to(KERNELS) else ("user", root)
        return str(area / Path(path).relative_to(base))

    run = Run(_new_folder(jobs, plan))
    try:
        for folder in (run.journals, run.logs, run.shard_file(0).parent):
            folder.mkdir()
        for folder in folders:
            (run.sources / place(folder)).mkdir(parents=True, exist_ok=True)
        hashes = {}
        for file in sorted(files):
            copy = run.sources / place(file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
            hashes[place(file)] = hashlib.sha256(copy.read_bytes()).hexdigest()
        for index, shard in enumerate(shards):
            run.shard_file(index).write_text(json.dumps([vars(case) for case in shard]), encoding="utf-8")
        stored = plan.model_copy(
            update={
                "workload": plan.workload.model_copy(update={"path": place(plan.workload.path)}),
                "variants": {
                    name: with_paths(variant, lambda _, path: place(path))
                    for name, variant in plan.variants.items()
                },
                "sources": hashes,
            }
        )
        draft = run.folder / "plan.draft"
        draft.write_text(stored.model_dump_json(indent=1), encoding="utf-8")
        draft.rename(run.folder / "plan.json")
    except BaseException:
        shutil.rmtree(run.folder, ignore_errors=True)
        raise
    return run


def _new_folder(jobs: Path, plan: Plan) -> Path:
    """Runs of one second are numbered, whatever their names, so that the last one is known."""
    jobs.mkdir(exist_ok=True)
    stamp = datetime.fromisoformat(plan.created).strftime("%Y%m%d-%H%M%S")
    for serial in itertools.count(len(list(jobs.glob(f"*-{stamp}*"))) + 1):
        folder = jobs / (f"{plan.name}-{stamp}" + (f".{serial}" if serial > 1 else ""))
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            continue
    raise AssertionError

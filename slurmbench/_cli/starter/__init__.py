"""The files that `slurmbench init` writes, fitted to the cluster."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2
import yaml

from slurmbench._cli.json_schema import FILE_NAME as SCHEMA
from slurmbench._host import slurm
from slurmbench._host.paths import CONFIGS
from slurmbench._host.toolchain import find_nvcc
from slurmbench._model.slurm import Slurm

CONFIG = "benchmark.yaml"
_HERE = Path(__file__).parent
_KERNELS = ("my_attention.py", "my_attention.cu")


@dataclass(frozen=True)
class Partition:
    name: str
    gres: str  # one of its GPUs, or none


def find_partition() -> Partition | None:
    """Raises SlurmbenchError where there is no SLURM, or it does not answer."""
    flags = "--noheader", "--exact", "--format=%P|%a|%G", *slurm.cluster_flags(slurm.pinned(Slurm()))
    return pick_partition(slurm.table("sinfo", *flags, columns=3))


def pick_partition(rows: Iterable[list[str]]) -> Partition | None:
    """One with GPUs if there is one; among equals the default, then the one called gpu, then the first."""
    ranked = []
    for name, availability, gres in rows:
        if availability == "up":
            gpu = re.search(r"(?:^|,)(gpu(?::[^:,(]+)?):[1-9]\d*(?=$|[,(])", gres.replace(":no_consume", ""))
            rank = not gpu, not name.endswith("*"), name != "gpu"
            ranked.append((rank, Partition(name.rstrip("*"), f"{gpu[1]}:1" if gpu else "none")))
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def starter_files(partition: Partition | None, *, configs: bool) -> dict[Path, bytes]:
    has_gpu = partition.gres != "none" if partition else bool(shutil.which("nvidia-smi"))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["scalar"] = lambda text: yaml.safe_dump(text).splitlines()[0]
    config = templates.get_template(f"{CONFIG}.jinja").render(
        partition=partition, cuda=has_gpu and find_nvcc()
    )
    files = {Path(CONFIG): config.encode()}
    files |= {Path(name): (_HERE / name).read_bytes() for name in _KERNELS}
    files[Path(SCHEMA)] = (CONFIGS / SCHEMA).read_bytes()
    if configs:
        shipped = (path for path in sorted(CONFIGS.rglob("*")) if path.is_file() and path.suffix != ".pyc")
        files |= {path.relative_to(CONFIGS.parent): path.read_bytes() for path in shipped}
    return files


def write_new(path: Path, content: bytes) -> bool:
    """False if something of that name is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True

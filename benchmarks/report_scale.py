"""Time and size of `slurmbench report` for 10,000 cases. The limits are 30 s and a page of 10 MB.

The results are made up: every case has every counter, and one in fifty failed.
"""

from __future__ import annotations

import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SYNTHETIC = runpy.run_path(str(Path(__file__).parents[1] / "tests/report/synthetic.py"))
MOST_SECONDS, MOST_BYTES = 30, 10e6
SIZES = [2**power for power in range(5, 15)]
# Each is 10,000 cases: the grid, the number of variants, and the params that each sweeps.
SHAPES: dict[str, tuple[dict[str, Any], int, dict[str, Any]]] = {
    "1,000 points, 10 variants": ({"seq_len": SIZES, "head_dim": SIZES, "batch": range(1, 11)}, 10, {}),
    "100 points, 100 variants": ({"seq_len": SIZES, "head_dim": SIZES}, 100, {}),
    "20 points, 5 variants, 100 settings": (
        {"seq_len": SIZES, "head_dim": [64, 128]},
        5,
        {"rows": SIZES, "columns": SIZES},
    ),
}


def write_results(folder: Path, axes: dict[str, Any], variants: int, swept: dict[str, Any]) -> None:
    rows: list[dict[str, Any]] = []
    for point in SYNTHETIC["grid"](**axes):
        for variant in range(variants):
            for setting, params in enumerate(SYNTHETIC["grid"](**swept)):
                rate = 1 + 40 * variant / variants + (setting * 37 % 100) / 20
                failed = {"status": "crashed", "detail": f"CUDA error at 0x{len(rows):x}"}
                columns = failed if (len(rows) + len(rows) // 100) % 50 == 49 else {}
                rows.append(
                    SYNTHETIC["measured"](
                        f"v{variant}", point, rate, seed=len(rows), params=params, **columns
                    )
                )
    assert len(rows) == 10_000
    SYNTHETIC["save"](folder, rows, baseline=None if swept else "v0", variants={"v1": {"library": True}})


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print("| Cases | Wall (s) | CPU (s) | Page (MB) | Folder (MB) |\n|---|---:|---:|---:|---:|")
    met = True
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            write_results(folder, *shape)
            start, used = time.perf_counter(), cpu_seconds()
            command = [sys.executable, "-m", "slurmbench", "report", str(folder)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            wall, cpu = time.perf_counter() - start, cpu_seconds() - used
            page = (folder / "report/index.html").stat().st_size
            whole = sum(path.stat().st_size for path in (folder / "report").rglob("*.*"))
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {page / 1e6:.1f} | {whole / 1e6:.1f} |", flush=True)
        met &= wall <= MOST_SECONDS and page <= MOST_BYTES
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

"""The whole loop on a real model: capture, a run of each operation, and apply.

    python benchmarks/model_loop.py -- python benchmarks/models/train.py llama

Run it in an empty folder, or in the script's own. It prints how much of the step the operations account for,
each baseline's time beside its time in the model, and the step's predicted and measured gain. If
Liger-Kernel is installed, its kernels are variants of a Llama's operations.
"""

from __future__ import annotations

import importlib.util
import json
import runpy
import subprocess
import sys
from pathlib import Path

import slurmbench

LIGER = Path(__file__).parent / "models" / "liger.py"
LIGER_FUNCTIONS = {
    "LlamaRMSNorm": "rms_norm",
    "LlamaMLP": "mlp",
    "apply_rotary_pos_emb": "rotary",
    "ForCausalLMLoss": "causal_loss",
}


def command(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "slurmbench", *words], check=True)


def settings_for(operation: str) -> list[str]:
    settings = ["profile.tool=none", "measure.max_time=0.2"]
    if operation in LIGER_FUNCTIONS and importlib.util.find_spec("liger_kernel"):
        settings.append(f"variants.liger={{python: '{LIGER.absolute()}:{LIGER_FUNCTIONS[operation]}'}}")
    return settings


def baseline_ms(run: str | Path, config: Path) -> float:
    """The baseline's time for all of a step's calls."""
    rows, calls = slurmbench.load(run), runpy.run_path(str(config.with_name("workload.py")))["CALLS"]
    own = rows[rows["variant"] == "model"]
    return float(sum(row.time_ms * calls[row.call]["count"] for row in own.itertuples()))


def main(script: list[str]) -> None:
    command("capture", "--local", "--", *script)
    operations, runs = json.loads(Path("captured/operations.json").read_text()), []
    print(f"The operations account for {sum(each['share'] for each in operations):.1%}.", flush=True)
    for operation in operations:
        name, config = operation["name"], Path("captured", operation["config"])
        runs.append(slurmbench.submit(config, settings=settings_for(name), local=True))
        slurmbench.collect(runs[-1], wait=True)
        print(slurmbench.load(runs[-1])[["variant", "call", "status", "time_ms", "wall_ms"]].to_string())
        alone, inside = baseline_ms(runs[-1], config), operation["with_parts_ms"] or operation["time_ms"]
        print(f"{name}: {alone:.4g} ms alone, {inside:.4g} in the model", flush=True)
    command("apply", *runs, "--local", "--", *script)


if __name__ == "__main__":
    main(sys.argv[sys.argv.index("--") + 1 :])

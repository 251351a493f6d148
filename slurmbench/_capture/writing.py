"""Writing an operation's folder: a workload, a config, and the tensors and modules of its calls."""

from __future__ import annotations

import json
import pprint
import re
from pathlib import Path
from typing import Any

import jinja2
import safetensors.torch
import yaml

from slurmbench._capture import attention
from slurmbench._capture.samples import CapturedCall

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "python": lambda value: pprint.pformat(value, width=104, sort_dicts=False, compact=True),
    "yaml": json.dumps,
    "comment": lambda text: "\n".join(f"# {line}".rstrip() for line in text.splitlines()),
}


def write_operation(folder: Path, name: str, samples: list[CapturedCall], script: str) -> None:
    """Writes one operation's folder. `samples` has one call for each of its points."""
    folder.mkdir()
    calls: dict[str, Any] = {}
    for sample in samples:
        label = unique(_label(sample), calls)
        calls[label] = {
            "inputs": sample.inputs,
            "outputs": sample.outputs,
            "settings": sample.settings,
            "count": sample.count,
        }
        safetensors.torch.save_file(sample.values, folder / f"{label}.safetensors")
        if sample.pickle:
            (folder / f"{label}.module").write_bytes(sample.pickle)
    first = samples[0]
    facts: dict[str, Any] = {
        "name": name,
        "script": script,
        "sample": first,
        "calls": calls,
        "tensors": ", ".join(first.inputs),
    }
    facts["gradients"] = [name for name in first.inputs if any(name in each.gradients for each in samples)]
    facts["axes"] = axes = attention.axes_of(samples) if first.device == "cuda" else {}
    facts["kernels"] = kernels = attention.kernels_for(samples) if axes else {}
    facts["tf32"] = _uses_tf32(first)
    if kernels:
        (folder / "kernels.yaml").write_text(yaml.safe_dump(kernels, sort_keys=False), encoding="utf-8")
    for file in ("workload.py", "config.yaml"):
        text = _TEMPLATES.get_template(f"{file}.jinja").render(facts)
        (folder / file).write_text(text, encoding="utf-8")


def _uses_tf32(sample: CapturedCall) -> bool:
    """Whether the script lets this call multiply float32 in TF32."""
    has_float32 = any(each["dtype"] == "float32" for each in sample.inputs.values())
    return has_float32 and not sample.form["autocast"] and "matmul" in sample.switches


def _label(sample: CapturedCall) -> str:
    """A name for the call from the shapes of its first two tensors, such as 8x512x768_3072x768."""
    shapes = ["x".join(map(str, each["shape"])) or "scalar" for each in sample.inputs.values()]
    label = "_".join(dict.fromkeys(shapes[:2]))
    return label if "x" in label else f"size{label}"  # YAML would read digits as a number


def unique(name: str, taken: Any) -> str:
    """A name that can be a file's and a run's, and that differs from the others by more than its case."""
    name, used = re.sub(r"[^A-Za-z0-9_]", "_", name)[:48], {each.lower() for each in taken}
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(used) + 2)))
    return next(each for each in candidates if each.lower() not in used)

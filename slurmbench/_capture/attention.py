"""Which of the built-in attention kernels can stand in for a captured call of PyTorch's attention."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import yaml

from slurmbench._capture.samples import CapturedCall
from slurmbench._host.paths import KERNELS
from slurmbench._script.calls import ATTENTION, FUNCTIONS

FOLDER = KERNELS / "attention"


def axes_of(samples: Sequence[CapturedCall]) -> dict[str, Any]:
    """The axes that the built-in kernels read. There are none if these calls are not what they compute."""
    first = samples[0]
    if (
        first.form["target"] != ATTENTION
        or first.is_random
        or list(first.inputs) != ["query", "key", "value"]
    ):
        return {}
    call = ast.parse(f"f({first.form['arguments']})", mode="eval").body
    assert isinstance(call, ast.Call)
    nodes = dict(zip(FUNCTIONS[ATTENTION].split(), call.args, strict=False))
    nodes |= {str(each.arg): each.value for each in call.keywords}
    given: dict[str, Any] = {
        name: node.value for name, node in nodes.items() if isinstance(node, ast.Constant)
    }
    scale = given.get("scale")
    if "scale" in nodes and ("scale" not in given or scale == 0):  # a negative number is no constant
        return {}
    for sample in samples:
        q, k, v = (each["shape"] for each in sample.inputs.values())
        dtypes = {each["dtype"] for each in (*sample.inputs.values(), *sample.outputs)}
        if (
            dtypes not in ({"float16"}, {"bfloat16"})
            or not (len(q) == len(k) == 4 and k == v and q[0] == k[0] and q[2] <= k[2])
            # With fewer queries than keys, PyTorch's causal mask is not the same as ours.
            or (given.get("is_causal") and q[2] != k[2])
        ):
            return {}
    return {"mask": ["causal" if given.get("is_causal") else "none"]} | (
        {"scale": float(scale)} if scale else {}
    )


def kernels_for(samples: Sequence[CapturedCall]) -> dict[str, dict[str, Any]]:
    """The built-in kernels' declarations, for a kernels.yaml beside the workload."""
    declared = yaml.safe_load((FOLDER / "kernels.yaml").read_text(encoding="utf-8"))
    decodes = any(each.inputs["query"]["shape"][2] < each.inputs["key"]["shape"][2] for each in samples)
    names = ["cuda/tensor_core", "cuda/hopper", *(["cuda/decode"] if decodes else [])]
    return {name: declared[name] | {"sources": str(FOLDER / declared[name]["sources"])} for name in names}

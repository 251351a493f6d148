"""Whether a script's first step gives the same loss and gradients with the replacements as without."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from slurmbench._apply.replacing import rounding_limit
from slurmbench._script.calls import autocast_dtype, in_backward_pass
from slurmbench._script.patches import patched
from slurmbench._script.steps import Script, Steps
from slurmbench._workload.tensors import glimpse


@dataclass
class FirstStep:
    """Samples of the first step's tensors, by kind: the loss, the gradients, or the model's outputs."""

    parts: dict[str, list[Tensor]] = field(default_factory=dict)
    dtypes: set[torch.dtype] = field(default_factory=set)

    def add(self, kind: str, values: Any) -> None:
        for each in tree_leaves(values):
            if isinstance(each, Tensor) and each.is_floating_point() and each.numel():
                dense = each.detach().to_dense() if each.is_sparse else each.detach()
                self.parts.setdefault(kind, []).append(glimpse(dense).cpu())
                self.dtypes.add(each.dtype)

    def error_from(self, other: FirstStep) -> tuple[float, str]:
        """The worst relative error, and its kind. A tensor near zero is judged on the scale of the others."""
        worst = (0.0, "")
        for kind in {*self.parts, *other.parts}:
            own, theirs = self.parts.get(kind, []), other.parts.get(kind, [])
            if [each.shape for each in own] != [each.shape for each in theirs]:
                return math.inf, kind
            typical = torch.stack(
                [each.nan_to_num(0, 0, 0).square().mean().sqrt() for each in theirs]
            ).median()
            for mine, right in zip(own, theirs, strict=True):
                if not torch.equal(mine.isfinite(), right.isfinite()):
                    return math.inf, kind
                mine, right = mine.nan_to_num(0, 0, 0), right.nan_to_num(0, 0, 0)
                scale = max(float(right.norm()), float(typical) * len(right) ** 0.5, 1e-300)
                worst = max(worst, (float((mine - right).norm()) / scale, kind))
        return worst

    @property
    def limit(self) -> float:
        return rounding_limit([torch.float32, *self.dtypes])


def first_step(script: Script) -> Steps[FirstStep]:
    found = FirstStep()
    with _recording(found, script):
        while not (step := (yield)).made:
            pass
    found.add("the outputs", list(step.result.values()) if isinstance(step.result, dict) else step.result)
    return found


@contextlib.contextmanager
def _recording(found: FirstStep, script: Script) -> Iterator[None]:
    backward = torch.autograd.backward

    def noting_loss(tensors: Any, *arguments: Any, **keywords: Any) -> None:
        if not in_backward_pass():  # checkpointing starts inner passes, which have no loss
            found.add("the loss", tensors)
        backward(tensors, *arguments, **keywords)

    def note_gradients(optimizer: Any, *_: Any) -> None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        weights += script.model.parameters() if script.model else []
        found.add("the gradients", [each.grad for each in dict.fromkeys(weights)])

    def note_types(*_: Any) -> None:
        if not torch.compiler.is_compiling():
            found.dtypes.update(filter(None, map(autocast_dtype, ("cpu", "cuda"))))

    with (
        patched(torch.autograd, "backward", noting_loss),
        register_optimizer_step_pre_hook(note_gradients),
        torch.nn.modules.module.register_module_forward_pre_hook(note_types),
    ):
        yield
    found.dtypes.update(
        each.dtype for each in (script.model.parameters() if script.model else ()) if each.is_floating_point()
    )

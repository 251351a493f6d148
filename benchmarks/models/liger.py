"""Liger-Kernel's functions as variants of a transformers Llama's captured operations."""

# mypy: disable-error-code="import-not-found"
from typing import Any

import torch
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from torch import Tensor
from torch.nn.functional import linear, pad


def rms_norm(x: Tensor, weight: Tensor) -> Any:
    offset, casting, in_place = 0.0, "llama", False
    return LigerRMSNormFunction.apply(x, weight, 1e-6, offset, casting, in_place)


def mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return linear(LigerSiLUMulFunction.apply(linear(x, gate), linear(x, up)), down)


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
    """Liger rotates in place, and a variant must leave its inputs as they are."""
    return LigerRopeFunction.apply(torch.clone(q), torch.clone(k), cos, sin)


def causal_loss(logits: Tensor, labels: Tensor) -> Any:
    """Liger writes the gradient over the logits, so it gets a copy."""
    targets = pad(labels[:, 1:], (0, 1), value=-100).flatten()
    return LigerCrossEntropyFunction.apply(logits.flatten(0, 1).clone(), targets, None)[0].float()

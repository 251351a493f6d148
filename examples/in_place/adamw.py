"""One step of AdamW, which changes three of its inputs and returns nothing."""

import torch

AXES = {"size": int}
UPDATES = ["param", "m", "v"]


def inputs(point, device):
    param, grad, m = torch.randn(3, point["size"], device=device)
    return param, grad, m, torch.rand_like(m) + 0.1, 1e-5


def reference(point, param, grad, m, v, lr):
    m.lerp_(grad, 0.1)
    v.lerp_(grad * grad, 0.001)
    param.mul_(1 - lr * 0.01).addcdiv_(m, v.sqrt() + 1e-8, value=-lr)

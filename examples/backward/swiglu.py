"""A workload, and a variant with a backward pass of its own."""

import torch

AXES = {"size": int}


def inputs(point, device):
    return tuple(torch.randn(2, point["size"], device=device))


def reference(point, gate, up):
    return torch.nn.functional.silu(gate) * up


class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, up):
        context.save_for_backward(gate, up)
        return gate * gate.sigmoid() * up

    @staticmethod
    def backward(context, grad):
        gate, up = context.saved_tensors
        s = gate.sigmoid()
        return grad * up * s * (1 + gate * (1 - s)), grad * gate * s


forward = SwiGlu.apply

import torch

AXES = {"rows": int, "width": int}


def inputs(point, device):
    x = torch.randn(point["rows"], point["width"], device=device)
    weight = torch.randn(point["width"], device=device)
    return x.half(), weight.half()


def reference(point, x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def bytes(point):  # x is read once and y is written once, at two bytes a value
    return 4 * point["rows"] * point["width"]

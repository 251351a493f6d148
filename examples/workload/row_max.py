"""A workload of one's own: each row's largest value and its position."""

import torch

AXES = {"rows": int, "columns": 1024}


def inputs(point, device):
    return torch.randn(point["rows"], point["columns"], device=device)


def reference(point, x):  # x arrives as float64
    return x.max(dim=1)


def bytes(point):
    return 4 * point["rows"] * point["columns"]

"""A workload with no FLOP count, so that its jobs spend nothing on measuring the device's ceilings."""

AXES = {"seq_len": int, "head_dim": int}


def inputs(point, device):
    import torch

    return torch.randn(point["seq_len"], point["head_dim"], device=device)


def reference(point, x):
    return 2 * x

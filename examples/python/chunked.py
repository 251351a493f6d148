import torch
from masks import hide_future


def forward(q, k, v, point, rows):
    """`rows` is a param. A function that names `point` is given the problem's values."""
    parts = []
    for first in range(0, point["seq_len"], rows):
        scores = q[..., first : first + rows, :] @ k.mT * point["head_dim"] ** -0.5
        if point["mask"] == "causal":
            scores = hide_future(scores, first)
        parts.append(scores.softmax(-1) @ v)
    return torch.cat(parts, dim=-2)

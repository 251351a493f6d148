"""A Python variant: any function from the workload's inputs to its output."""

import torch


def forward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, rows: int = 256) -> torch.Tensor:
    """Attention on [batch, heads, seq_len, head_dim] tensors, `rows` queries at a time."""
    keys = k.transpose(-1, -2) * q.shape[-1] ** -0.5
    return torch.cat([torch.softmax(block @ keys, dim=-1) @ v for block in q.split(rows, dim=-2)], dim=-2)

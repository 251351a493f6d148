"""Paged decoding with PyTorch's own operators, which have no kernel that reads pages."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def sdpa(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor, point: dict[str, Any]
) -> Tensor:
    """Gathers the pages into a batch that is padded to the longest sequence, and masks the padding."""
    position = torch.arange(block_table.shape[1] * k_cache.shape[1], device=q.device)
    unused = position >= seq_lens[:, None]
    k, v = (
        cache[block_table].flatten(1, 2).masked_fill_(unused[:, :, None, None], 0).transpose(1, 2)
        for cache in (k_cache, v_cache)
    )
    seen = ~unused | (position == 0)  # an empty sequence sees one value of zeros
    rows = q.unflatten(1, (k.shape[1], -1))  # the heads of a group are the rows of one problem
    return scaled_dot_product_attention(rows, k, v, seen[:, None, None], scale=point["scale"]).flatten(1, 2)

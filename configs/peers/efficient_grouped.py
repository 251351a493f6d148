"""SDPA's `efficient` back end with grouped heads, which it does not take as they are."""

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


def attention(q, k, v, point, sharing):
    """`repeat` copies K and V for each query head, as transformers does. `expand` passes a stride of 0."""
    group = q.shape[1] // k.shape[1]
    k, v = (each[:, :, None].expand(-1, -1, group, -1, -1) for each in (k, v))
    if sharing == "repeat":
        given = q, k.flatten(1, 2), v.flatten(1, 2)
    else:
        given = [each.flatten(0, 1) for each in (q.unflatten(1, (-1, group)), k, v)]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        out = scaled_dot_product_attention(*given, is_causal=point["mask"] == "causal", scale=point["scale"])
    return out.reshape(q.shape)

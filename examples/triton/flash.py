import torch
import triton
import triton.language as tl


@triton.jit
def attend(q, k, v, out, n, scale, D: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(1) * n * D
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, D)[None, :]
    queries = tl.load(q + head + rows * D + columns, rows < n, 0.0)
    top = tl.full([ROWS], -float("inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    result = tl.zeros([ROWS, D], tl.float32)
    for first in range(0, n, KEYS):
        keys = first + tl.arange(0, KEYS)
        tile, inside = head + keys[:, None] * D + columns, keys[:, None] < n
        scores = tl.dot(queries, tl.trans(tl.load(k + tile, inside, 0.0))) * scale
        scores = tl.where(keys[None, :] < n, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        probs, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * shrink + tl.sum(probs, 1)
        result = result * shrink[:, None] + tl.dot(probs.to(queries.dtype), tl.load(v + tile, inside, 0.0))
        top = new_top
    tl.store(out + head + rows * D + columns, result / total[:, None], rows < n)


def forward(q, k, v, rows):
    batch, heads, n, d = q.shape
    out = torch.empty_like(q)
    attend[triton.cdiv(n, rows), batch * heads](q, k, v, out, n, d**-0.5, d, rows, 64)
    return out

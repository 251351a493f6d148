import torch


def prepare(function, point, device):
    """Runs once, untimed. What it returns is timed."""
    n, d = point["seq_len"], point["head_dim"]
    scores, out = torch.empty(n, n, device=device), torch.empty(n, d, device=device)

    def forward(q, k, v):
        function(q[0, 0], k[0, 0], v[0, 0], scores, out, d**-0.5)
        return out[None, None]

    return forward

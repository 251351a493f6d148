"""A small transformer that reads batches of random tokens. It knows nothing of slurmbench."""

import torch
import torch.nn.functional as F
from torch import nn


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
        return wide.to(x.dtype) * self.weight


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.before_attention, self.before_mlp = RMSNorm(width), RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.before_attention(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.before_mlp(x))


if __name__ == "__main__":
    if torch.cuda.is_available():
        device, batch, tokens, width = "cuda", 16, 1024, 1024
    else:
        device, batch, tokens, width = "cpu", 2, 16, 64
    model = nn.Sequential(nn.Embedding(1000, width), *(Layer(width) for _ in range(4)))
    model.to(device, torch.float16)
    with torch.no_grad():
        for _ in range(1000):
            model(torch.randint(1000, (batch, tokens), device=device))

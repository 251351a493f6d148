"""A small training script. It knows nothing of slurmbench."""

import torch
from torch import nn


class Norm(nn.Module):
    """An RMS norm, written the slow way: a row at a time."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return torch.stack([row * torch.rsqrt(row.square().mean() + 1e-6) for row in x]) * self.weight


class Model(nn.Module):
    def __init__(self, width=128, classes=10):
        super().__init__()
        self.embed = nn.Linear(width, width)
        self.norms = nn.ModuleList(Norm(width) for _ in range(2))
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        x = self.embed(x)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + nn.functional.gelu(layer(norm(x)))
        return self.head(x)


if __name__ == "__main__":
    torch.set_num_threads(1)  # the model is too small to gain from more
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(1000):
        x, labels = torch.randn(64, 128, device=device), torch.randint(10, (64,), device=device)
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

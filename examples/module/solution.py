import torch


class ModelNew(torch.nn.Module):
    """It is built with the problem's arguments, and given the weights of its Model."""

    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return self.linear(x).relu_().add_(x)

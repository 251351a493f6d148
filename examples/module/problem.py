"""A problem in KernelBench's form."""

import torch


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return torch.relu(self.linear(x)) + x


def get_inputs():
    return [torch.rand(256, 512)]


def get_init_inputs():
    return [512]

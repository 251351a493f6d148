import os
import time

import torch


def forward(q, k, v):
    if q.shape[-2] == 16 and "WAIT" in os.environ:
        print("waiting to be cancelled")
        time.sleep(100)
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v

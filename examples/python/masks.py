import torch


def hide_future(scores, first_row):
    rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
    return scores.masked_fill(columns > first_row + rows[:, None], -torch.inf)

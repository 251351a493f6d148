"""Only `explain` still imports this name from here."""

from slurmbench._analysis.tensor_pipe import IDLE_TENSOR_PIPE

__all__ = ["IDLE_TENSOR_PIPE"]

"""When a tensor pipe counts as idle."""

from __future__ import annotations

import pandas as pd

# On an H200, ncu reads up to 1.5% for kernels that have no tensor instruction.
IDLE_TENSOR_PIPE = 0.03
BRIEF_MS = 0.01  # in a shorter call, even real tensor work can read that little


def idle_tensor_cores(cases: pd.DataFrame) -> pd.DataFrame:
    """The cases of variants declared to use tensor cores whose tensor pipe was measured as idle."""
    idle = (cases["tensor_utilization"] < IDLE_TENSOR_PIPE) & (cases["time_ms"] >= BRIEF_MS)
    return cases[cases["tensor_cores"] & idle]

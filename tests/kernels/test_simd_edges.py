"""cpu/simd cuts a head into vectors, panels and blocks by its length. These lengths reach every width."""

import pytest
from exercise import MASKS, check, points
from test_cpu_kernels import RUNNABLE_PATHS, SIMD

# (batch, heads, seq_len, head_dim). Many heads make tasks of several panels.
SHAPES = [(1, 2, 15, 16), (1, 1, 47, 40), (1, 1, 81, 7), (1, 40, 197, 18), (1, 9, 577, 10)]


@pytest.mark.parametrize("kernel", [SIMD.changed({"threads": 1}), *RUNNABLE_PATHS], ids=str)
def test_right_with_panels_of_every_width(kernel):
    check(kernel, kernel.build(), points("attention", SHAPES, ["float32"], MASKS[:4]))

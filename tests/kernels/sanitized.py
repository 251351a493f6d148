"""The program that compute-sanitizer runs: the CUDA kernels named, at small ragged sizes.

It prints the kernels that ran. The tensors have no guard bands, which would hide a read just outside.
"""

import contextlib
import sys

from catalog import CUDA
from exercise import call, points, problem, subject, verify

from slurmbench._host.gpu import visible_arch
from slurmbench._model.errors import Unsupported

# The sanitizers slow a kernel a hundredfold. These reach narrow, aligned and wide heads, and several tiles.
SHAPES = {"attention": [(2, 1, 33, 17), (1, 1, 150, 64), (1, 1, 70, 300)], "matmul": [(33, 17, 50)]}
MASKS = (("none", None), ("causal", None), ("local", 37))


def kernels(arch):
    runnable = [each for each in CUDA if each.runs_on(arch)]
    return [each.changed(devices=[0, 0]) if each.name == "cuda/flash_multi" else each for each in runnable]


def main():
    arch = visible_arch()
    for kernel in (each for each in kernels(arch) if str(each) in sys.argv[1:]):
        built, shapes = kernel.build(arch), SHAPES[kernel.workload]
        every_mask = points(kernel.workload, shapes, ["float16"], MASKS)
        for point in every_mask + points(kernel.workload, shapes[1:2] or shapes, ["float32"], MASKS[1:2]):
            with contextlib.suppress(Unsupported):
                posed = problem(kernel, point, home="cpu")
                outputs = call(subject(kernel, built, posed, guarded=False), posed.first)
                verify([each.cpu() for each in outputs], posed.first)
                print("ran", kernel)


if __name__ == "__main__":
    main()

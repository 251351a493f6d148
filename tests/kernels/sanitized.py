"""The program that compute-sanitizer runs: the CUDA kernels named, at small ragged sizes.

It prints the kernels that ran. The tensors have no guard bands, which would hide a read just outside.
"""

import contextlib
import sys

from catalog import CUDA
from exercise import answer, attention, points, problem, subject

from slurmbench._host.gpu import visible_arch
from slurmbench._measure.validation.validator import Validator
from slurmbench._model.errors import Unsupported
from slurmbench._workload.input_set import Outputs

# The sanitizers slow a kernel a hundredfold. These reach narrow, aligned and wide heads, and several tiles.
SHAPES = {
    "attention": [(2, 1, 33, 17), (1, 1, 150, 64), (1, 1, 90, 200), (1, 1, 70, 300)],
    "ragged_attention": [(6, 2, 150, 64), (4, 1, 90, 200)],
    "paged_attention": [(6, 2, 700, 64), (4, 1, 90, 200)],
    "matmul": [(33, 17, 50)],
}
MASKS = (("none", None), ("causal", None), ("local", 37))
# Most kernels decline these.
GROUPED_BACKWARD = {"kv_heads": 1, "direction": "backward"}
DECODING_AND_TRAINING = {
    "attention": [
        attention((1, 4, 700, 128), "float16", "causal") | {"kv_heads": 2, "q_len": 3},
        attention((2, 1, 33, 17), "float16") | {"direction": "backward"},
        attention((1, 1, 150, 120), "float16", "causal") | {"direction": "backward"},
        attention((2, 2, 70, 64), "float16", "causal") | GROUPED_BACKWARD | {"layout": "packed"},
        attention((1, 1, 70, 256), "float16") | {"direction": "backward"},
    ],
    "ragged_attention": [
        attention((6, 2, 150, 128), "float16", "causal") | GROUPED_BACKWARD | {"lengths": "with_empty"}
    ],
}


def kernels(arch):
    runnable = [each for each in CUDA if each.runs_on(arch)]
    return [each.changed(devices=[0, 0]) if each.name == "cuda/flash_multi" else each for each in runnable]


def main():
    arch = visible_arch()
    for kernel in (each for each in kernels(arch) if str(each) in sys.argv[1:]):
        built, shapes = kernel.build(arch), SHAPES[kernel.workload]
        chosen = points(kernel.workload, shapes, ["float16"], MASKS)
        chosen += points(kernel.workload, shapes[1:2] or shapes, ["float32"], MASKS[1:2])
        for point in chosen + DECODING_AND_TRAINING.get(kernel.workload, []):
            with contextlib.suppress(Unsupported):
                posed = problem(kernel, point, home="cpu")
                found = answer(subject(kernel, built, posed, guarded=False), posed.first)
                gradients = {name: each.cpu() for name, each in found.gradients.items()}
                on_host = Outputs([each.cpu() for each in found.outputs], gradients=gradients)
                Validator(posed).validate(on_host, posed.first)
                print("ran", kernel)


if __name__ == "__main__":
    main()

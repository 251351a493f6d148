"""Writes a case's inputs to files, so that the sanitizer can call a native kernel without torch."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from slurmbench._model.errors import Unsupported
from slurmbench._model.sanitizing import Region, SavedProblem, SavedSignature, SaveProblem
from slurmbench._model.signature import shape_fields
from slurmbench._worker.state import WorkerState
from slurmbench._workload.tensors import span

ALIGNMENT = 256  # of the CUDA driver's allocations


def save_problem(state: WorkerState, request: SaveProblem) -> SavedProblem:
    """The tensors are those that a timed call gets, so their strides and alignment carry over."""
    kernel = state.bound(request.built).kernel
    operands, problem = kernel.operands, kernel.placement.problem
    if sum(_bytes(each).numel() for each in (*operands.inputs, *operands.output_gradients)) > request.room:
        raise Unsupported("its inputs are too large to save")
    request.folder.mkdir()

    def unwritten(tensor: Tensor) -> Region:
        return Region(_bytes(tensor).numel(), tensor.data_ptr() % ALIGNMENT)

    def written(role: str, tensors: Sequence[Tensor]) -> list[Region]:
        regions = []
        for index, tensor in enumerate(tensors):
            file, values = request.folder / f"{role}{index}", _bytes(tensor).cpu().numpy()
            file.write_bytes(values.data)
            regions.append(Region(values.size, tensor.data_ptr() % ALIGNMENT, file))
        return regions

    names = [problem.code.name(index) for index in range(len(problem.input_specs))]
    signature = SavedSignature(**shape_fields(problem), names=names)
    signature.numbers = operands.numbers
    return SavedProblem(
        signature,
        inputs=written("input", operands.inputs),
        output_gradients=written("gradient", operands.output_gradients),
        outputs=[unwritten(each) for each in operands.outputs],
        input_gradients={index: unwritten(each) for index, each in operands.input_gradients.items()},
    )


def _bytes(tensor: Tensor) -> Tensor:
    return span(tensor).view(torch.uint8)

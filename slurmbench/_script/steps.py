"""Running a script in this process, and handing control to a generator at the end of each of its steps.

A step ends at the optimiser's step. In a script without one, it ends at each call of the model, which is
the first module with parameters that the script calls.
"""

from __future__ import annotations

import contextlib
import gc
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import numpy
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from slurmbench._model.errors import SlurmbenchError
from slurmbench._script.command import ScriptCommand
from slurmbench._script.patches import patched

Found = TypeVar("Found")
MOST_STARTS = 100  # of a script that ends before enough steps were seen


@dataclass(frozen=True)
class ScriptStep:
    seconds: float
    whole: bool  # False if it includes the script's start-up
    result: Any  # what the model returned, if that ended the step
    made: bool  # False for the start-up of a script that makes a single step, which is a step of its own


Steps = Generator[None, ScriptStep, Found]  # each `yield` lets the script make one step


class _Enough(BaseException):
    """Stops the script. It is no Exception, which the script might catch."""


def whole_step() -> Steps[ScriptStep]:
    while not (step := (yield)).whole:
        pass
    return step


class Script:
    def __init__(self, command: ScriptCommand) -> None:
        self.command = command
        self.model: torch.nn.Module | None = None
        self.on_model: Callable[[], None] = lambda: None  # called when the script first calls its model
        self._optimizer_steps = True  # False once the script has ended without an optimiser's step
        self._is_short = False  # True if the script makes only one step
        self._optimizing = contextlib.ExitStack()

    @property
    def device(self) -> torch.device:
        """A script that has used CUDA counts as running on the GPU."""
        if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("cpu")

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.device.type == "cuda" else "CPU"

    def follow(self, begin: Callable[[], Steps[Found]]) -> Found:
        """Runs the script, from its start and as often as it takes, until the generator returns."""
        self._begin, self._found = begin, list[Found]()
        self._restart_generator()
        try:
            for _ in range(MOST_STARTS):
                self._run_once()
                if self._found:
                    return self._found[0]
                if not self._count and not (self._model_calls and self._optimizer_steps):
                    break
                if not self._count:
                    self._optimizer_steps = False
                    self._steps.close()
                    self._restart_generator()
                self._is_short = self._count == 1
        finally:
            self._steps.close()
        raise SlurmbenchError(
            f"{self.command.name} ended {'after too few steps' if self._count else 'without a step'}",
            "A step ends at a torch optimiser's step(), or else at a call of a torch module with parameters.",
        )

    def _restart_generator(self) -> None:
        self._steps = self._begin()
        next(self._steps)

    def _run_once(self) -> None:
        self.model, self._count, self._model_calls, self._whole = None, 0, 0, False
        self._has_optimizer, self._optimizer = False, None
        self._own_error: Exception | None = None
        gc.collect()  # the model of the last run
        # So that a script which sets no seed still repeats itself.
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(0)
        self._started = perf_counter()
        try:
            with self._hooks():
                _run_as_main(self.command)
        except _Enough:
            pass
        except SystemExit as ended:
            if ended.code and not self._found:
                said = f"status {ended.code}" if isinstance(ended.code, int) else f"'{ended.code}'"
                raise SlurmbenchError(f"{self.command.name} exited with {said}") from None
        except Exception as error:
            if not self._found:
                traceback.print_exc()
                raise SlurmbenchError(f"{self.command.name} failed with {type(error).__name__}") from None
        if self._own_error:
            raise self._own_error
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[None]:
        make_optimizer = torch.optim.Optimizer.__init__

        def noting(*arguments: Any, **keywords: Any) -> None:
            if not self._has_optimizer and self._optimizer_steps and self._count:
                self._steps.close()  # the model's calls so far were no training steps
                self._restart_generator()
                self._count, self._whole = 0, False
            self._has_optimizer = True
            make_optimizer(*arguments, **keywords)

        def find_model(module: torch.nn.Module, _: Any) -> None:
            if torch.compiler.is_compiling() or next(module.parameters(), None) is None:
                return
            finding.remove()
            self.model = module
            stack.callback(module.register_forward_hook(self._after_model).remove)
            self.on_model()
            if self._is_short:
                self._end_step(made=False)

        with contextlib.ExitStack() as stack:
            finding = register_module_forward_pre_hook(find_model)
            stack.callback(finding.remove)
            stack.enter_context(self._optimizing)
            stack.callback(register_optimizer_step_pre_hook(self._before_optimizer).remove)
            stack.callback(register_optimizer_step_post_hook(self._after_optimizer).remove)
            stack.enter_context(patched(torch.optim.Optimizer, "__init__", noting))
            yield

    def _after_model(self, module: torch.nn.Module, _: Any, result: Any) -> None:
        if not torch.compiler.is_compiling() and module is self.model:
            self._model_calls += 1
            if not (self._has_optimizer and self._optimizer_steps):
                self._count += 1
                self._end_step(result)

    def _before_optimizer(self, *_: Any) -> None:
        """Marks the optimiser's work for the profiler. torch's own mark closes too late to be recorded."""
        self._optimizing.enter_context(torch.autograd.profiler.record_function("Optimizer.step"))

    def _after_optimizer(self, optimizer: Any, *_: Any) -> None:
        """Ends the step. If the script has several optimisers, only the first one does."""
        self._optimizing.close()
        self._optimizer = self._optimizer or optimizer
        if optimizer is self._optimizer:
            self._count += 1
            self._end_step()

    def _end_step(self, result: Any = None, *, made: bool = True) -> None:
        if self._found or self._own_error:
            raise _Enough
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        try:
            self._steps.send(ScriptStep(perf_counter() - self._started, self._whole, result, made))
        except StopIteration as done:
            self._found.append(done.value)
            raise _Enough from None
        except Exception as error:  # ours, which the script must neither catch nor be blamed for
            self._own_error = error
            raise _Enough from None
        self._whole, self._started = True, perf_counter()


def _run_as_main(command: ScriptCommand) -> None:
    here, folder = Path.cwd(), Path.cwd() if command.is_module else Path(command.target).resolve().parent
    with patched(sys, "argv", [command.target, *command.arguments]), contextlib.ExitStack() as stack:
        stack.callback(os.chdir, here)
        stack.enter_context(torch.enable_grad())
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        if command.is_module:
            runpy.run_module(command.target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(command.target, run_name="__main__")

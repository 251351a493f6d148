"""What a process keeps from case to case: the machine, the workload, the builds and the problems."""

from __future__ import annotations

import gc
import json
import os

import torch

from slurmbench._config.variants import with_paths
from slurmbench._host.cpu import granted_cores
from slurmbench._host.usercode import load_module
from slurmbench._job.builder import Builder
from slurmbench._kinds.base import Setting, Subject
from slurmbench._kinds.command import Command
from slurmbench._kinds.native import Native
from slurmbench._kinds.python import Python
from slurmbench._measure import switches
from slurmbench._measure.machine import Machine
from slurmbench._measure.problem import Problem, Stage
from slurmbench._model.plan import Case, Values
from slurmbench._store.run import Run

_SUBJECTS: dict[str, type[Subject]] = {
    "sources": Native,
    "extension": Python,
    "python": Python,
    "command": Command,
}


class Bench:
    def __init__(self, run: Run, use_gpu: bool = True) -> None:
        torch.set_grad_enabled(False)
        # torch.compile would start a process for each core of the node, which can outgrow the job's memory.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(granted_cores()))
        self.run, self.plan = run, run.plan
        self.machine = Machine(run.plan, use_gpu)
        self.variants = {
            name: with_paths(variant, lambda _, path: str(run.sources / path))
            for name, variant in run.plan.variants.items()
        }
        self.builder = Builder(self.variants, self.machine.arch)
        with switches.applied({}):
            self.workload = load_module(run.sources / run.plan.workload.path)
        self._problems: dict[str, Problem] = {}
        gc.freeze()  # later collections then skip all that torch imported

    def problem(self, values: Values) -> Problem:
        name = json.dumps(values, sort_keys=True)
        if name not in self._problems:
            self._problems[name] = Problem(self.workload, values, self.plan.seed, self.machine.fastest.torch)
        return self._problems[name]

    def forget(self) -> None:
        """Frees the problems' tensors."""
        self._problems.clear()
        gc.collect()
        if self.machine.gpu:
            torch.cuda.empty_cache()

    def setting(self, case: Case) -> Setting:
        """Raises BuildError or Unsupported."""
        variant, built = self.variants[case.variant], self.builder.start(case).result()[0]
        device = self.machine.device_for(variant)
        return Setting(case, variant, self.problem(case.problem), device, self.machine.arch, built)

    def subject(self, setting: Setting) -> Subject:
        return _SUBJECTS[setting.variant.kind](setting)

    def stage(self, subject: Subject) -> Stage:
        setting = subject.setting
        device = setting.device if subject.in_process else self.machine.cpu
        return setting.problem.stage(device.torch, setting.variant.memory == "unified")

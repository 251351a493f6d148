"""The process that measures. It takes a point's cases at a time and samples them in turns."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from slurmbench._measure import memory, results
from slurmbench._measure.bench import Bench
from slurmbench._measure.checks import Overrun
from slurmbench._measure.trial import Trial
from slurmbench._model.plan import Case
from slurmbench._model.protocol import Announcer, Channel, Record
from slurmbench._store.run import Run

# Cases join the turns until this share of a device's memory is held; the rest follow in another batch.
MEMORY_SHARE = 0.3
_MEMORY_FAULT = re.compile(r"illegal memory access|misaligned address|invalid address|illegal address")


class Child:
    def __init__(self, bench: Bench, channel: Channel) -> None:
        self.bench, self.channel, self.announce = bench, channel, Announcer(channel)
        self.trials: dict[str, Trial] = {}
        self.crowded_out: list[Case] = []
        self.crowded = False

    def measure(self, cases: list[Case], known_ceilings: list[str]) -> None:
        self.announce(None, "the builds")
        self.bench.builder.finish(cases)
        self._send_ceilings(cases, known_ceilings)
        waiting = iter(cases)
        while self._batch(waiting):
            pass
        retries, self.crowded_out = self.crowded_out, []
        for case in retries:
            self._batch(iter([case]))
        self.announce(None, "idle")

    def _send_ceilings(self, cases: list[Case], known: list[str]) -> None:
        bench = self.bench
        runnable = [case for case in cases if not bench.builder.start(case).exception()]
        for device in {bench.machine.device_for(bench.variants[case.variant]) for case in runnable}:
            if device.name not in known and hasattr(bench.workload, "flops"):
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    self.channel.send(bench.machine.ceilings(device))

    def _batch(self, waiting: Iterator[Case]) -> bool:
        """Measures as many of the waiting cases as fit together. False if there were none."""
        devices = [device for device in (self.bench.machine.cpu, self.bench.machine.gpu) if device]
        limits = {
            each.torch: memory.in_use(each.torch) + MEMORY_SHARE * each.memory_bytes for each in devices
        }
        count = 0
        for count, case in enumerate(waiting, 1):
            self.crowded = count > 1
            with self._judging(case):
                self.trials[case.case_id] = Trial(self.bench, case, self.announce)
            if any(memory.in_use(device) > limit for device, limit in limits.items()):
                break
        # Drift in clocks or load then falls on every variant alike.
        while turns := [trial for trial in self.trials.values() if trial.wants_more]:
            for trial in turns:
                with self._judging(trial.case):
                    trial.round()
        for trial in list(self.trials.values()):
            with self._judging(trial.case):
                trial.finish()
                self._send(trial.case, results.finished(trial))
        trial = turns = None  # type: ignore[assignment]
        if count:
            self.bench.forget()
        return count > 0

    def _send(self, case: Case, record: Record) -> None:
        self.trials.pop(case.case_id, None)
        if record["status"] != "skipped":
            device = self.bench.machine.device_for(self.bench.variants[case.variant])
            record = record | {"device": device.name, "device_id": device.identity}
        self.channel.send(record)

    @contextlib.contextmanager
    def _judging(self, case: Case) -> Iterator[None]:
        """Whatever goes wrong inside ends this case alone."""
        try:
            yield
        except (Exception, SystemExit) as error:
            record = results.failed(case.case_id, error, self.bench.run.sources)
            if record["status"] == "crashed":
                traceback.print_exc()
            self.announce(case.case_id, "a call", self.bench.plan.measure.timeout)
            if isinstance(error, Overrun) or not self._gpu_works():
                fault = bool(_MEMORY_FAULT.search(record["detail"]))
                self._send(case, record | {"poisoned": True, "memory_fault": fault})
                os._exit(0)
            if record["status"] == "out_of_memory" and self.crowded:
                self.trials.pop(case.case_id, None)
                self.crowded_out.append(case)
            else:
                self._send(case, record)

    def _gpu_works(self) -> bool:
        try:
            if self.bench.machine.gpu:
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True


def main() -> None:
    os.set_inheritable(int(sys.argv[2]), False)
    channel = Channel(int(sys.argv[2]))
    child = Child(Bench(Run(Path(sys.argv[1]))), channel)
    channel.send(child.bench.machine.record())
    while True:
        try:
            request = channel.receive()
        except EOFError:
            return
        child.measure([Case(**case) for case in request["cases"]], request["ceilings"])
        channel.send({"type": "done"})


if __name__ == "__main__":
    main()

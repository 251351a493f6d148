"""The worker: the process that checks and times, one request of the supervisor's at a time."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import traceback
from multiprocessing.connection import Connection

if __name__ == "__main__":
    gc.disable()  # until `main`: collections would take a quarter of the time of the imports

import torch

from slurmbench._kinds import typed
from slurmbench._kinds.own_kernels import own_kernels
from slurmbench._measure import cupti, driver, failures, memory, results
from slurmbench._measure.bound import Overrun
from slurmbench._measure.graph import CaptureFailed, with_graph
from slurmbench._measure.measurement import Measurement
from slurmbench._measure.sustained import with_sustained
from slurmbench._model.errors import Incorrect
from slurmbench._model.protocol import (
    BuiltCase,
    Describe,
    Failure,
    FindCeilings,
    Finish,
    Forget,
    Open,
    Opened,
    Request,
    Turn,
)
from slurmbench._model.ranks import OutOfStep
from slurmbench._model.records import Ceilings, Result
from slurmbench._model.sanitizing import SaveProblem
from slurmbench._model.status import Flag, Status
from slurmbench._worker.heartbeat import WorkerHeartbeat
from slurmbench._worker.save_problem import save_problem
from slurmbench._worker.state import WorkerState
from slurmbench._workload.errors import clear_errno

# Cases join the turns until this share of a device's memory is held; the rest follow in another batch.
MEMORY_SHARE = 0.3
OBJECTIVE_SECONDS = 1  # of sustained load, for a search that needs it where `measure.sustained` is off


class Server:
    def __init__(self, state: WorkerState, heartbeat: WorkerHeartbeat) -> None:
        self.state, self.machine, self.heartbeat = state, state.machine, heartbeat
        self.open_cases: dict[str, tuple[BuiltCase, Measurement]] = {}
        self._set_limits()

    def _set_limits(self) -> None:
        devices = [self.machine.cpu, *filter(None, [self.machine.gpu if self.machine.has_context else None])]
        self.limits = {
            each.torch: memory.in_use(each.torch) + MEMORY_SHARE * each.memory_bytes for each in devices
        }

    def reply(self, request: Request) -> object:
        if isinstance(request, FindCeilings):
            self.heartbeat.begin(None, "measuring the device's ceilings")
            return self._ceilings(request.on_gpu)
        if isinstance(request, Forget):
            self.heartbeat.begin(None, "idle")
            self.open_cases.clear()
            self.state.forget()
            self._set_limits()
            return None
        self.heartbeat.begin(request.case_id, "the checks")
        clear_errno()
        try:
            return self._of_case(request)
        except OutOfStep as error:
            result = Result.failure(request.case_id, Status.CRASHED, str(error))
            return Failure(result, poisoned=True, secondary=True)
        except (Exception, SystemExit) as error:  # whatever goes wrong ends this case alone
            return self._failure(request, error)

    def _of_case(self, request: Describe | SaveProblem | Open | Turn | Finish) -> object:
        match request:
            case Describe(case):
                return self.state.problem(case.problem).types
            case SaveProblem():
                return save_problem(self.state, request)
            case Open(built):
                measurement = self.state.measurement(built)
                self.open_cases[request.case_id] = built, measurement
                full = any(memory.in_use(each) > limit for each, limit in self.limits.items())
                return Opened(measurement.opening, full)
            case Turn(case_id, calls):
                return self.open_cases[case_id][1].turn(calls)
            case Finish():
                return self._finished(request, *self.open_cases.pop(request.case_id))

    def _finished(self, request: Finish, built: BuiltCase, measurement: Measurement) -> Result | Failure:
        measurement.finish(request.samples, request.checked_calls)
        result, settings = results.finished(measurement, request.samples), measurement.settings
        if not result.time_ms:
            return result
        variant, first_call = typed(built.variant), measurement.checker.calls[0]
        launched = [each.name for each in first_call.launches if each.kind == cupti.KERNEL]
        result = result.but(own_kernels=own_kernels(variant, launched, settings))
        if measurement.device.is_gpu and (result.own_kernels or variant.is_sanitized(settings)):
            # The flag stays until `collect` finds the sanitizer's verdict.
            result = result.but(flags=[*result.flags, Flag.UNSANITIZED])
            if self.state.ranks.size > 1:
                why = "compute-sanitizer is not run on several ranks"
                result = result.but(detail="\n".join(filter(None, [result.detail, why])))
        # What a search minimises is measured for each of its settings, however briefly they are timed.
        objective = built.variant.objective
        if objective in ("sustained_ms", "energy_j") or (settings.sustained and not request.brief):
            result = with_sustained(result, measurement, settings.sustained or OBJECTIVE_SECONDS)
        if objective == "graph_ms" or (settings.graph and not request.brief):
            try:
                return with_graph(result, measurement)
            except CaptureFailed as reason:
                return Failure(result.but(graph_detail=str(reason)), poisoned=True)
        return result

    def _ceilings(self, on_gpu: bool) -> Ceilings | None:
        counted = self.state.code.has("flops") or self.state.code.has("bytes")
        if counted and (self.machine.has_context or not on_gpu):
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                return self.machine.ceilings(
                    self.machine.gpu if on_gpu and self.machine.gpu else self.machine.cpu
                )
        return None

    def _failure(
        self, request: Describe | SaveProblem | Open | Turn | Finish, error: BaseException
    ) -> Failure:
        result: Result = failures.failed(request.case_id, error, self.state.root)
        if result.status in (Status.CRASHED, Status.BAD_WORKLOAD):
            traceback.print_exc()
        self.open_cases.pop(request.case_id, None)
        if isinstance(request, Turn | Finish) and isinstance(error, Incorrect) and self.state.is_damaged():
            return Failure(result, poisoned=True, try_alone=True)
        self.heartbeat("a call", self.state.plan.measure.timeout)  # its kernel may still be running
        fault = driver.fault() if self.machine.has_context else 0
        return Failure(result, bool(fault) or isinstance(error, Overrun), fault in driver.MEMORY_FAULTS)


def main() -> None:
    gc.freeze()
    gc.enable()
    sys.dont_write_bytecode = True  # of the user's code, in the frozen sources
    os.set_inheritable(int(sys.argv[1]), False)
    connection = Connection(int(sys.argv[1]))
    heartbeat = WorkerHeartbeat(connection.send)
    start = connection.recv()
    os.chdir(start.cwd)
    server = Server(WorkerState(start, heartbeat), heartbeat)
    connection.send(server.machine.facts())
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        connection.send(server.reply(request))


if __name__ == "__main__":
    main()

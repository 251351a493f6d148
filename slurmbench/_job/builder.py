"""The builds that cases need: each distinct one once, on all cores, ahead of the measuring."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import OrderedDict, defaultdict
from concurrent.futures import Future

from slurmbench._build.cache import Built, cached
from slurmbench._build.runner import Runner
from slurmbench._host.cpu import granted_cores, granted_memory
from slurmbench._kinds import typed
from slurmbench._kinds.base import Target
from slurmbench._model.errors import BuildError

BYTES_PER_BUILD = 2**30
NICEST = 19

# None if the variant has nothing to build. It raises BuildError or Unsupported.
Build = Future[Built | None]


class Builder:
    """Remembers failures too, so that a broken source is compiled once and not at every point."""

    def __init__(self, most_at_once: int | None = None) -> None:
        room = max(1, granted_memory() // BYTES_PER_BUILD)
        self.width = min(most_at_once or granted_cores(), granted_cores(), room)
        self._changed = threading.Condition()
        self._known: dict[str, Build] = {}
        self._queue: OrderedDict[Build, Target] = OrderedDict()
        self._threads: list[threading.Thread] = []
        self._running, self._held = 0, False
        self._closed = threading.Event()
        # By the recipe's key, which variants of the same sources and params share.
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, str] = {}

    def start(self, target: Target, *, urgent: bool = False) -> Build:
        variant = typed(target.variant)
        name = repr([target.case.variant, target.case.revision, variant.build_values(target)])
        with self._changed:
            if name not in self._known:
                self._known[name] = Build()
                self._queue[self._known[name]] = target
                if len(self._threads) < self.width:
                    self._threads.append(threading.Thread(target=self._work, daemon=True))
                    self._threads[-1].start()
                self._changed.notify_all()
            if urgent and self._known[name] in self._queue:
                self._queue.move_to_end(self._known[name], last=False)
            return self._known[name]

    def hold(self) -> None:
        """Returns once no compiler is running. None starts until `release`."""
        with self._changed:
            self._held = True
            self._changed.wait_for(lambda: not self._running)

    def release(self) -> None:
        with self._changed:
            self._held = False
            self._changed.notify_all()

    def close(self) -> None:
        """Ends the compilers that are running, and drops the rest."""
        self._closed.set()
        self.release()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        # On Linux this holds for the thread and the compilers that it starts, so the worker comes first.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICEST)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed.is_set() or (self._queue and not self._held))
                if self._closed.is_set():
                    return
                build, target = self._queue.popitem(last=False)
                self._running += 1
            try:
                build.set_result(self._build(target))
            except Exception as error:
                build.set_exception(error)
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _build(self, target: Target) -> Built | None:
        variant = typed(target.variant)
        variant.require_arch(target.arch)
        recipe = variant.recipe(target)
        if recipe is None:
            return None
        with self._turns[recipe.key]:
            if recipe.key not in self._failures:
                try:
                    return cached(recipe, Runner(target.plan.measure.build_timeout, self._closed))
                except BuildError as error:
                    self._failures[recipe.key] = str(error)
                except OSError as error:
                    raise BuildError(
                        f"{error}: make room, or set SLURMBENCH_CACHE to another folder"
                    ) from None
        raise BuildError(variant.reworded(self._failures[recipe.key]))

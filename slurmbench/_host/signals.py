"""Keeps what a signal handler raises from being lost."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator

_DELAY_S = 0.05


@contextlib.contextmanager
def repeated_if_dropped(kind: type[BaseException], repeat: Callable[[BaseException], None]) -> Iterator[None]:
    """Python drops what is raised in a finaliser or a weak reference's callback; every import runs one."""
    usual = sys.unraisablehook

    def hook(dropped: sys.UnraisableHookArgs) -> None:
        error = dropped.exc_value
        if isinstance(error, kind):
            # Not at once, since what this hook raises is dropped too.
            signal.signal(signal.SIGALRM, lambda *_: repeat(error))
            signal.setitimer(signal.ITIMER_REAL, _DELAY_S)
        else:
            usual(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual
        signal.setitimer(signal.ITIMER_REAL, 0)

"""The command line: the one place where an error becomes a message and an exit status."""

from __future__ import annotations

import signal
import sys

from slurmbench._errors import SlurmbenchError

INTERRUPTED = 130
_PRESS_AGAIN_S = 0.05


def main() -> None:
    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = _press_again
    try:
        _run()
    except BaseException:
        # Libraries turn a KeyboardInterrupt into errors of their own, above all while they are imported.
        if not pressed:
            raise
        sys.exit(INTERRUPTED)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is left to clean up


def _press_again(dropped: sys.UnraisableHookArgs) -> None:
    """Python drops what a finaliser or a weak reference's callback raises, a Ctrl-C included."""
    if dropped.exc_type is KeyboardInterrupt:
        # Not at once, since what this hook raises is dropped too.
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, _PRESS_AGAIN_S)
    else:
        sys.__unraisablehook__(dropped)


def _run() -> None:
    from slurmbench._cli import jobs, project, reports, sweeps  # noqa: F401  (each adds its commands)
    from slurmbench._cli.app import app

    try:
        app(prog_name="slurmbench")
    except SlurmbenchError as error:
        print(f"error: {error}\n{error.tip}".rstrip(), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)

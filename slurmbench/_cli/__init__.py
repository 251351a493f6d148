"""The command line: the one place where an error becomes a message and an exit status."""

from __future__ import annotations

import sys

from slurmbench._cli import jobs, project, reports, sweeps  # noqa: F401  (each adds its commands)
from slurmbench._cli.app import app
from slurmbench._errors import SlurmbenchError


def main() -> None:
    try:
        app(prog_name="slurmbench")
    except SlurmbenchError as error:
        print(f"error: {error}\n{error.tip}".rstrip(), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)

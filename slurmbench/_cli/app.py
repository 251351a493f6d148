"""The Typer app that the command modules add to, and what they share.

Commands import the rest of the package inside their bodies, which keeps --help quick.
"""

from __future__ import annotations

from typing import Annotated

import typer

from slurmbench._model.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

RunArgument = Annotated[
    str | None,
    typer.Argument(metavar="[RUN]", help="A run, a bare name or a results folder; by default the last run."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"slurmbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark GPU kernels on SLURM clusters."""

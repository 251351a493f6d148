"""One request to SLURM: checking it, sizing its array to the site's limits, and queuing it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from submitit.core.utils import FailedJobError, FailedSubmissionError

from slurmbench._host import slurm
from slurmbench._launch import refusal
from slurmbench._launch.script import Executor, sbatch_options
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.slurm import Slurm


class Request:
    def __init__(self, settings: Slurm, *, needs_cuda: bool, name: str, logs: Path, workdir: Path) -> None:
        self._settings = settings
        self._options = sbatch_options(settings, needs_cuda, name)
        self._executor = Executor(settings, needs_cuda=needs_cuda, name=name, logs=logs, workdir=workdir)
        self.script = self._executor.script

    def check(self) -> None:
        """Raises unless SLURM would take one job; more than that is a matter of `queue`."""
        try:
            slurm.call("sbatch", "--test-only", stdin=self.script(1))
        except SlurmbenchError as error:
            raise refusal.explain(str(error), self._settings, self._options) from None

    def queue(self, function: Callable[..., None], arguments: Sequence[tuple[Any, ...]]) -> list[str] | None:
        """Queues one array, all of it or none. None means that a smaller one may be within the limits."""
        logs = self._executor.folder
        before = set(logs.iterdir())
        try:
            with _environment(slurm.clean_environment()), contextlib.redirect_stderr(io.StringIO()):
                jobs = self._executor.map_array(function, *zip(*arguments, strict=True))
        except (FailedJobError, FailedSubmissionError) as error:
            for left in {*logs.glob("*.pkl"), *logs.glob(".submission_file_*")} - before:
                left.unlink()
            message = slurm.one_line(str(error))
            if len(arguments) > 1 and (refusal.is_submit_limit(message) or "job array" in message):
                return None
            raise refusal.explain(message, self._settings, self._options) from None
        return [job.job_id for job in jobs]


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """submitit hands os.environ to sbatch, and takes no other."""
    dropped = {name: os.environ.pop(name) for name in os.environ.keys() - variables.keys()}
    try:
        yield
    finally:
        os.environ.update(dropped)

"""The checks' results are kept in the build cache, so a kernel is checked once for all jobs and runs."""

from __future__ import annotations

import contextlib
import uuid
from pathlib import Path

from pydantic import TypeAdapter

from slurmbench._build.cache import digest
from slurmbench._host.paths import cache_dir
from slurmbench._job.sanitizer.checks import CheckResult, SanitizedCase
from slurmbench._model.version import __version__

_RESULT = TypeAdapter(CheckResult)


class ResultCache:
    """A case's fingerprint covers its build, workload and problem. `facts` is all else that counts."""

    def __init__(self, *facts: object) -> None:
        self._facts = digest(__version__, *facts)

    def _file(self, subject: SanitizedCase, check: str) -> Path:
        name = digest(self._facts, subject.built.fingerprint, subject.autotuned, check)
        return cache_dir() / "sanitizer" / f"{name}.json"

    def get(self, subject: SanitizedCase, check: str) -> CheckResult | None:
        try:
            return _RESULT.validate_json(self._file(subject, check).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, subject: SanitizedCase, check: str, result: CheckResult) -> None:
        file = self._file(subject, check)
        private = file.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):  # a full disk costs only the check's time in the next run
            file.parent.mkdir(parents=True, exist_ok=True)
            private.write_bytes(_RESULT.dump_json(result))
            private.replace(file)

"""A case's fingerprint: a hash of all that its number depends on, but for the machine."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

from slurmbench._build.cache import Built, contents, digest
from slurmbench._kinds import typed
from slurmbench._kinds.sources import workload_files
from slurmbench._model.plan import INPUTS, Case, Plan

# These decide only whether a case is run or given up on, and never its number.
_LIMITS = {"timeout", "build_timeout", "sanitize"}


class Fingerprints:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        settings = plan.measure.model_dump(exclude=_LIMITS, exclude_defaults=True)
        torch = importlib.metadata.version("torch")
        self._shared = digest(contents(workload_files(plan.workload)), settings, plan.seed, torch)
        self._variants: dict[tuple[str, str | None], str] = {}

    def of(self, case: Case, built: Built | None) -> str:
        """A build's digest covers the compiler, its flags and every header that it read."""
        if (name := (case.variant, case.revision)) not in self._variants:
            self._variants[name] = typed(self.plan.variant_of(case)).digest()
        workload = self.plan.workload
        problem = workload.essential(case.problem)
        saved = (
            contents([Path(workload.saved_inputs[str(problem[INPUTS])])]) if workload.saved_inputs else None
        )
        return digest(
            self._shared, self._variants[name], built and built.digest, case.params, problem, saved
        )[:16]

"""`kernel: reference`: the workload's own reference, in the problem's dtype."""

from __future__ import annotations

from typing import Any, ClassVar

from slurmbench._kinds.base import Kind, Setting, Subject
from slurmbench._kinds.python import Prepared, PythonCall


class ReferenceVariant(Kind):
    KERNEL: ClassVar[str | None] = "reference"

    def load(self, setting: Setting) -> Subject:
        def function() -> Any:
            return setting.task.code.reference(setting.task.point, setting.device, precise=False)

        return PythonCall(setting, Prepared(), {"function": function})

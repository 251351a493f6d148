"""Journals: files of JSON lines, each with one writer that only appends.

They need no lock, so they work on NFS and Lustre and with two copies of a job at once.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json  # several times quicker than json.loads on lists of samples

Record = dict[str, Any]


def append(path: Path, *records: Record) -> None:
    """Returns once the records are on disk, so that a node may die straight afterwards."""
    lines = "".join(
        json.dumps({**record, "at": time.time()}, ensure_ascii=False, separators=(",", ":")) + "\n"
        for record in records
    )
    with path.open("ab") as file:
        file.write(lines.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())


class Reader:
    """Follows a journal that may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def new_records(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # torn, or still being written
                self._offset += len(line)
                try:
                    record = from_json(line)
                except ValueError:
                    continue  # a crash can leave a hole in a file; that case counts as not run
                if isinstance(record, dict) and "type" in record:
                    yield record

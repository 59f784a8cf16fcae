"""The one log of the keeper and its loops. Loops write to the file, so they outlive the keeper."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from foveate.edge.outputs.lines import older

MAX_BYTES = 4 * 2**20


class Logbook:
    def __init__(self, path: Path) -> None:
        self._path, self.file = path, path.open("a+b", buffering=0)
        self._mark = self._relayed = self._size()

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self.file.write(
                f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace")
            )
        self._mark = self._size()

    def last_error(self) -> str:
        """What a loop said last, since the keeper's own last line."""
        text = os.pread(self.file.fileno(), MAX_BYTES, self._mark).decode(errors="replace")
        _, found, rest = text.rpartition("Error: ")
        return rest.splitlines()[0] if found and rest else " ".join(text.split())[-300:]

    def tend(self) -> None:
        """Passes new lines on to systemd's journal, and keeps the file within its quota."""
        if (size := self._size()) > self._relayed and "JOURNAL_STREAM" in os.environ:
            with contextlib.suppress(OSError):
                os.write(2, os.pread(self.file.fileno(), size - self._relayed, self._relayed))
        self._relayed = size
        if size > MAX_BYTES:
            with contextlib.suppress(OSError):
                shutil.copyfile(self._path, older(self._path))
            self.file.truncate(0)
            self._mark = self._relayed = 0

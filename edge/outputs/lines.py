"""Lines of text, appended to a file that has a quota, or written to stdout."""

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path


def older(path: Path) -> Path:
    """Where the first half of an output's quota goes."""
    return path.with_suffix(f".1{path.suffix}")


def _write(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


class Stdout:
    def __init__(self, when_unread: Callable[[], None]) -> None:
        self._when_unread = when_unread
        # On a terminal it takes the place of the status line, which is then drawn again.
        self._start = b"\r\x1b[K" if os.isatty(1) and os.isatty(2) else b""

    def write(self, line: bytes) -> None:
        try:
            _write(1, self._start + line)
        except BrokenPipeError:
            self._when_unread()


class LogFile:
    def __init__(self, path: Path, quota: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._quota = path, quota
        self._descriptor = self._open()

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)

    def write(self, line: bytes) -> None:
        found = os.fstat(self._descriptor)
        is_full = found.st_size and found.st_size + len(line) > self._quota / 2
        if stat.S_ISREG(found.st_mode) and (is_full or not found.st_nlink):
            with contextlib.suppress(FileNotFoundError):
                self._path.replace(older(self._path))
            old, self._descriptor = self._descriptor, self._open()
            os.close(old)
            found = os.fstat(self._descriptor)
        try:
            _write(self._descriptor, line)
        except OSError:
            with contextlib.suppress(OSError):  # a full disk must not leave half a line
                os.ftruncate(self._descriptor, found.st_size)
            raise

    def close(self) -> None:
        os.close(self._descriptor)

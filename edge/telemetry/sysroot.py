"""The board's `sys`, `proc` and `etc`, which FOVEATE_SYSROOT can move."""

import os
import subprocess
from pathlib import Path


def sysroot() -> Path:
    return Path(os.environ.get("FOVEATE_SYSROOT") or "/")


def read_text(path: Path) -> str | None:
    # Unbuffered: a sleeping sensor gives EAGAIN, which buffered reads turn into a TypeError.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, 2**17).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_number(path: Path) -> int | None:
    try:
        return int(read_text(path) or "")
    except ValueError:
        return None


def command_output(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=2, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None

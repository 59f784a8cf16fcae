"""Results go to stdout, and everything else to stderr."""

import os
import sys
from typing import Any

import msgspec

from foveate.edge.progress import note, printable

__all__ = ["note", "path_text", "say", "say_json", "show"]


def say(line: str) -> None:
    print(printable(line), flush=True)


def say_json(record: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
    sys.stdout.buffer.flush()


def path_text(path: os.PathLike) -> str:
    """JSON cannot hold a file name's bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def show(renderable: Any) -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 120).print(renderable)

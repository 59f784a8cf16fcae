"""Results go to stdout, and everything else to stderr."""

import os
import sys
from typing import Any

import msgspec

from foveate.edge.progress import note, printable

__all__ = ["note", "path_text", "printable", "say", "say_json", "show", "write"]


def say(line: str) -> None:
    print(printable(line), flush=True)


def write(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def say_json(record: Any) -> None:
    write(msgspec.json.encode(record) + b"\n")


def path_text(path: os.PathLike) -> str:
    """JSON cannot hold a file name's bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def show(renderable: Any) -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 120).print(renderable)

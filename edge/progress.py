"""Progress of long jobs, on stderr: a bar on a terminal, an occasional line in a log."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from foveate.edge.secrets import hide

Item = TypeVar("Item")
LOG_EVERY_S = 20
log = logging.getLogger("foveate")


def _without_passwords(record: logging.LogRecord) -> bool:
    record.msg, record.args = hide(record.getMessage()), None
    return True


log.addFilter(_without_passwords)


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Silent unless the `foveate` logger shows INFO, as the CLI makes it."""
    if not log.isEnabledFor(logging.INFO) or total == 0:
        yield from items
    elif sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        yield from progress.track(items, description, total, console=Console(stderr=True))
    else:
        log.info("%s", description)
        started = logged = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - logged > LOG_EVERY_S:
                logged = now
                left = timedelta(seconds=round((now - started) * max(total - done, 0) / done))
                log.info("%s: %d%%, %s left", description, 100 * done / total, left)


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(line: str) -> None:
    """To stderr, which may be a file on a full disk."""
    stamp = time.strftime("%Y-%m-%d %H:%M:%S ") if "FOVEATE_TIMESTAMPS" in os.environ else ""
    with contextlib.suppress(OSError):
        # Looked up each time, because a live display swaps sys.stderr to print above itself.
        sys.stderr.write(f"{stamp}{printable(hide(line))}\n")
        sys.stderr.flush()


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_progress() -> None:
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)

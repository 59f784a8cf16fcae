"""What a loop says to whatever keeps it running: systemd, and the keeper on a board."""

import contextlib
import fcntl
import math
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from foveate.edge.listener import Listener

TURN = "FOVEATE_TURN"
WAITING = b"STATUS=Waiting for the camera"


def notify(message: bytes) -> bool:
    """Whether it was sent. It never waits, and does nothing where nobody listens."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.sendto(
            message, socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
        )
        return True
    return False


class Watchdog(Listener):
    """Readiness and signs of life. They come from the frame loop, so they stop if it hangs.

    A camera that is down is no reason to restart: the loop is alive, and reconnects by itself.
    """

    def __init__(self) -> None:
        self._every_s = float(os.environ.get("WATCHDOG_USEC") or math.inf) / 1e6 / 4
        self._message, self._due = b"READY=1\nWATCHDOG=1", 0.0

    def beat(self) -> None:
        if (now := time.monotonic()) >= self._due and notify(self._message):
            self._message, self._due = b"WATCHDOG=1", now + self._every_s


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """On a board, waits with the model loaded until the release before lets go of the camera."""
    if not (name := os.environ.get(TURN)):
        yield
        return
    with Path(name).open("a") as lock:
        notify(WAITING)
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

"""What a loop says to whatever keeps it running: systemd, and the keeper on a board."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from foveate.edge.listener import Listener

TURN = "FOVEATE_TURN"


class Systemd(Listener):
    """Readiness and the watchdog. They come from the frame loop, so they stop if it hangs.

    A camera that is down is no reason to restart: the loop is alive, and reconnects by itself.
    """

    def __init__(self, address: str) -> None:
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._every_s = int(os.environ.get("WATCHDOG_USEC") or 10**15) / 1e6 / 4
        self._message, self._due = b"READY=1\nWATCHDOG=1", 0.0

    def beat(self) -> None:
        if (now := time.monotonic()) >= self._due:
            with contextlib.suppress(OSError):  # the next beat tries again
                self._socket.sendto(self._message, self._address)
                self._message, self._due = b"WATCHDOG=1", now + self._every_s

    def close(self) -> None:
        self._socket.close()


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """On a board, waits with the model loaded until the release before lets go of the camera."""
    if not (name := os.environ.get(TURN)):
        yield
        return
    with Path(name).open("a") as lock:
        Path(f"{name}.waiting").write_text(str(os.getpid()))
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

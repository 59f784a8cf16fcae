"""Names that one process on this machine holds at a time, until it ends in any way."""

import errno
import fcntl
import hashlib
import itertools
import socket
import sys
from contextlib import ExitStack

from foveate.edge.control.sockets import socket_folder


def _hold(key: str, held: ExitStack) -> None:
    if sys.platform == "linux":  # an abstract socket is seen by every user's loops
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0foveate-{key}")
    else:
        socket_folder().mkdir(0o750, parents=True, exist_ok=True)
        lock = held.enter_context((socket_folder() / f"{key}.lock").open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def digest(*parts: object, length: int = 16) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]


def claim(scope: object, held: ExitStack, *choices: str) -> str:
    """The first choice that is free, or else the last with a number. `held` lets it go."""
    numbered = (f"{choices[-1]}-{number}" for number in itertools.count(2))
    names = itertools.chain(choices, numbered)
    while True:
        try:
            _hold(digest(scope, name := next(names)), held)
            return name
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EWOULDBLOCK):
                raise

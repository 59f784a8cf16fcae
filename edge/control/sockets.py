"""Finding and reaching a running loop. A board's installer uses this with no other package."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from foveate.edge.errors import FoveateError

SERVICE_FOLDER = Path("/run/foveate")
TIMEOUT_S = 5.0
RECONFIGURED = b"reconfigured"  # the one request that is no change of limits


def socket_folder() -> Path:
    if chosen := os.environ.get("FOVEATE_RUNTIME_DIR"):
        return Path(chosen)
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime, "foveate")
    return Path(tempfile.gettempdir(), f"foveate-{os.getuid()}")


@contextlib.contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes, so on Linux it goes through the open folder."""
    if not hasattr(os, "O_PATH"):
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listening(path: Path) -> socket.socket:
    """For this user and group alone."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listener.bind(address)
    path.chmod(0o660)  # nobody can connect before `listen`, so the mode is never too wide
    listener.listen()
    return listener


def exchange(path: Path, line: bytes, timeout_s: float | None = TIMEOUT_S) -> bytes:
    with _connected(path) as client, client.makefile("rb") as lines:
        client.settimeout(timeout_s)
        client.sendall(line + b"\n")
        return lines.readline()


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as client, _address(path) as address:
        client.settimeout(TIMEOUT_S)
        client.connect(address)
        yield client


def is_live(path: Path) -> bool:
    try:
        with _connected(path):
            return True
    except PermissionError:
        raise FoveateError(f"Only the user and group of the loop at {path} may reach it.") from None
    except OSError:  # left by a loop that was killed
        return False


def live_loops(pid: int | None = None) -> list[Path]:
    folders = [socket_folder()] + [SERVICE_FOLDER] * ("FOVEATE_RUNTIME_DIR" not in os.environ)
    found = sorted({path for folder in folders for path in folder.glob(f"{pid or '*'}.sock")})
    return list(filter(is_live, found))

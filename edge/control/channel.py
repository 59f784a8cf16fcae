"""The socket through which `foveate budget` and `foveate status` reach a running loop.

One JSON line goes each way. Only the loop's own user and group can open the socket.
"""

import contextlib
import os
import socket
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.records import Status

SERVICE_FOLDER = Path("/run/foveate")
MAX_REQUEST_BYTES = 4096
TIMEOUT_S = 5.0
Changes = dict[str, float | None]  # fields of Budget; None clears one


class _Reply(msgspec.Struct):
    status: Status | None = None
    error: str = ""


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


class Server:
    def __init__(self, answer: Callable[[Changes], Status]) -> None:
        folder = socket_folder()
        folder.mkdir(0o750, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise FoveateError(f"{folder} is another user's. Set FOVEATE_RUNTIME_DIR to your own.")
        self.path, self._answer = folder / f"{os.getpid()}.sock", answer
        self.path.unlink(missing_ok=True)
        self._closing = False
        self._listener = socket.socket(socket.AF_UNIX)
        with _address(self.path) as address:
            self._listener.bind(address)
        # Nobody can connect before `listen`, so the mode is never too wide.
        self.path.chmod(stat.S_IRUSR | stat.S_IWUSR | stat.S_IRGRP | stat.S_IWGRP)
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, name="control", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while not self._closing:
            with contextlib.suppress(OSError), self._listener.accept()[0] as client:
                client.settimeout(1)
                with client.makefile("rb") as lines:
                    request = lines.readline(MAX_REQUEST_BYTES)
                client.sendall(msgspec.json.encode(self._reply(request)) + b"\n")

    def _reply(self, request: bytes) -> _Reply:
        try:
            return _Reply(self._answer(msgspec.json.decode(request, type=Changes)))
        except (msgspec.DecodeError, UnicodeError, FoveateError, TypeError, OSError) as error:
            return _Reply(error=str(error))

    def close(self) -> None:
        self._closing = True
        _is_live(self.path)  # wakes the thread
        self._thread.join(TIMEOUT_S)
        self._listener.close()
        self.path.unlink(missing_ok=True)


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as client, _address(path) as address:
        client.settimeout(TIMEOUT_S)
        client.connect(address)
        yield client


def _is_live(path: Path) -> bool:
    try:
        with _connected(path):
            return True
    except PermissionError:
        raise FoveateError(f"Only the user and group of the loop at {path} may reach it.") from None
    except OSError:  # left by a loop that was killed
        return False


def _find(pid: int | None) -> Path:
    folders = [socket_folder()] + [SERVICE_FOLDER] * ("FOVEATE_RUNTIME_DIR" not in os.environ)
    found = sorted({path for folder in folders for path in folder.glob(f"{pid or '*'}.sock")})
    live = list(filter(_is_live, found))
    if not live:
        raise FoveateError("No loop is running here. Start one with `foveate run`.")
    if len(live) > 1:
        pids = ", ".join(path.stem for path in live)
        raise FoveateError(f"Several loops are running. Choose one with --pid: {pids}.")
    return live[0]


def ask(changes: Changes, pid: int | None = None) -> Status:
    """Apply `changes`, which may be none, and return the loop's status."""
    try:
        with _connected(_find(pid)) as client, client.makefile("rb") as lines:
            client.sendall(msgspec.json.encode(changes) + b"\n")
            reply = msgspec.json.decode(lines.readline(), type=_Reply)
    except (OSError, msgspec.DecodeError) as error:
        raise FoveateError(f"The running loop did not answer: {error}") from None
    if reply.status is None:
        raise FoveateError(reply.error)
    return reply.status

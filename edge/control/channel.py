"""The socket through which `foveate budget` and `foveate status` reach a running loop.

One JSON line goes each way. Only the loop's own user and group can open the socket.
"""

import contextlib
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from foveate.edge.control.sockets import (
    RECONFIGURED,
    TIMEOUT_S,
    exchange,
    is_live,
    listening,
    live_loops,
    socket_folder,
)
from foveate.edge.errors import FoveateError
from foveate.edge.records import CameraStatus, Status

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

MAX_REQUEST_BYTES = 4096
Changes = dict[str, float | None]  # fields of Budget; None clears one


class _Reply(msgspec.Struct):
    status: Status | None = None
    error: str = ""
    view_token: str | None = None  # apart from the status, which users print and share


class Server:
    def __init__(self, loop: "Loop") -> None:
        folder = socket_folder()
        folder.mkdir(0o750, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise FoveateError(f"{folder} is another user's. Set FOVEATE_RUNTIME_DIR to your own.")
        self.path, self._loop = folder / f"{os.getpid()}.sock", loop
        self._listener, self._closing = listening(self.path), False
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
            if request.strip() == RECONFIGURED:
                self._loop.restore_configured_budget()
            elif changes := msgspec.json.decode(request, type=Changes):
                self._loop.change_budget(changes)
            return _Reply(self._loop.status(), view_token=self._loop.view_token)
        except (msgspec.DecodeError, UnicodeError, FoveateError, TypeError, OSError) as error:
            return _Reply(error=str(error))

    def close(self) -> None:
        self._closing = True
        is_live(self.path)  # wakes the thread
        self._thread.join(TIMEOUT_S)
        self._listener.close()
        self.path.unlink(missing_ok=True)


def decode_reply(line: bytes) -> tuple[Status, str | None]:
    try:
        reply = msgspec.json.decode(line, type=_Reply)
    except msgspec.DecodeError as error:
        raise FoveateError(f"The running loop did not answer: {error}") from None
    if reply.status is None:
        raise FoveateError(reply.error)
    return reply.status, reply.view_token


def _ask_at(path: Path, changes: Changes) -> tuple[Status, str | None]:
    try:
        return decode_reply(exchange(path, msgspec.json.encode(changes)))
    except OSError as error:
        raise FoveateError(f"The running loop did not answer: {error}") from None


def running() -> dict[Path, Status]:
    """The loops that this user can reach, and that answer."""
    found = {}
    with contextlib.suppress(FoveateError):
        for path in live_loops():
            with contextlib.suppress(FoveateError):
                found[path] = _ask_at(path, {})[0]
    return found


def in_words(loops: dict[Path, Status]) -> list[str]:
    names = {path: ", ".join(c.name for c in one.named_cameras()) for path, one in loops.items()}
    return [f"{names[path] or one.source} (pid {path.stem})" for path, one in loops.items()]


def other_loops(pid: int | str) -> list[str]:
    return in_words({path: one for path, one in running().items() if path.stem != str(pid)})


def check_camera(status: Status, name: str) -> CameraStatus:
    for camera in status.cameras:
        if camera.name.casefold() == name.casefold():
            return camera
    names = ", ".join(camera.name for camera in status.cameras)
    raise FoveateError(f"No running camera is called {name!r}. There are: {names or 'none'}.")


def _find_loop(pid: int | None, camera: str | None) -> Path:
    if not (paths := live_loops(pid)):
        raise FoveateError("No loop is running here. Start one with `foveate run`.")
    if len(paths) == 1:
        return paths[0]
    loops, wanted = running(), (camera or "").casefold()
    having = [p for p, one in loops.items() if wanted in (c.name.casefold() for c in one.cameras)]
    if len(having) != 1:
        choices = "; ".join(in_words(loops))
        raise FoveateError(f"Several loops are running. Choose with --camera or --pid: {choices}.")
    return having[0]


def ask(
    changes: Changes, pid: int | None = None, camera: str | None = None
) -> tuple[Status, str | None]:
    """Apply `changes`, which may be none. Gives the loop's status, and its view's token."""
    path = _find_loop(pid, camera)
    if camera:
        check_camera(_ask_at(path, {})[0], camera)
    status, token = _ask_at(path, changes)
    status.other_loops = other_loops(path.stem)
    return status, token

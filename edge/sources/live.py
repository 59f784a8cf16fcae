"""A live camera, which may go away and come back any number of times."""

import fcntl
import math
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from typing import BinaryIO

import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.secrets import hide, without_secrets
from foveate.edge.sources import capture
from foveate.edge.sources.capture import Reply
from foveate.edge.sources.drivers import Camera
from foveate.edge.sources.frames import LONGEST_WAIT_S, USUAL_FPS, Frame, Pause

ANSWER_S = 20.0  # the process answers twice a second, once Python has started
STEADY_S = 1.0  # a connection that lasted this long resets the back-off
MOST_OUTPUT_BYTES, LONGEST_REASON = 2**16, 400
COMPLAINT = re.compile(r"error|fail|cannot|can't|unable|denied|busy|timed out|no such", re.I)
LOG_PREFIX = re.compile(r"^(\[[^]]*\]\s*)*(global \S+( \(\d+\))? \S+ )?(OpenCV \| )?")
ENVIRONMENT = {
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_LOG_LEVEL": "WARNING",
}


def _shared_file() -> BinaryIO:
    if hasattr(os, "memfd_create"):  # never on a disk, which video would wear out
        return os.fdopen(os.memfd_create("foveate"), "r+b")
    return tempfile.TemporaryFile()


class _Process:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(ANSWER_S)
        self._lines = self._channel.makefile("rb")
        self._shared, self._output, self._complaint = _shared_file(), _shared_file(), ""
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # so that it can be emptied
        with theirs:
            shared = theirs.fileno(), self._shared.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-m", capture.__name__, *map(str, shared)],
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # Ctrl-C is the loop's to handle
                env=os.environ | ENVIRONMENT,
            )
        self._opened = False
        self.cpu_s = 0.0

    def ask(self, camera: Camera, not_before: float) -> Reply:
        # Through the socket, since any user can read a process's arguments.
        opening = b"" if self._opened else msgspec.json.encode(camera) + b"\n"
        self._opened = True
        try:
            self._channel.sendall(opening + f"{not_before}\n".encode())
            reply = msgspec.json.decode(self._lines.readline(), type=Reply)
        except (OSError, msgspec.DecodeError):
            reply = Reply("lost", "its driver crashed or hung", cpu_s=self.cpu_s)
        self.cpu_s = reply.cpu_s
        self._listen(reply)
        if reply.fault and self._complaint:
            reply.fault = f"{reply.fault.rstrip('.')} ({self._complaint})"
        return reply

    def _listen(self, reply: Reply) -> None:
        """Keeps the driver's first complaint since the last frame. Later ones follow from it."""
        if output := os.pread(self._output.fileno(), MOST_OUTPUT_BYTES, 0):
            os.ftruncate(self._output.fileno(), 0)
        if reply.kind == "frame":
            self._complaint = ""
        elif not self._complaint:
            lines = filter(COMPLAINT.search, output.decode(errors="replace").splitlines())
            said = without_secrets(hide(LOG_PREFIX.sub("", next(lines, ""))))
            self._complaint = said.strip()[:LONGEST_REASON]

    def pixels(self, shape: tuple[int, ...]) -> np.ndarray:
        image = np.empty(shape, np.uint8)
        os.preadv(self._shared.fileno(), [image.data], 0)
        return image

    def close(self) -> None:
        """Gently first: a Jetson's camera daemon does not get over a client that is killed."""
        for handle in (self._lines, self._channel, self._shared, self._output):
            handle.close()
        try:
            self._process.wait(capture.RELEASE_S + 2 * LONGEST_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class Live:
    unreadable, every_frame = 0, False

    def __init__(self, name: str, camera: Camera, wait: bool) -> None:
        """Without `wait`, a camera that is missing at the start is an error."""
        self.name, self._camera, self._wait = name, camera, wait
        self.period_s = self._own_period_s = 1 / (camera.fps or USUAL_FPS)
        self._process: _Process | None = _Process()  # it starts while the model loads
        self._fault: str | None = None
        self._first_number = self._next_number = 0
        self._taken = self._retry = -math.inf
        self._connected, self._delay_s, self._past_cpu_s = math.inf, capture.FIRST_RETRY_S, 0.0

    @property
    def cpu_s(self) -> float:
        process = self._process
        return self._past_cpu_s + (process.cpu_s if process else 0)

    def start(self) -> None:
        while not self._wait:
            reply = self._ask(-math.inf)
            if reply.kind in ("down", "lost"):
                raise FoveateError(f"Cannot open {self.name}: {self._fault}.")
            if reply.kind == "frame":
                self._first_number = -reply.number - 1
                return

    def _ask(self, not_before: float) -> Reply:
        self._process = self._process or _Process()
        reply = self._process.ask(self._camera, not_before)
        if reply.kind == "refused":
            raise FoveateError(hide(reply.fault))
        if reply.kind == "frame" and not self._camera.framing.reference:
            framing = self._camera.framing.pinned(reply.size)  # for the processes that follow
            self._camera = msgspec.structs.replace(self._camera, framing=framing)
        if reply.kind != "wait":
            self._fault = without_secrets(hide(reply.fault)).rstrip(".") or None
        return reply

    def next(self, not_before: float, stop: threading.Event) -> Frame | Pause | None:
        if self._process and self._retry > -math.inf:
            self.close()  # only now, so that the loss was reported at once
        if stop.wait(min(max(self._retry - time.monotonic(), 0), LONGEST_WAIT_S)):
            return None
        if time.monotonic() < self._retry:
            return Pause(self._fault)
        self._retry = -math.inf
        # A camera may refuse the rate, and then frames are passed over to keep it.
        spacing_s = self.period_s - self._own_period_s / 2 if self._camera.fps else 0
        reply = self._ask(max(not_before, self._taken + spacing_s))
        if reply.kind == "lost":
            now = time.monotonic()
            steady = now - self._connected > STEADY_S
            self._delay_s = 0 if steady else min(2 * self._delay_s + 0.1, capture.LAST_RETRY_S)
            self._retry, self._connected = now + self._delay_s, math.inf
            self._first_number = self._next_number
        if reply.kind != "frame":
            return Pause(self._fault)
        assert self._process is not None
        self._own_period_s = reply.period_s or self._own_period_s
        self.period_s = max(self._own_period_s, 1 / (self._camera.fps or math.inf))
        self._taken, self._connected = reply.captured, min(self._connected, reply.captured)
        number = self._first_number + reply.number
        self._next_number = number + 1
        kept, masks = self._camera.framing.place(reply.size)
        image = self._process.pixels((kept.y1 - kept.y0, kept.x1 - kept.x0, 3))
        return Frame(number, image, reply.captured, reply.captured, kept[:2], masks)

    def close(self) -> None:
        if process := self._process:
            self._process, self._past_cpu_s = None, self.cpu_s
            process.close()

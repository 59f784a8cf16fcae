"""The process that holds a local camera: python -m foveate.edge.sources.capture SOCKET PIXELS

A driver may hang for ever, leak, crash, or print a password. Here that harms nothing, since this
process can be ended and its output is never shown as it is. It serves one connection of the
camera, and exits when the loop's end of the socket closes, however the loop died.
"""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import BinaryIO

import cv2
import msgspec
import numpy as np

from foveate.edge import lazy_images
from foveate.edge.lazy_images import LazyImage
from foveate.edge.secrets import hide, without_secrets
from foveate.edge.sources.draining import RELEASE_S, Drain, Reply
from foveate.edge.sources.drivers import Camera, open_driver
from foveate.edge.sources.frames import LONGEST_WAIT_S, CpuTime, Pace

ANSWER_S = 20.0  # the process answers twice a second, once Python has started
MOST_OUTPUT_BYTES, LONGEST_REASON = 2**16, 400
COMPLAINT = re.compile(r"error|fail|cannot|can't|unable|denied|busy|timed out|no such", re.I)
LOG_PREFIX = re.compile(r"^(\[[^]]*\]\s*)*(global \S+( \(\d+\))? \S+ )?(OpenCV \| )?")
ENVIRONMENT = {
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_LOG_LEVEL": "WARNING",
}
Answer = tuple[Reply, tuple[int, ...], float]  # with the shared pixels' shape, and its CPU seconds


def _shared_file() -> BinaryIO:
    if hasattr(os, "memfd_create"):  # never on a disk, which video would wear out
        return os.fdopen(os.memfd_create("foveate"), "r+b")
    return tempfile.TemporaryFile()


class CaptureProcess:
    """The loop's end."""

    def __init__(self, camera: Camera) -> None:
        self._is_planar, self.cpu = camera.kind == "nvdec", CpuTime()
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(ANSWER_S)
        self._lines = self._channel.makefile("rb")
        self._shared, self._output, self._complaint = _shared_file(), _shared_file(), ""
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # so that it can be emptied
        with theirs:
            shared = theirs.fileno(), self._shared.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, shared)],
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # Ctrl-C is the loop's to handle
                env=os.environ | ENVIRONMENT,
            )
        # Through the socket, since any user can read a process's arguments.
        self._opening = msgspec.json.encode(camera) + b"\n"

    def ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]:
        opening, self._opening = self._opening, b""
        try:
            self._channel.sendall(opening + f"{pace.not_before}\n".encode())
            reply, shape, cpu_s = msgspec.json.decode(self._lines.readline(), type=Answer)
            self.cpu = CpuTime(processes_s=cpu_s)
        except (OSError, msgspec.DecodeError):
            reply, shape = Reply("lost", "its driver crashed or hung"), ()
        self._listen(reply)
        if reply.fault and self._complaint:
            reply.fault = f"{reply.fault.rstrip('.')} ({self._complaint})"
        return reply, self._image(shape) if shape else None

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

    def _image(self, shape: tuple[int, ...]) -> LazyImage:
        pixels = np.empty(shape, np.uint8)
        os.preadv(self._shared.fileno(), [pixels.data], 0)
        if self._is_planar:
            return lazy_images.from_i420(pixels)
        conversion = cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB
        return lazy_images.from_packed(pixels, conversion)

    def close(self) -> None:
        """Gently first: a Jetson's camera daemon does not get over a client that is killed."""
        for handle in (self._lines, self._channel, self._shared, self._output):
            handle.close()
        try:
            self._process.wait(RELEASE_S + 2 * LONGEST_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _serve(channel: socket.socket, shared: int) -> None:
    """The first line names the camera. Each later one asks for a frame not before a time."""
    with channel.makefile("rb") as lines:
        camera = msgspec.json.decode(lines.readline(), type=Camera)
        drain = Drain(partial(open_driver, camera), camera.fps)
        try:
            for line in lines:
                reply, pixels = drain.answer(Pace(float(line)))
                if pixels is not None:
                    os.pwrite(shared, np.ascontiguousarray(pixels).data, 0)
                answer = reply, () if pixels is None else pixels.shape, time.process_time()
                channel.sendall(msgspec.json.encode(answer) + b"\n")
        finally:
            drain.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    finally:
        os._exit(0)  # a thread may be stuck in the driver

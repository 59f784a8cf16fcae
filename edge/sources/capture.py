"""The process that holds a camera: python -m foveate.edge.sources.capture SOCKET PIXELS

A driver may hang for ever, leak, crash, or print a password. Here that harms nothing, since this
process can be ended and its output is never shown as it is. It serves one connection of the
camera, and exits when the loop's end of the socket closes, however the loop died.
"""

import math
import os
import signal
import socket
import sys
import threading
import time
from typing import Literal

import cv2
import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.sources.drivers import OPEN_TIMEOUT_S, Camera, Unavailable, open_driver
from foveate.edge.sources.frames import LONGEST_WAIT_S, Size

STALL_S, STALL_PERIODS = 3.0, 4
FIRST_RETRY_S, LAST_RETRY_S = 0.2, 1.5
RELEASE_S = 1.5
RATE_FRAMES = 60


class Reply(msgspec.Struct):
    # "down": it is trying again. "lost": it needs a new process. "refused": it never can work.
    kind: Literal["frame", "wait", "down", "lost", "refused"]
    fault: str = ""
    number: int = 0
    captured: float = 0.0
    size: Size = (0, 0)  # of the whole frame. The shared file has its region, in RGB
    period_s: float | None = None
    cpu_s: float = 0.0


class _Drain:
    """A thread empties the driver's queue, and converts only the frames that may be wanted."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._news, self._stop = camera, threading.Condition(), threading.Event()
        self._framing = camera.framing
        self._trouble: Reply | None = None
        self._newest: tuple[int, float, np.ndarray] | None = None
        self._not_before, self._period_s, self._has_worked = -math.inf, 0.0, False
        self._patience = time.monotonic() + OPEN_TIMEOUT_S + STALL_S
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            try:
                self._read()
                return self._report(Reply("lost", "it stopped sending frames"))
            except Unavailable as error:
                if self._has_worked:
                    return self._report(Reply("lost", str(error)))
                self._report(Reply("down", str(error)))
            except FoveateError as error:
                return self._report(Reply("refused", str(error)))
            except Exception as error:  # whatever a driver raises, a new process may cure
                return self._report(Reply("lost", f"its driver raised {error!r}"))
            self._patience = time.monotonic() + delay_s + OPEN_TIMEOUT_S + STALL_S
            if self._stop.wait(delay_s):
                return None
            delay_s = min(2 * delay_s, LAST_RETRY_S)

    def _report(self, trouble: Reply) -> None:
        with self._news:
            self._trouble = trouble
            self._news.notify()

    def _read(self) -> None:
        driver, number, last = open_driver(self._camera), 0, math.nan
        try:
            while not self._stop.is_set() and driver.grab():
                now = time.monotonic()
                if number:
                    self._period_s += (now - last - self._period_s) / min(number, RATE_FRAMES)
                # Until its rate is known, a slow camera must not pass for a stalled one.
                usual_s = self._period_s if number > 3 else max(1 / (self._camera.fps or 1), 2)
                self._patience, last = now + max(STALL_S, STALL_PERIODS * usual_s), now
                found, pixels = driver.retrieve() if now >= self._not_before else (False, None)
                with self._news:
                    self._trouble, self._has_worked = None, True
                    if found and pixels is not None:
                        self._newest = number, now, pixels
                        self._news.notify()
                number += 1
        finally:
            driver.release()

    def answer(self, not_before: float, shared: int) -> Reply:
        self._not_before = not_before

        def fresh() -> bool:
            return self._newest is not None and self._newest[1] >= not_before

        with self._news:
            if not fresh() and (not self._trouble or self._trouble.kind == "down"):
                self._news.wait(LONGEST_WAIT_S)
            newest, self._newest = self._newest if fresh() else None, None
        if time.monotonic() > self._patience:
            return Reply("lost", "it has stalled")
        if newest is None:
            return self._trouble or Reply("wait")
        number, captured, pixels = newest
        pixels = self._framing.orient(pixels)
        size = pixels.shape[1], pixels.shape[0]
        try:
            self._framing = self._framing.pinned(size)
        except FoveateError as error:
            return Reply("refused", str(error))
        pixels = self._framing.place(size)[0].window(pixels)
        rgb = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB)
        os.pwrite(shared, rgb.data, 0)
        period_s = self._period_s if number >= 10 else None
        return Reply("frame", "", number, captured, size, period_s)

    def close(self) -> None:
        self._stop.set()
        self._thread.join(RELEASE_S)


def _serve(channel: socket.socket, shared: int) -> None:
    """The first line names the camera. Each later one asks for a frame not before a time."""
    with channel.makefile("rb") as lines:
        drain = _Drain(msgspec.json.decode(lines.readline(), type=Camera))
        try:
            for line in lines:
                reply = drain.answer(float(line), shared)
                reply.cpu_s = time.process_time()
                channel.sendall(msgspec.json.encode(reply) + b"\n")
        finally:
            drain.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    finally:
        os._exit(0)  # a thread may be stuck in the driver

"""A live camera, which may go away and come back any number of times."""

import math
import threading
import time
from collections.abc import Callable
from typing import Protocol

from foveate.edge.errors import FoveateError
from foveate.edge.lazy_images import LazyImage
from foveate.edge.secrets import hide, without_secrets
from foveate.edge.sources.draining import FIRST_RETRY_S, LAST_RETRY_S, Reply
from foveate.edge.sources.frames import (
    LONGEST_WAIT_S,
    USUAL_FPS,
    CpuTime,
    Frame,
    Framer,
    Framing,
    Pace,
    Pause,
)

STEADY_S = 1.0  # a connection that lasted this long resets the back-off


class Connection(Protocol):
    """It keeps trying until the camera is there, and serves until that is lost."""

    @property
    def cpu(self) -> CpuTime: ...

    def ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]: ...

    def close(self) -> None: ...


class Live:
    unreadable, every_frame = 0, False

    def __init__(
        self,
        name: str,
        connect: Callable[[], Connection],
        framing: Framing,
        fps: float | None,
        wait: bool,
    ) -> None:
        """Without `wait`, a camera that is missing at the start is an error."""
        self.name, self._connect, self._fps, self._wait = name, connect, fps, wait
        self.period_s = self._own_period_s = 1 / (fps or USUAL_FPS)
        self._connection: Connection | None = connect()  # it starts while the model loads
        self._framer, self._past_cpu = Framer(framing), CpuTime()
        self._fault: str | None = None
        self._first_number = self._next_number = 0
        self._taken = self._retry = -math.inf
        self._connected, self._delay_s = math.inf, FIRST_RETRY_S

    @property
    def cpu(self) -> CpuTime:
        connection = self._connection
        return self._past_cpu.plus(connection.cpu) if connection else self._past_cpu

    def start(self) -> None:
        while not self._wait:
            reply, image = self._ask(Pace())
            if reply.kind in ("down", "lost"):
                raise FoveateError(f"Cannot open {self.name}: {self._fault}.")
            if image:
                self._framer(image)  # a region that leaves the frame is an error at once
                self._first_number = -reply.number - 1
                return

    def _ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]:
        self._connection = self._connection or self._connect()
        reply, image = self._connection.ask(pace)
        if reply.kind == "refused":
            raise FoveateError(hide(reply.fault))
        if reply.kind != "wait":
            self._fault = without_secrets(hide(reply.fault)).rstrip(".") or None
        return reply, image

    def next(self, pace: Pace, stop: threading.Event) -> Frame | Pause | None:
        if self._retry > -math.inf:
            self.close()  # only now, so that the loss was reported at once
            stop.wait(min(max(self._retry - time.monotonic(), 0), LONGEST_WAIT_S))
        if stop.is_set():
            return None
        if time.monotonic() < self._retry:
            return Pause(self._fault)
        self._retry = -math.inf
        if self._fps:  # a camera may refuse the rate, and then frames are passed over to keep it
            due = self._taken + self.period_s - self._own_period_s / 2
            interval_s = max(pace.interval_s, self.period_s)
            pace = pace._replace(not_before=max(pace.not_before, due), interval_s=interval_s)
        reply, image = self._ask(pace)
        if reply.kind == "lost":
            now = time.monotonic()
            steady = now - self._connected > STEADY_S
            self._delay_s = 0 if steady else min(2 * self._delay_s + 0.1, LAST_RETRY_S)
            self._retry, self._connected = now + self._delay_s, math.inf
            self._first_number = self._next_number
        if image is None:
            return Pause(self._fault)
        self._own_period_s = reply.period_s or self._own_period_s
        self.period_s = max(self._own_period_s, 1 / (self._fps or math.inf))
        self._taken, self._connected = reply.captured, min(self._connected, reply.captured)
        number = self._first_number + reply.number
        self._next_number = number + 1
        framed, origin, masks = self._framer(image)
        return Frame(number, framed, reply.captured, reply.captured, origin, masks)

    def close(self) -> None:
        if connection := self._connection:
            self._connection, self._past_cpu = None, self.cpu
            connection.close()

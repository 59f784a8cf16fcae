"""A thread that empties a camera's queue, so that the frame which is taken is the newest."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, Literal, Protocol, TypeVar

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.sources.frames import LONGEST_WAIT_S, USUAL_FPS, Pace

OPEN_TIMEOUT_S, READ_TIMEOUT_S = 15, 10  # opening a stream waits for its first key frame
STALL_S, STALL_PERIODS = 3.0, 4
FIRST_RETRY_S, LAST_RETRY_S = 0.2, 1.5
RELEASE_S = 1.5
RATE_FRAMES = 60
Pixels = TypeVar("Pixels", covariant=True)


class Unavailable(Exception):
    """The camera is not there now, but may come back. A `FoveateError` would not pass."""


class Driver(Protocol[Pixels]):
    def grab(self) -> bool:
        """Waits for the next frame. False once there will be none."""

    def retrieve(self, pace: Pace, period_s: float, is_wanted: bool) -> Pixels | None:
        """Called after each `grab`, since later frames may be built on one that is not wanted."""

    def release(self) -> None: ...


class Reply(msgspec.Struct):
    # "down": it is trying again. "lost": it needs a new connection. "refused": it never can work.
    kind: Literal["frame", "wait", "down", "lost", "refused"]
    fault: str = ""
    number: int = 0
    captured: float = 0.0
    period_s: float | None = None


class Drain(Generic[Pixels]):
    """It serves one connection of the camera."""

    def __init__(self, open_driver: Callable[[], Driver[Pixels]], fps: float | None) -> None:
        self._open_driver, self._news = open_driver, threading.Condition()
        self._stop, self._slowest_s = threading.Event(), max(1 / (fps or 1), 2)
        self._trouble: Reply | None = None
        self._newest: tuple[int, float, Pixels] | None = None
        self._pace, self._period_s, self._has_worked = Pace(), 1 / USUAL_FPS, False
        self._patience = time.monotonic() + OPEN_TIMEOUT_S + STALL_S
        self.cpu_s = 0.0
        self._thread = threading.Thread(target=self._run, name="camera", daemon=True)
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
            except Exception as error:  # whatever a driver raises, a new start may cure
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
        driver, number, last = self._open_driver(), 0, math.nan
        try:
            while not self._stop.is_set() and driver.grab():
                now, pace = time.monotonic(), self._pace
                if number:
                    self._period_s += (now - last - self._period_s) / min(number, RATE_FRAMES)
                # Until its rate is known, a slow camera must not pass for a stalled one.
                usual_s = self._period_s if number > 3 else self._slowest_s
                self._patience, last = now + max(STALL_S, STALL_PERIODS * usual_s), now
                pixels = driver.retrieve(pace, self._period_s, now >= pace.not_before)
                if pixels is not None:
                    with self._news:
                        self._trouble, self._has_worked = None, True
                        self._newest, self.cpu_s = (number, now, pixels), time.thread_time()
                        if now >= self._pace.not_before:
                            self._news.notify()
                number += 1
        finally:
            driver.release()

    def answer(self, pace: Pace, wait_s: float = LONGEST_WAIT_S) -> tuple[Reply, Pixels | None]:
        self._pace = pace

        def fresh() -> bool:
            return self._newest is not None and self._newest[1] >= pace.not_before

        with self._news:
            if not fresh() and (not self._trouble or self._trouble.kind == "down"):
                self._news.wait(wait_s)
            newest, self._newest = self._newest if fresh() else None, None
        if time.monotonic() > self._patience:
            return Reply("lost", "it has stalled"), None
        if newest is None:
            return self._trouble or Reply("wait"), None
        number, captured, pixels = newest
        period_s = self._period_s if number >= 10 else None
        return Reply("frame", "", number, captured, period_s), pixels

    def close(self) -> None:
        self._stop.set()
        self._thread.join(RELEASE_S)

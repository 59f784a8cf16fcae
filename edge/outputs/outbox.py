"""Hands work from the loop to a thread, through a queue of bounded length."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from foveate.edge.progress import log

Item = TypeVar("Item")
FLUSH_S = 2.0
FIRST_RETRY_S, LAST_RETRY_S = 0.5, 30.0
WARN_EVERY_S = 600.0


class Refused(OSError):
    """Trying the same item again would not help."""


class Unreachable(OSError):
    """The connection has said why already."""


class Faults:
    """Logs an output's faults, but not each one."""

    def __init__(self, output: str) -> None:
        self._output, self._due = output, 0.0

    def note(self, error: Exception) -> None:
        if (now := time.monotonic()) >= self._due and not isinstance(error, Unreachable):
            self._due = now + WARN_EVERY_S
            log.warning("The %s output fails, and recognition goes on: %s", self._output, error)


class Outbox(Generic[Item]):
    """When it is full the oldest item is dropped, unless it is `lossless` and so waits."""

    def __init__(
        self,
        name: str,
        deliver: Callable[[Item], object],
        length: int,
        lossless: bool = False,
        fresh_s: float = 0,
    ) -> None:
        """With `fresh_s`, an item is retried until it is that old, and never later."""
        self.name, self.lost = name, 0
        self.has_failed = False  # the system refused an item, as a full disk does
        self._deliver, self._lossless, self._fresh_s = deliver, lossless, fresh_s
        self._items: deque[tuple[float, Item]] = deque(maxlen=length)
        self._news, self._closing = threading.Condition(), threading.Event()
        self._faults = Faults(name)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        with self._news:
            while self._lossless and len(self._items) == self._items.maxlen:
                self._news.wait()
            self.lost += len(self._items) == self._items.maxlen
            self._items.append((time.monotonic() + (self._fresh_s or math.inf), item))
            self._news.notify_all()

    def _run(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._items or self._closing.is_set())
                if not self._items:
                    return
                stale_at, item = self._items.popleft()
                self._news.notify_all()
            is_sent = self._send(item, stale_at)
            self.lost += not is_sent

    def _send(self, item: Item, stale_at: float) -> bool:
        delay_s = FIRST_RETRY_S
        while time.monotonic() < stale_at:
            try:
                self._deliver(item)
                return True
            except Exception as error:  # an output's fault must never end its thread
                self._note(error)
                if not self._fresh_s or isinstance(error, Refused) or self._closing.is_set():
                    break
            self._closing.wait(min(delay_s, stale_at - time.monotonic()))
            delay_s = min(2 * delay_s, LAST_RETRY_S)
        return False

    def _note(self, error: Exception) -> None:
        self.has_failed |= getattr(error, "errno", None) is not None
        self._faults.note(error)

    def close(self, finish: Callable[[], object] = lambda: None, flush_s: float = FLUSH_S) -> None:
        """`finish` is only called if everything was dealt with in time, as only then is it safe."""
        self._closing.set()
        with self._news:
            self._news.notify_all()
        self._thread.join(None if self._lossless else flush_s)
        if not self._thread.is_alive():
            try:
                finish()
            except Exception as error:
                self._note(error)

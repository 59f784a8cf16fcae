"""Hands work from the loop to a thread, through a queue of bounded length."""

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


class Outbox(Generic[Item]):
    """When it is full the oldest item is dropped, unless it is `lossless` and so waits."""

    def __init__(
        self,
        name: str,
        deliver: Callable[[Item], object],
        length: int,
        lossless: bool = False,
        retry: bool = False,
    ) -> None:
        self.name, self.lost = name, 0
        self.has_failed = False  # the system refused an item, as a full disk does
        self._deliver, self._lossless, self._retry = deliver, lossless, retry
        self._items: deque[Item] = deque(maxlen=length)
        self._news, self._closing = threading.Condition(), threading.Event()
        self._warn_at = 0.0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        with self._news:
            while self._lossless and len(self._items) == self._items.maxlen:
                self._news.wait()
            self.lost += len(self._items) == self._items.maxlen
            self._items.append(item)
            self._news.notify_all()

    def _run(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._items or self._closing.is_set())
                if not self._items:
                    return
                item = self._items.popleft()
                self._news.notify_all()
            self._send(item)

    def _send(self, item: Item) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            try:
                self._deliver(item)
                return
            except Exception as error:  # an output's fault must never end its thread
                self._note(error)
                if not self._retry or isinstance(error, Refused) or self._closing.is_set():
                    self.lost += 1
                    return
            self._closing.wait(delay_s)
            delay_s = min(2 * delay_s, LAST_RETRY_S)

    def _note(self, error: Exception) -> None:
        self.has_failed |= getattr(error, "errno", None) is not None
        if (now := time.monotonic()) >= self._warn_at:
            self._warn_at = now + WARN_EVERY_S
            log.warning("The %s output fails, and recognition goes on: %s", self.name, error)

    def close(self, finish: Callable[[], object] = lambda: None) -> bool:
        """Whether everything was dealt with in time. Only then is it safe to call `finish`."""
        self._closing.set()
        with self._news:
            self._news.notify_all()
        self._thread.join(None if self._lossless else FLUSH_S)
        if self._thread.is_alive():
            return False
        try:
            finish()
        except Exception as error:
            self._note(error)
        return True

"""Takes events from the history's outbox to one receiver, in order, until it has taken each."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from foveate.edge.history.store import History
from foveate.edge.outputs.outbox import FIRST_RETRY_S, FLUSH_S, LAST_RETRY_S, Faults, Refused
from foveate.edge.progress import log
from foveate.edge.records import Event

UNSTORED = 1000  # events that wait in memory, while the history cannot be written


class Courier:
    def __init__(
        self,
        name: str,
        receiver: str,
        history: History,
        deliver: Callable[[Event], object],
        last_retry_s: float = LAST_RETRY_S,
    ) -> None:
        """`receiver` is its key in the outbox, and the same after a restart."""
        self.name, self.receiver, self.lost = name, receiver, 0
        self.has_failed, self.left = False, 0  # what is `left` at the end is kept, and no failure
        self._history, self._deliver, self._last_retry_s = history, deliver, last_retry_s
        self._unstored: deque[Event] = deque(maxlen=UNSTORED)
        self._sent: tuple[int, Event] | None = None  # whose row could not be struck off yet
        self._news, self._closing = threading.Event(), threading.Event()
        self._faults = Faults(name)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def wake(self, unstored: Event | None = None) -> None:
        if unstored:
            self.lost += len(self._unstored) == UNSTORED
            self._unstored.append(unstored)
        self._news.set()

    def waiting(self) -> int:
        with contextlib.suppress(OSError):
            return self._history.waiting(self.receiver) + len(self._unstored)
        return len(self._unstored)

    def _run(self) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            self._news.clear()
            is_closing = self._closing.is_set()
            try:
                self._send_all()
            except Exception as error:  # an output's fault must never end its thread
                self._faults.note(error)
                self._closing.wait(delay_s)
                delay_s = min(2 * delay_s, self._last_retry_s)
            else:
                delay_s = FIRST_RETRY_S
                self._news.wait(0 if is_closing else None)
            if is_closing:
                return

    def _send_all(self) -> None:
        try:
            while found := self._history.oldest_waiting(self.receiver):
                if found != self._sent:
                    self._send(found[1])
                self._sent = found
                self._history.taken(self.receiver, found[0])
        finally:  # also on a disk that has failed
            while self._unstored:
                self._send(event := self._unstored[0])
                with contextlib.suppress(ValueError):  # newer ones have pushed it out
                    self._unstored.remove(event)

    def _send(self, event: Event) -> None:
        try:
            self._deliver(event)
        except Refused as error:
            self._faults.note(error)
            self.lost += 1

    def close(self) -> None:
        self._closing.set()
        self._news.set()
        self._thread.join(FLUSH_S)
        self.left = left = self.waiting()
        if left:
            self.lost += len(self._unstored) if self._history.path else left
            fate = "They wait for the next run" if self._history.path else "They are lost"
            log.warning("The %s receiver has not taken %d events. %s.", self.name, left, fate)

"""Waits for whichever camera has a frame first, so that a dead or slow one delays no other."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from queue import SimpleQueue

from foveate.edge.camera import Camera
from foveate.edge.sources.frames import LONGEST_WAIT_S, Frame, Pace, Pause

CLOSING_S = 4.0
Delivery = tuple[Camera, Frame | Pause | Exception | None]  # None at its source's end


class Feeds:
    """Each camera is read on its own thread. An only one needs none, and is read in `take`."""

    def __init__(self, cameras: Sequence[Camera], stop: threading.Event) -> None:
        self._stop, self._news, self._is_woken = stop, threading.Condition(), False
        self._delivered: deque[Delivery] = deque()
        self._requests = {camera: SimpleQueue[Pace | None]() for camera in cameras}
        self._cpu_s = dict.fromkeys(cameras, 0.0)
        self._threads = [
            threading.Thread(target=self._serve, args=[camera], name="feed", daemon=True)
            for camera in (cameras if len(cameras) > 1 else ())
        ]
        self.asked: set[Camera] = set()
        for thread in self._threads:
            thread.start()

    @property
    def cpu_s(self) -> float:
        """Of its threads and the sources'."""
        return math.fsum(own + c.source.cpu.threads_s for c, own in self._cpu_s.items())

    def ask(self, camera: Camera, pace: Pace) -> None:
        self.asked.add(camera)
        self._requests[camera].put(pace)

    def _serve(self, camera: Camera) -> None:
        try:
            while (pace := self._requests[camera].get()) is not None:
                try:
                    delivery: Delivery = camera, camera.source.next(pace, self._stop)
                except Exception as error:  # the loop's thread decides what it means
                    delivery = camera, error
                self._cpu_s[camera] = time.thread_time()
                with self._news:
                    self._delivered.append(delivery)
                    self._news.notify()
        finally:
            camera.source.close()

    def wake(self) -> None:
        with self._news:
            self._is_woken = True
            self._news.notify()

    def take(self) -> Delivery | None:
        """None when it is woken, or has waited long."""
        if self.asked and not self._threads:
            camera = self.asked.pop()
            return camera, camera.source.next(self._requests[camera].get() or Pace(), self._stop)
        with self._news:
            self._news.wait_for(lambda: self._delivered or self._is_woken, LONGEST_WAIT_S)
            self._is_woken = False
            if not self._delivered:
                return None
            self.asked.remove(self._delivered[0][0])
            return self._delivered.popleft()

    def close(self) -> None:
        for camera, requests in self._requests.items():
            requests.put(None)
            if not self._threads:
                camera.source.close()
        patience = time.monotonic() + CLOSING_S  # a hung driver's process ends with ours
        for thread in self._threads:
            thread.join(max(patience - time.monotonic(), 0))

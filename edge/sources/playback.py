"""Recorded frames, played like a camera."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.progress import log
from foveate.edge.sources.frames import (
    LONGEST_WAIT_S,
    CpuTime,
    Frame,
    Framer,
    Framing,
    Pace,
    Pause,
    Shot,
    joined,
)

Shots = Callable[[Callable[[], Pace]], Iterable[Shot]]  # they may ask for the pace at any time


class Losses(set[str]):
    """What could not be read. Each is said once, however often a loop meets it."""

    def add(self, loss: str) -> None:
        if loss not in self:
            log.warning("%s", loss)
        super().add(loss)


class Playback:
    """Frames fall due at their own times, and those that are overtaken are dropped."""

    cpu = CpuTime()

    def __init__(
        self,
        name: str,
        shots: Shots,
        fps: float,
        loop: bool = False,
        every_frame: bool = False,
        framing: Framing | None = None,
        losses: Losses | None = None,
    ) -> None:
        """`fps` is the usual rate of the `shots`, which are asked for again on each lap."""
        self.name, self.period_s, self.every_frame = name, 1 / fps, every_frame
        self._framer, self._pace = Framer(framing or Framing()), Pace()
        self._losses = Losses() if losses is None else losses
        self._shots = joined(self._lap(shots) for _ in (itertools.count() if loop else [0]))
        self._coming: Frame | None = None
        self._start: float | None = None
        self._has_played = False

    @property
    def unreadable(self) -> int:
        return len(self._losses)

    def _lap(self, shots: Shots) -> Iterator[Shot]:
        count = 0
        for count, shot in enumerate(shots(lambda: self._pace), 1):  # noqa: B007
            yield shot
        if not count or (count <= self.unreadable and not self._has_played):
            raise FoveateError(f"{self.name} has no frame that can be read.")

    def start(self) -> None:
        pass

    def next(self, pace: Pace, stop: threading.Event) -> Frame | Pause | None:
        self._pace = Pace() if self.every_frame else pace
        if (frame := self._coming or self._decode(pace.not_before)) is None:
            return None
        wait_s = max(frame.captured - time.monotonic(), 0)
        self._coming = frame if wait_s > LONGEST_WAIT_S else None
        if stop.wait(min(wait_s, LONGEST_WAIT_S)):
            return None
        return Pause() if self._coming else frame

    def _decode(self, not_before: float) -> Frame | None:
        now = time.monotonic()
        start = self._start = self._start or now
        for shot in self._shots:
            due = not_before if self.every_frame else start + shot.time_s
            if self.every_frame or not (due + shot.lasts_s <= now or due < not_before - 1e-6):
                try:
                    return self._frame(shot, due)
                except ImageError as error:
                    self._losses.add(str(error))
        return None

    def _frame(self, shot: Shot, due: float) -> Frame:
        image, origin, masks = self._framer(shot.lazy_image())
        self._has_played = True
        offset_s = round(shot.time_s - shot.file_start_s, 3) if shot.file else None
        # Decoding stands in for the camera, so a frame is no older than its decoding.
        times = max(due, time.monotonic()), shot.time_s
        return Frame(shot.number, image, *times, origin, masks, offset_s, shot.file, shot.is_still)

    def close(self) -> None:
        self._shots.close()

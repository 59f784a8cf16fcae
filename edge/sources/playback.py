"""A video or a folder of pictures, played like a camera."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import Image, read_image
from foveate.edge.progress import log
from foveate.edge.sources.frames import LONGEST_WAIT_S, Frame, Framing, Pause


class Clip(Protocol):
    def read(self) -> Image | None: ...

    def skip(self) -> bool: ...

    def close(self) -> None: ...


class Pictures:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = iter(paths)

    def read(self) -> Image | None:
        path = next(self._paths, None)
        return read_image(path) if path else None

    def skip(self) -> bool:
        return next(self._paths, None) is not None

    def close(self) -> None:
        pass


class Playback:
    """Frames fall due at a fixed rate, and those that are overtaken are dropped."""

    cpu_s = 0.0

    def __init__(
        self,
        name: str,
        open_clip: Callable[[], Clip],
        fps: float,
        loop: bool = False,
        every_frame: bool = False,
        framing: Framing | None = None,
        file_fps: float | None = None,
    ) -> None:
        """`file_fps` is the rate that a video file was recorded at."""
        self.name, self.period_s, self._framing = name, 1 / fps, framing or Framing()
        self._file_fps = file_fps
        self._coming: Frame | None = None
        self._open_clip, self._loop, self.every_frame = open_clip, loop, every_frame
        self._clip = open_clip()
        self.is_video = not isinstance(self._clip, Pictures)
        self._start: float | None = None
        self._position = self._lap_start = 0
        self._named: set[str] = set()

    @property
    def unreadable(self) -> int:
        return len(self._named)

    def start(self) -> None:
        pass

    def next(self, not_before: float, stop: threading.Event) -> Frame | Pause | None:
        if (frame := self._coming or self._decode(not_before)) is None:
            return None
        wait_s = max(frame.captured - time.monotonic(), 0)
        self._coming = frame if wait_s > LONGEST_WAIT_S else None
        if stop.wait(min(wait_s, LONGEST_WAIT_S)):
            return None
        return Pause() if self._coming else frame

    def _decode(self, not_before: float) -> Frame | None:
        start = self._start = self._start or time.monotonic()
        wanted = self._position
        if not self.every_frame:
            newest = math.floor((time.monotonic() - start) / self.period_s)
            wanted = max(
                wanted, newest, math.ceil(max(not_before - start, 0) / self.period_s - 1e-6)
            )
        if (image := self._read(wanted)) is None:
            return None
        index = self._position - 1
        due = not_before if self.every_frame else start + index * self.period_s
        image = self._framing.orient(image)
        size = image.shape[1], image.shape[0]
        self._framing = self._framing.pinned(size)
        kept, masks = self._framing.place(size)
        offset_s = round((index - self._lap_start) / self._file_fps, 3) if self._file_fps else None
        # Decoding stands in for the camera, so a frame is no older than its decoding.
        times = max(due, time.monotonic()), index * self.period_s
        return Frame(index, kept.window(image), *times, kept[:2], masks, offset_s)

    def _read(self, wanted: int) -> Image | None:
        while True:
            try:
                if self._position < wanted:
                    if self._clip.skip():
                        self._position += 1
                        continue
                elif (image := self._clip.read()) is not None:
                    self._position += 1
                    return image
            except ImageError as error:
                self._position += 1
                if str(error) not in self._named:
                    self._named.add(str(error))
                    log.warning("%s", error)
                continue
            if self._position - self._lap_start <= self.unreadable:
                raise FoveateError(f"{self.name} has no frame that can be read.")
            if not self._loop:
                return None
            self._clip.close()
            self._clip, self._lap_start = self._open_clip(), self._position

    def close(self) -> None:
        self._clip.close()

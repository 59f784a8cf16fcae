"""Where frames come from: a webcam, or a video or folder that plays like one."""

import itertools
import math
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import IMAGE_SUFFIXES, Image, find_files, read_image
from foveate.edge.progress import log
from foveate.edge.video import USUAL_FPS, Video

FOLDER_FPS = 10.0
MAX_FPS = 1000
CAMERA_TIMEOUT_S = 10.0


class Frame(NamedTuple):
    number: int
    image: Image
    captured: float  # on time.monotonic
    scene_s: float  # on the scene's own clock, which a file keeps however fast it is played


class Source(Protocol):
    name: str
    period_s: float

    @property
    def unreadable(self) -> int: ...

    def next(self, not_before: float, stop: threading.Event) -> Frame | None:
        """The newest frame, waiting for one captured at `not_before` or later. None at the end."""

    def close(self) -> None: ...


class Clip(Protocol):
    def read(self) -> Image | None: ...

    def skip(self) -> bool: ...

    def close(self) -> None: ...


class _Pictures:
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

    def __init__(
        self, name: str, open_clip: Callable[[], Clip], fps: float, loop: bool, every_frame: bool
    ) -> None:
        self.name, self.period_s = name, 1 / fps
        self._open_clip, self._loop, self._every_frame = open_clip, loop, every_frame
        self._clip = open_clip()
        self._start: float | None = None
        self._position = self._lap_start = 0
        self._named: set[str] = set()

    @property
    def unreadable(self) -> int:
        return len(self._named)

    def next(self, not_before: float, stop: threading.Event) -> Frame | None:
        start = self._start = self._start or time.monotonic()
        wanted = self._position
        if not self._every_frame:
            newest = math.floor((time.monotonic() - start) / self.period_s)
            wanted = max(
                wanted, newest, math.ceil(max(not_before - start, 0) / self.period_s - 1e-6)
            )
        if (image := self._read(wanted)) is None:
            return None
        index = self._position - 1
        due = not_before if self._every_frame else start + index * self.period_s
        decoded = time.monotonic()
        if stop.wait(max(due - decoded, 0)):
            return None
        # Decoding stands in for the camera, so a frame is no older than its decoding.
        return Frame(index, image, max(due, decoded), index * self.period_s)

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


class Webcam:
    """A thread drains the driver's queue, and decodes only the frames that may be wanted."""

    unreadable = 0

    def __init__(self, device: int | str, fps: float | None) -> None:
        self.name = f"camera {device}"
        self._capture = cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise FoveateError(
                f"Cannot open {self.name}. Is it plugged in, free, and yours to use?"
            )
        if fps:
            self._capture.set(cv2.CAP_PROP_FPS, fps)
        own_fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.period_s = 1 / (own_fps if 0 < own_fps <= MAX_FPS else USUAL_FPS)
        # A driver may refuse the rate, and then frames are passed over to keep it.
        self._spacing_s = max(1 / fps - self.period_s / 2, 0) if fps else 0
        self.period_s = max(self.period_s, 1 / fps if fps else 0)
        self._news = threading.Condition()
        self._newest: Frame | None = None
        self._not_before = self._taken = -math.inf
        self._running = True
        self._thread = threading.Thread(target=self._drain, name="camera", daemon=True)
        self._thread.start()

    def _drain(self) -> None:
        try:
            for index in itertools.count():
                if not (self._running and self._capture.grab()):
                    break
                if (now := time.monotonic()) < self._not_before:
                    continue
                found, bgr = self._capture.retrieve()
                if found:
                    with self._news:
                        self._newest = Frame(index, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), now, now)
                        self._news.notify()
        finally:
            self._capture.release()
            with self._news:
                self._running = False
                self._news.notify()

    def next(self, not_before: float, stop: threading.Event) -> Frame | None:
        self._not_before = max(not_before, self._taken + self._spacing_s)
        patience = max(self._not_before, time.monotonic()) + CAMERA_TIMEOUT_S
        with self._news:
            while not (self._newest and self._newest.captured >= self._not_before):
                if stop.is_set():
                    return None
                if not self._running or time.monotonic() > patience:
                    raise FoveateError(f"{self.name} stopped sending frames. Was it unplugged?")
                self._news.wait(0.2)
            frame, self._newest = self._newest, None
        self._taken = frame.captured
        return frame

    def close(self) -> None:
        self._running = False
        self._thread.join(2)


def open_source(name: str, fps: float | None, loop: bool, every_frame: bool) -> Source:
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise FoveateError(f"The frame rate must be above 0 and at most {MAX_FPS}, not {fps}.")
    path = Path(name)
    is_number = re.fullmatch(r"[0-9]{1,3}", name) and not path.exists()
    if is_number or path.is_char_device():
        if loop or every_frame:
            raise FoveateError(
                "A camera can neither be looped nor be made to wait for every frame."
            )
        return Webcam(int(name) if is_number else name, fps)
    if not path.exists():
        raise FoveateError(f"{name} does not exist. Give a video, a folder or a camera's number.")
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        paths = list(find_files(path)) if path.is_dir() else [path]
        if not paths:
            raise FoveateError(f"{name} has no images.")
        return Playback(name, lambda: _Pictures(paths), fps or FOLDER_FPS, loop, every_frame)
    video = Video(path)
    video.close()
    return Playback(name, lambda: Video(path), fps or video.fps, loop, every_frame)

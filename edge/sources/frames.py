"""What every source gives, and how its pictures are sized, turned and cut."""

import re
import threading
from typing import NamedTuple, Protocol

import cv2
import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image
from foveate.edge.runtime.geometry import resize

LONGEST_WAIT_S = 0.5
MAX_SIDE = 16384
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Frame(NamedTuple):
    number: int
    image: Image
    captured: float  # on time.monotonic
    scene_s: float  # on the scene's own clock, which a file keeps however fast it is played


class Pause(NamedTuple):
    """No frame yet. It lets the loop show that it is alive, however long the wait."""

    fault: str | None = None  # why the camera is down, if it is


class Framing(msgspec.Struct, frozen=True):
    """Applied in this order."""

    size: tuple[int, int] | None = None  # asked of a camera; larger frames are shrunk to fit
    rotate: int = 0  # degrees, clockwise
    roi: tuple[int, int, int, int] | None = None  # x0, y0, x1, y1

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            raise FoveateError(f"Each side of the size must be 1 to {MAX_SIDE} pixels.")
        if self.rotate not in (0, *_TURNS):
            raise FoveateError(f"The rotation must be 0, 90, 180 or 270, not {self.rotate}.")
        if self.roi and not (0 <= self.roi[0] < self.roi[2] and 0 <= self.roi[1] < self.roi[3]):
            raise FoveateError("The region is two corners, x0,y0,x1,y1, with the top left first.")

    @classmethod
    def parse(cls, size: str | None, rotate: int, roi: str | None) -> "Framing":
        def numbers(text: str | None, count: int, example: str) -> tuple | None:
            if text is None:
                return None
            parts = re.split(r"[\s,xX\u00d7]+", text.strip("[]() "))
            if len(parts) != count or not all(re.fullmatch("[0-9]{1,6}", part) for part in parts):
                raise FoveateError(f"Cannot read {text!r}. Write it in pixels, like {example}.")
            return tuple(map(int, parts))

        return cls(numbers(size, 2, "1280x720"), rotate % 360, numbers(roi, 4, "100,50,740,530"))

    @property
    def origin(self) -> tuple[int, int]:
        return self.roi[:2] if self.roi else (0, 0)

    def apply(self, image: Image) -> Image:
        rows, columns = image.shape[:2]
        if self.size and (zoom := min(self.size[0] / columns, self.size[1] / rows)) < 1:
            image = resize(image, max(1, round(columns * zoom)), max(1, round(rows * zoom)))
        if self.rotate:
            image = cv2.rotate(image, _TURNS[self.rotate])
        if self.roi is None:
            return image
        (x0, y0, x1, y1), (rows, columns) = self.roi, image.shape[:2]
        if x1 > columns or y1 > rows:
            raise FoveateError(f"The region {x0},{y0},{x1},{y1} leaves the {columns}x{rows} frame.")
        return image[y0:y1, x0:x1]


class Source(Protocol):
    name: str  # without passwords
    period_s: float
    framing: Framing
    every_frame: bool  # nothing is dropped, so outputs may make the loop wait

    @property
    def unreadable(self) -> int: ...

    @property
    def cpu_s(self) -> float:
        """Spent on it in other processes."""

    def start(self) -> None:
        """Takes hold of the camera, if there is one."""

    def next(self, not_before: float, stop: threading.Event) -> Frame | Pause | None:
        """The newest frame, if captured at `not_before` or later. None at the end."""

    def close(self) -> None: ...

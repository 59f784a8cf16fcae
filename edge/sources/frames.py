"""What every source gives, and how its pictures are sized, turned and cut."""

import math
import re
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image
from foveate.edge.lazy_images import AnyImage, Size, lazy
from foveate.edge.runtime.geometry import Box, pixels_of

LONGEST_WAIT_S, USUAL_FPS = 0.5, 30.0
MAX_SIDE, MAX_MASKS = 16384, 256
Corners = tuple[int, int, int, int]  # x0, y0, x1, y1


class Frame(NamedTuple):
    number: int
    image: AnyImage
    captured: float  # on time.monotonic
    scene_s: float  # on the scene's own clock, which a file keeps however fast it is played
    origin: tuple[int, int] = (0, 0)  # of `image` in the whole frame, where a region is cut out
    masks: tuple[Box, ...] = ()  # areas of `image` to ignore
    offset_s: float | None = None  # within a video file
    file: Path | None = None  # that video
    is_still: bool = False  # a picture, which may have nothing to do with the one before


class Shot(NamedTuple):
    """A recorded frame, whose pixels are only converted if they are wanted."""

    number: int
    time_s: float
    lasts_s: float
    lazy_image: Callable[[], AnyImage]
    file: Path | None = None  # the video that it is from
    file_start_s: float = 0.0
    is_still: bool = False

    def image(self) -> Image:
        return pixels_of(self.lazy_image())


def joined(parts: Iterable[Iterable[Shot]]) -> Generator[Shot, None, None]:
    """End to end, so that numbers and times run on."""
    number, time_s = 0, 0.0
    for part in parts:
        first, start_s = number, time_s
        for shot in part:
            number, time_s = first + shot.number + 1, start_s + shot.time_s + shot.lasts_s
            yield shot._replace(
                number=number - 1,
                time_s=start_s + shot.time_s,
                file_start_s=start_s + shot.file_start_s,
            )


class Pause(NamedTuple):
    """No frame yet. It lets the loop show that it is alive, however long the wait."""

    fault: str | None = None  # why the camera is down, if it is


class Pace(NamedTuple):
    """Which frames the loop wants, so that a source can spare itself the others."""

    not_before: float = -math.inf  # the earliest capture of the next, on time.monotonic
    interval_s: float = 0.0  # between those that follow
    key_frames_only: bool = False  # however far apart those are


class CpuTime(NamedTuple):
    """That a source has spent by itself."""

    threads_s: float = 0.0
    processes_s: float = 0.0

    def plus(self, other: "CpuTime") -> "CpuTime":
        return CpuTime(self.threads_s + other.threads_s, self.processes_s + other.processes_s)


class Framing(msgspec.Struct, frozen=True):
    """Applied in this order."""

    size: Size | None = None  # asked of a camera; larger frames are shrunk to fit
    rotate: int = 0  # degrees, clockwise
    roi: Corners | None = None
    masks: tuple[Corners, ...] = ()  # areas to ignore, in the same pixels as `roi`
    reference: Size | None = None  # of the frame that those pixels count in. Default: the first's

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            raise FoveateError(f"Each side of the size must be 1 to {MAX_SIDE} pixels.")
        if self.rotate not in (0, 90, 180, 270):
            raise FoveateError(f"The rotation must be 0, 90, 180 or 270, not {self.rotate}.")
        if len(self.masks) > MAX_MASKS:
            raise FoveateError(f"The limit is {MAX_MASKS} masks.")
        for name, (x0, y0, x1, y1) in self._areas():
            if not (0 <= x0 < x1 and 0 <= y0 < y1):
                raise FoveateError(f"A {name} is two corners, x0,y0,x1,y1, the top left first.")

    def _areas(self) -> list[tuple[str, Corners]]:
        return [*([("region", self.roi)] if self.roi else []), *(("mask", m) for m in self.masks)]

    @classmethod
    def parse(
        cls, size: str | None, rotate: int, roi: str | None, masks: Sequence[str] = ()
    ) -> "Framing":
        def numbers(text: str, count: int = 4, example: str = "100,50,740,530") -> Any:
            parts = re.split(r"[\s,xX\u00d7]+", text.strip("[]() "))
            if len(parts) != count or not all(re.fullmatch("[0-9]{1,6}", part) for part in parts):
                raise FoveateError(f"Cannot read {text!r}. Write it in pixels, like {example}.")
            return tuple(map(int, parts))

        return cls(
            None if size is None else numbers(size, 2, "1280x720"),
            rotate % 360,
            None if roi is None else numbers(roi),
            tuple(map(numbers, masks)),
        )

    def orient(self, image: AnyImage) -> AnyImage:
        rows, columns = image.shape[:2]
        if self.size and (zoom := min(self.size[0] / columns, self.size[1] / rows)) < 1:
            image = lazy(image).scaled(max(1, round(columns * zoom)), max(1, round(rows * zoom)))
        return lazy(image).turned(self.rotate) if self.rotate else image

    def pinned(self, size: Size) -> "Framing":
        """With a reference, so that its areas keep their place at any later resolution."""
        if self.reference:
            return self
        for name, (x0, y0, x1, y1) in self._areas():
            x, y = (x1, y1) if name == "region" else (x0 + 1, y0 + 1)  # a mask may reach beyond
            if x > size[0] or y > size[1]:
                raise FoveateError(
                    f"The {name} {x0},{y0},{x1},{y1} leaves the {size[0]}x{size[1]} frame."
                )
        return msgspec.structs.replace(self, reference=size)

    def place(self, size: Size) -> tuple[Box, tuple[Box, ...]]:
        """In an oriented frame of `size`: what is kept, and the masks within that."""
        reference = self.reference or size

        def scaled(corners: Corners) -> Box:
            x0, y0, x1, y1 = (
                min(edge * size[axis % 2] / reference[axis % 2], size[axis % 2])
                for axis, edge in enumerate(corners)
            )
            return Box(int(x0), int(y0), math.ceil(x1), math.ceil(y1))

        kept = scaled(self.roi) if self.roi else Box(0, 0, *size)
        inside = (scaled(mask).shifted(-kept.x0, -kept.y0) for mask in self.masks)
        return kept, tuple(Box(*(max(edge, 0) for edge in mask)) for mask in inside)


class Framer:
    """Applies a framing to one camera's frames. The first of them pins its areas."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing

    def __call__(self, image: AnyImage) -> tuple[AnyImage, tuple[int, int], tuple[Box, ...]]:
        """What is kept, its origin in the whole frame, and the masks within it."""
        image = self._framing.orient(image)
        self._framing = self._framing.pinned(size := (image.shape[1], image.shape[0]))
        if not (self._framing.roi or self._framing.masks):
            return image, (0, 0), ()
        kept, masks = self._framing.place(size)
        return kept.window(image), kept[:2], masks


class Source(Protocol):
    name: str  # without passwords
    period_s: float
    every_frame: bool  # nothing is dropped, so outputs may make the loop wait

    @property
    def unreadable(self) -> int: ...

    @property
    def cpu(self) -> CpuTime: ...

    def start(self) -> None:
        """Takes hold of the camera, if there is one."""

    def next(self, pace: Pace, stop: threading.Event) -> Frame | Pause | None:
        """The newest frame, if it is late enough for `pace`. None at the end."""

    def close(self) -> None: ...

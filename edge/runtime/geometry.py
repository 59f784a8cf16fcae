"""Where a crop lies and how it is cut. Training, calibration and the camera loop all use this."""

from typing import Annotated, NamedTuple, TypeVar

import cv2
import msgspec
import numpy as np

from foveate.edge.images import Image
from foveate.edge.lazy_images import WHOLE, AnyImage, LazyImage

SameImage = TypeVar("SameImage", bound=AnyImage)
Pixels = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
OBJECT_MARGIN = 1.25  # times an object's longer side
ISOLATED_MARGIN, NARROWEST = 1.15, 2.5  # the same, and its longer side over its shorter
SMALLEST_WINDOW = 40  # pixels
GREY = 128
WIDEST_PHOTO = 1.6  # a wider picture is more likely a camera's frame than a composed photograph
WIDE_BASE_SIDE, WIDE_SCALE = 0.5, 0.6  # a wide frame's subjects fit in crops of about this scale


class Aim(NamedTuple):
    """A crop's top-left corner as a fraction of the room that is left, and its scale."""

    u: float
    v: float
    s: float


class Box(NamedTuple):
    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def side(self) -> int:
        return self.x1 - self.x0

    def shifted(self, x: int, y: int) -> "Box":
        return Box(self.x0 + x, self.y0 + y, self.x1 + x, self.y1 + y)

    def clipped(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def window(self, frame: SameImage) -> SameImage:
        return frame[self.y0 : self.y1, self.x0 : self.x1]  # type: ignore[return-value]

    def fractions(self, frame: AnyImage) -> tuple[float, float, float, float]:
        height, width = frame.shape[:2]
        return self.x0 / width, self.y0 / height, self.x1 / width, self.y1 / height

    def inner(self, ratio: float) -> "Box":
        """The box with the same centre and `ratio` of the side."""
        margin = min(round(self.side * (1 - ratio) / 2), (self.side - 1) // 2)
        return Box(self.x0 + margin, self.y0 + margin, self.x1 - margin, self.y1 - margin)


class Geometry(msgspec.Struct, frozen=True):
    glance_size: tuple[Pixels, Pixels]  # width, height
    max_fixations: Annotated[int, msgspec.Meta(ge=0, le=16)] = 0
    crop_size: Pixels = 112
    base_side: Share = 112 / 288  # of the frame's shorter side, at s = 1
    detail_ratio: Share | None = None  # side of the inner detail crop, where there is one
    photo_crop: Share | None = None  # photographs are cut to this central square first
    isolates: bool = False  # a tracked object is shown by itself, on grey
    glance_crop: Share | None = None  # the glance at a photograph takes this central square

    def region(self, photo: AnyImage) -> Box:
        """The part of a photograph that the model is published to look at."""
        height, width = photo.shape[:2]
        if self.photo_crop is None:
            return Box(0, 0, width, height)
        return _square(photo, 0.5, 0.5, self.photo_crop)

    def centre(self, photo: AnyImage) -> Box | None:
        """What the glance sees of a photograph, if not all of it."""
        if self.glance_crop is None or max(photo.shape[:2]) > WIDEST_PHOTO * min(photo.shape[:2]):
            return None
        return _square(photo, 0.5, 0.5, self.glance_crop)

    def beyond(self, part: Box, aim: Aim, frame: AnyImage) -> Aim:
        """An aim within `part`, as an aim at the same middle within the whole frame."""
        box = self.place(part.window(frame), aim).shifted(*part[:2])
        side, (height, width) = self.place(frame, aim).side, frame.shape[:2]
        u = (box.x0 + box.x1 - side) / 2 / max(width - side, 1)
        v = (box.y0 + box.y1 - side) / 2 / max(height - side, 1)
        return Aim(min(max(u, 0), 1), min(max(v, 0), 1), aim.s)

    @property
    def reads_close_ups(self) -> bool:
        """Otherwise it was trained to find small subjects in wide frames."""
        return self.photo_crop is not None or self.base_side > WIDE_BASE_SIDE

    @property
    def shorter_side_needed(self) -> float:
        """Pixels of a photograph, for the glance and for a crop of the base size."""
        finest = self.crop_size / (self.base_side * (self.detail_ratio or 1))
        return max(2 * min(self.glance_size), finest) / (self.photo_crop or 1)

    def window(self, frame: AnyImage, box: Box) -> Box:
        """The part of a frame that shows an object as large as the model's subjects were."""
        width, height = box.side, box.y1 - box.y0
        if self.isolates:
            least = max(ISOLATED_MARGIN * max(width, height) / NARROWEST, SMALLEST_WINDOW)
            sides = [max(ISOLATED_MARGIN * side, least) for side in (width, height)]
        else:
            side = max(OBJECT_MARGIN * max(width, height), SMALLEST_WINDOW)
            side /= 1 if self.reads_close_ups else WIDE_SCALE * self.base_side
            sides = [side * length / min(self.glance_size) for length in self.glance_size]
        rows, columns = frame.shape[:2]
        across, down = min(round(sides[0]), columns), min(round(sides[1]), rows)
        x = min(max((box.x0 + box.x1 - across) // 2, 0), columns - across)
        y = min(max((box.y0 + box.y1 - down) // 2, 0), rows - down)
        return Box(x, y, x + across, y + down)

    def show(self, frame: AnyImage, window: Box) -> tuple[AnyImage, tuple[int, int]]:
        """The picture that the steps are given, and its top left corner in the frame."""
        if not self.isolates:
            return window.window(frame), window[:2]
        picture = squared(pixels_of(window.window(frame)))
        x, y = ((len(picture) - side) // 2 for side in (window.side, window.y1 - window.y0))
        return picture, (window.x0 - x, window.y0 - y)

    def aim_at(self, window: Box, box: Box) -> Aim | None:
        """At an object in its window, where the policy might go to another. None in a close-up."""
        if self.reads_close_ups:
            return None
        width, height = window.side, window.y1 - window.y0
        side = min(OBJECT_MARGIN * max(box.side, box.y1 - box.y0), width, height)
        u = ((box.x0 + box.x1 - side) / 2 - window.x0) / max(width - side, 1)
        v = ((box.y0 + box.y1 - side) / 2 - window.y0) / max(height - side, 1)
        return Aim(u, v, side / (self.base_side * min(width, height)))

    def place(self, frame: AnyImage, aim: Aim) -> Box:
        return _square(frame, aim.u, aim.v, aim.s * self.base_side)

    def base(self, frame: AnyImage) -> tuple[float, float]:
        """The base side as a share of this frame's width and of its height."""
        height, width = frame.shape[:2]
        side = self.base_side * min(height, width)
        return side / width, side / height

    def scale(self, frame: AnyImage, box: Box) -> float:
        return box.side / (self.base_side * min(frame.shape[:2]))

    def view(self, frame: AnyImage) -> Image:
        return resize(frame, *self.glance_size)

    def cut(self, frame: AnyImage, box: Box) -> Image:
        return resize(box.window(frame), self.crop_size, self.crop_size)


def pixels_of(image: AnyImage) -> Image:
    return resize(image, *image.size) if isinstance(image, LazyImage) else image


def shrunk(image: AnyImage, side: int) -> Image:
    """A copy whose longer side is at most `side`."""
    zoom = min(side / max(image.shape[:2]), 1)
    return resize(image, *(max(1, round(length * zoom)) for length in image.shape[1::-1])).copy()


def squared(picture: Image) -> Image:
    """In the middle of a grey square."""
    down, across = (max(picture.shape[:2]) - side for side in picture.shape[:2])
    borders = down // 2, down - down // 2, across // 2, across - across // 2
    return cv2.copyMakeBorder(picture, *borders, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def _square(frame: AnyImage, u: float, v: float, share: float) -> Box:
    height, width = frame.shape[:2]
    side = max(1, round(min(share, 1) * min(height, width)))
    x = round(min(max(u, 0), 1) * (width - side))
    y = round(min(max(v, 0), 1) * (height - side))
    return Box(x, y, x + side, y + side)


def resize(image: AnyImage, width: int, height: int) -> Image:
    """Antialiased, from bilinear steps that never shrink by more than half.

    OpenCV halves several times faster than it averages areas at any other ratio.
    """
    if isinstance(image, LazyImage):
        return image.read(WHOLE, (width, height), resize)
    rows, columns = image.shape[:2]
    while True:
        both = columns >= 2 * width and rows >= 2 * height
        across, down = 1 + (both or columns > 4 * width), 1 + (both or rows > 4 * height)
        if across == down == 1:
            break
        columns, rows = columns // across, rows // down
        # Without an odd last row or column the halving is exact, and so a true average.
        image = cv2.resize(image[: rows * down, : columns * across], (columns, rows))
    if (columns, rows) == (width, height):
        return np.ascontiguousarray(image)
    if columns > width or rows > height:
        image = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(image, (width, height))

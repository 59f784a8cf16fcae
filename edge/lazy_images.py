"""A frame whose pixels are converted to RGB only where they are read, and at the size wanted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from foveate.edge.images import Image

Shares = tuple[float, float, float, float]  # x0, y0, x1, y1, from 0 to 1
Size = tuple[int, int]  # width, height
Resampler = Callable[[np.ndarray, int, int], np.ndarray]
Reader = Callable[[Shares, Size, Resampler], Image]
WHOLE: Shares = (0, 0, 1, 1)
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)  # of red and of blue
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass(frozen=True)
class LazyImage:
    """It has a shape and slices like an RGB array. `geometry.resize` gives its pixels."""

    read: Reader
    size: Size
    preview: "LazyImage | None" = None  # the same picture, coarser and far cheaper to read

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[1], self.size[0], 3

    def __getitem__(self, part: tuple[slice, slice]) -> "LazyImage":
        width, height = self.size
        (top, bottom, _), (left, right, _) = part[0].indices(height), part[1].indices(width)

        def read(shares: Shares, size: Size, resample: Resampler) -> Image:
            x0, x1 = ((left + share * (right - left)) / width for share in shares[::2])
            y0, y1 = ((top + share * (bottom - top)) / height for share in shares[1::2])
            return self.read((x0, y0, x1, y1), size, resample)

        return LazyImage(read, (right - left, bottom - top), self.preview and self.preview[part])

    def scaled(self, width: int, height: int) -> "LazyImage":
        preview = self.preview and self.preview.scaled(width, height)
        return LazyImage(self.read, (width, height), preview)

    def turned(self, degrees: int) -> "LazyImage":
        """Clockwise. Any angle but a quarter turn leaves it as it is."""
        if degrees not in _TURNS:
            return self

        def swapped(size: Size) -> Size:
            return size if degrees == 180 else (size[1], size[0])

        def read(shares: Shares, size: Size, resample: Resampler) -> Image:
            x0, y0, x1, y1 = shares
            for _ in range(degrees // 90):
                x0, y0, x1, y1 = y0, 1 - x1, y1, 1 - x0
            return cv2.rotate(self.read((x0, y0, x1, y1), swapped(size), resample), _TURNS[degrees])

        return LazyImage(read, swapped(self.size), self.preview and self.preview.turned(degrees))


AnyImage = Image | LazyImage


def _part(plane: np.ndarray, shares: Shares) -> np.ndarray:
    rows, columns = plane.shape[:2]
    x0, y0 = min(round(shares[0] * columns), columns - 1), min(round(shares[1] * rows), rows - 1)
    x1, y1 = max(round(shares[2] * columns), x0 + 1), max(round(shares[3] * rows), y0 + 1)
    return plane[y0:y1, x0:x1]


def from_packed(pixels: np.ndarray, conversion: int | None = None) -> LazyImage:
    """`conversion` is OpenCV's code that makes them RGB."""

    def read(shares: Shares, size: Size, resample: Resampler) -> Image:
        part = resample(_part(pixels, shares), *size)
        return part if conversion is None else cv2.cvtColor(part, conversion)

    return LazyImage(read, pixels.shape[1::-1])


def lazy(image: AnyImage) -> LazyImage:
    return image if isinstance(image, LazyImage) else from_packed(image)


def preview_of(image: AnyImage) -> AnyImage:
    """For motion and for people to watch."""
    return image.preview or image if isinstance(image, LazyImage) else image


def yuv_matrix(weights: tuple[float, float], is_full_range: bool) -> np.ndarray:
    """From Y, U, V and a one to RGB."""
    red, blue = weights
    green, v, u = 1 - red - blue, 2 * (1 - red), 2 * (1 - blue)
    matrix = np.array([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]])
    matrix *= [1, 1, 1] if is_full_range else [255 / 219, 255 / 224, 255 / 224]
    return np.c_[matrix, -matrix @ [0 if is_full_range else 16, 128, 128]].astype(np.float32)


def yuv_reader(planes: Sequence[np.ndarray], matrix: np.ndarray) -> Reader:
    def read(shares: Shares, size: Size, resample: Resampler) -> Image:
        parts = [resample(_part(plane, shares), *size) for plane in planes]
        return cv2.transform(cv2.merge(parts), matrix)

    return read


def from_i420(pixels: np.ndarray) -> LazyImage:
    """As OpenCV gives it, with no tags. Video of 720 rows or more is usually BT.709."""
    height, width = len(pixels) * 2 // 3, pixels.shape[1]
    planes = pixels[:height], *pixels[height:].reshape(2, height // 2, width // 2)
    matrix = yuv_matrix(BT709 if height >= 720 else BT601, is_full_range=False)
    return LazyImage(yuv_reader(planes, matrix), (width, height))

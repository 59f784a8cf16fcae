"""Tells how a frame differs from the last one, and from the one that was last recognized."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image

THUMBNAIL_PIXELS = 128 * 72
NOISE = 14  # levels, in any colour channel, once the thumbnail has averaged the sensor's noise
FEWEST_PIXELS = 3
QUIET_S = 1.0  # a place that has been still this long has had something arrive, if it changes
LARGEST_ARRIVAL = 0.6  # of the frame's shorter side
NEARBY = np.ones((3, 3), np.uint8)
_AROUND = np.ones((9, 9), np.uint8)
Region = tuple[float, float, float, float]  # x0, y0, x1, y1, as shares of the frame


class Change(NamedTuple):
    # "drift": things have moved since the last recognition, but only smoothly.
    kind: Literal["still", "drift", "abrupt"]
    arrival: Region | None = None


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    low: np.ndarray  # the range of each pixel's neighbourhood, widened by the noise
    high: np.ndarray
    frame_shape: tuple[int, ...]

    @classmethod
    def of(cls, frame: Image) -> "Thumbnail":
        rows, columns = frame.shape[:2]
        zoom = (THUMBNAIL_PIXELS / (rows * columns)) ** 0.5
        width, height = max(1, round(columns * zoom)), max(1, round(rows * zoom))
        # Up to sixteen samples a pixel, at any frame size: enough to average noise away.
        pixels = cv2.resize(cv2.resize(frame, (2 * width, 2 * height)), (width, height))
        low = cv2.subtract(cv2.erode(pixels, NEARBY), np.full_like(pixels, NOISE))
        high = cv2.add(cv2.dilate(pixels, NEARBY), np.full_like(pixels, NOISE))
        return cls(pixels, low, high, frame.shape)

    def unexplained(self, other: "Thumbnail") -> np.ndarray:
        """A mask of what no shift by one pixel accounts for."""
        ours = cv2.inRange(self.pixels, other.low, other.high)
        return cv2.bitwise_not(
            cv2.bitwise_and(ours, cv2.inRange(other.pixels, self.low, self.high))
        )

    def differing(self, other: "Thumbnail") -> np.ndarray:
        difference = cv2.absdiff(self.pixels, other.pixels)
        return cv2.bitwise_not(cv2.inRange(difference, (0, 0, 0), (NOISE, NOISE, NOISE)))

    def matches(self, other: "Thumbnail") -> bool:
        if self.frame_shape != other.frame_shape:
            return False
        return cv2.countNonZero(self.differing(other)) < FEWEST_PIXELS


class ChangeDetector:
    def __init__(self) -> None:
        self._last: Thumbnail | None = None
        self._recognized: Thumbnail | None = None
        self._stirred_s: np.ndarray = np.empty(0)  # when each pixel last changed

    def mark_recognized(self) -> None:
        self._recognized = self._last

    def compare(self, now: Thumbnail, scene_s: float) -> Change:
        last, self._last = self._last, now
        if last is None or self._recognized is None or last.frame_shape != now.frame_shape:
            self._stirred_s = np.full(now.pixels.shape[:2], -np.inf)
            return Change("abrupt")
        if now.matches(self._recognized):
            return Change("still")
        sudden = now.unexplained(last)
        arrival = self._arrival(sudden, scene_s)
        self._stirred_s[cv2.dilate(now.differing(last), _AROUND) > 0] = scene_s
        return Change("abrupt" if cv2.countNonZero(sudden) >= FEWEST_PIXELS else "drift", arrival)

    def _arrival(self, sudden: np.ndarray, scene_s: float) -> Region | None:
        new = sudden * (self._stirred_s < scene_s - QUIET_S)
        if cv2.countNonZero(new) < max(FEWEST_PIXELS, cv2.countNonZero(sudden) / 2):
            return None
        x, y, width, height = cv2.boundingRect(new)
        rows, columns = new.shape
        if max(width, height) > LARGEST_ARRIVAL * min(rows, columns):
            return None
        return x / columns, y / rows, (x + width) / columns, (y + height) / rows

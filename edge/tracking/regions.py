"""Rectangles in a thumbnail's pixels."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Region(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def around(cls, regions: Iterable["Region"]) -> "Region":
        x0, y0, x1, y1 = zip(*regions, strict=True)
        return cls(min(x0), min(y0), max(x1), max(y1))

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        return (self.x1 - self.x0) * (self.y1 - self.y0)

    @property
    def size(self) -> float:
        return math.sqrt(self.area)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    @property
    def pixels(self) -> tuple[slice, slice]:
        """As an index into a picture."""
        x0, y0, x1, y1 = (max(round(edge), 0) for edge in self)
        return slice(y0, y1), slice(x0, x1)

    def shifted(self, x: float, y: float) -> "Region":
        return Region(self.x0 + x, self.y0 + y, self.x1 + x, self.y1 + y)

    def scaled(self, x: float, y: float) -> "Region":
        return Region(self.x0 * x, self.y0 * y, self.x1 * x, self.y1 * y)

    def grown(self, margin: float) -> "Region":
        return Region(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def moved_into(self, other: "Region") -> "Region":
        """By the shortest way, and cut where it is the larger."""
        width, height = min(self.width, other.width), min(self.height, other.height)
        x = min(max(self.x0, other.x0), other.x1 - width)
        y = min(max(self.y0, other.y0), other.y1 - height)
        return Region(x, y, x + width, y + height)

    def intersection(self, other: "Region") -> float:
        width = min(self.x1, other.x1) - max(self.x0, other.x0)
        height = min(self.y1, other.y1) - max(self.y0, other.y0)
        return width * height if width > 0 and height > 0 else 0.0

    def overlap(self, other: "Region") -> float:
        """The share of the smaller one that lies in both."""
        return self.intersection(other) / min(self.area, other.area)

    def iou(self, other: "Region") -> float:
        both = self.intersection(other)
        return both / (self.area + other.area - both)

    def gap(self, other: "Region") -> float:
        across = max(self.x0 - other.x1, other.x0 - self.x1, 0)
        return math.hypot(across, max(self.y0 - other.y1, other.y0 - self.y1, 0))

    def travel(self, other: "Region") -> tuple[float, float]:
        """How far both edges have moved the same way, to `other`. Growing is not travelling."""

        def common(low: float, high: float) -> float:
            return min(low, high, key=abs) if low * high > 0 else 0.0

        across = common(other.x0 - self.x0, other.x1 - self.x1)
        return across, common(other.y0 - self.y0, other.y1 - self.y1)

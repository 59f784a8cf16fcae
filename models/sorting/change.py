"""What differs between a frame and the others of its burst, which are its background."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import resize

SIDE, INFO_BAR = 128, 6  # pixels of a view, and of the strips in which cameras print the time
NEIGHBOURS = 12
QUANTILE = 0.25  # a low one, since the subject is elsewhere in the other frames
NOISE_FLOOR, OUTLINE, MARGIN = 0.003, 0.22, 1
USUAL_STRENGTH = 1.3  # of an empty frame, by leaves and noise
Shares = tuple[float, float, float, float]  # a box, in shares of its picture


class Change(NamedTuple):
    strength: float | None  # the log of its peak over the noise; None with nothing to compare
    box: Shares

    @property
    def stands_out(self) -> bool:
        return (self.strength or 0) > USUAL_STRENGTH


def view_of(frame: Image) -> np.ndarray:
    return cv2.cvtColor(resize(frame, SIDE, SIDE), cv2.COLOR_RGB2GRAY)


def _contrast(view: np.ndarray) -> np.ndarray:
    """Local contrast, on which a flash that varies has little effect."""
    grey = view[INFO_BAR:-INFO_BAR].astype(np.float32)
    around = cv2.GaussianBlur(grey, (0, 0), 3)
    return (cv2.GaussianBlur(grey, (0, 0), 0.6) - around) / (around + 40)


def _outlined(difference: np.ndarray) -> Shares:
    heights = cv2.GaussianBlur(difference, (0, 0), 2) - np.median(difference)
    _, regions, boxes, _ = cv2.connectedComponentsWithStats(
        (heights >= min(OUTLINE * heights.max(), heights.max())).astype(np.uint8)
    )
    x, y, width, height, _ = boxes[regions.flat[heights.argmax()]].tolist()
    y += INFO_BAR
    corners = np.array([x - MARGIN, y - MARGIN, x + width + MARGIN, y + height + MARGIN])
    x0, y0, x1, y1 = (corners.clip(0, SIDE) / SIDE).tolist()
    return x0, y0, x1, y1


def changes(views: Sequence[np.ndarray]) -> list[Change]:
    """Each view is compared with those nearest to it in the sequence."""
    if len(views) == 1:
        return [Change(None, (0, 0, 1, 1))]
    contrasts, found = list(map(_contrast, views)), []
    for index, own in enumerate(contrasts):
        others = sorted(range(len(views)), key=lambda other: abs(other - index))[1:][:NEIGHBOURS]
        each = [cv2.GaussianBlur(cv2.absdiff(own, contrasts[n]), (0, 0), 1.5) for n in others]
        difference = np.sort(each, axis=0)[int(QUANTILE * (len(each) - 1))]
        strength = np.log((difference.max() + NOISE_FLOOR) / (np.median(difference) + NOISE_FLOOR))
        found.append(Change(float(strength), _outlined(difference)))
    return found

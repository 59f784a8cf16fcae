"""Groups foreground pixels into blobs, and tells what has come from the place of what has gone."""

from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.tracking.background import Foreground
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.thumbnails import (
    NEARBY,
    NOISE,
    correlation,
    distance,
    grey,
    strongest_channel,
)

FEWEST_PIXELS = 10
FEWEST_NEIGHBOURS = 4  # of the nine around a pixel
MOST_BLOBS = 32
STIRRING = 0.1  # of a blob's pixels, changed since the last picture
CALM = 1.3  # times the threshold of the calmest pixel
JOINING = np.ones((5, 5), np.uint8)


class Blob(NamedTuple):
    region: Region
    pixels: int
    contrast: float  # its distance from the background, over what is usual there
    colour: tuple[float, ...]  # the mean of its pixels
    is_still: bool  # since the last picture


def _contrast(found: Foreground, pixels: tuple[slice, slice]) -> float:
    ratios = cv2.divide(found.distance[pixels], found.threshold[pixels], dtype=cv2.CV_32F)
    return cv2.mean(ratios, found.mask[pixels])[0]


def find_blobs(found: Foreground, last: Image) -> list[Blob]:
    """The largest first."""
    if cv2.countNonZero(found.mask) < FEWEST_PIXELS:
        return []
    density = cv2.blur(found.mask, (3, 3))
    _, solid = cv2.threshold(density, 255 * (FEWEST_NEIGHBOURS - 0.5) / 9, 255, cv2.THRESH_BINARY)
    joined = cv2.morphologyEx(solid, cv2.MORPH_CLOSE, JOINING)
    blobs = []
    for contour in cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        region = Region(x, y, x + width, y + height)
        if (pixels := cv2.countNonZero(solid[region.pixels])) >= FEWEST_PIXELS:
            at = region.pixels
            stirred = (distance(found.picture[at], last[at]) > NOISE) & (found.mask[at] > 0)
            is_still = np.count_nonzero(stirred) <= STIRRING * pixels
            blobs.append(
                Blob(
                    region,
                    pixels,
                    _contrast(found, at),
                    cv2.mean(found.picture[at], solid[at])[:3],
                    bool(is_still),
                )
            )
    return sorted(blobs, key=lambda blob: -blob.pixels)[:MOST_BLOBS]


def outline_ratio(found: Foreground, region: Region) -> float:
    """How much sharper a blob's outline is in the picture than in the background.

    It is well above 1 for an object, and well under 1 for a ghost: the place that one has left.
    """
    pixels = region.grown(4).pixels
    solid = cv2.morphologyEx(found.mask[pixels], cv2.MORPH_CLOSE, JOINING)
    # A ghost's mask ends short of its edge, since `distance` allows for a small shift.
    masks = solid, cv2.dilate(solid, NEARBY)
    outlines = [cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, NEARBY) for mask in masks]

    def sharpness(picture: np.ndarray) -> float:
        edges = strongest_channel(cv2.morphologyEx(picture[pixels], cv2.MORPH_GRADIENT, NEARBY))
        return max(cv2.mean(edges, outline)[0] for outline in outlines) + 1

    return sharpness(found.picture) / sharpness(found.background)


class Salience(NamedTuple):
    """How well a region stands out from the background."""

    pixels: int
    contrast: float
    likeness: float  # the correlation of its pattern with the background's: high under a shadow
    is_calm: bool  # nothing around it usually moves

    @classmethod
    def of(cls, found: Foreground, region: Region) -> "Salience":
        inside, around = region.grown(2).pixels, region.grown(2 + region.size / 4).pixels
        if not (count := np.count_nonzero(found.mask[inside])):
            return cls(0, 0.0, 1.0, False)
        likeness = correlation(grey(found.picture[inside]), grey(found.background[inside]))
        is_calm = cv2.mean(found.threshold[around])[0] < CALM * float(found.threshold.min())
        return cls(int(count), _contrast(found, inside), likeness, is_calm)

"""Groups foreground pixels into blobs, and tells what has come from the place of what has gone."""

from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.tracking.background import Foreground
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.thumbnails import NEARBY, grey, strongest_channel

FEWEST_PIXELS = 10
FEWEST_NEIGHBOURS = 4  # of the nine around a pixel
MOST_BLOBS = 32
CALM = 1.3  # times the threshold of the calmest pixel
JOINING = np.ones((5, 5), np.uint8)


class Blob(NamedTuple):
    region: Region
    pixels: int


def find_blobs(found: Foreground) -> list[Blob]:
    """The largest first."""
    if cv2.countNonZero(found.mask) < FEWEST_PIXELS:
        return []
    density = cv2.blur(found.mask, (3, 3))
    _, solid = cv2.threshold(density, 255 * (FEWEST_NEIGHBOURS - 0.5) / 9, 255, cv2.THRESH_BINARY)
    joined = cv2.morphologyEx(solid, cv2.MORPH_CLOSE, JOINING)
    blobs = []
    for contour in cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if (pixels := cv2.countNonZero(solid[y : y + height, x : x + width])) >= FEWEST_PIXELS:
            blobs.append(Blob(Region(x, y, x + width, y + height), pixels))
    return sorted(blobs, key=lambda blob: -blob.pixels)[:MOST_BLOBS]


def outline_ratio(found: Foreground, region: Region) -> float:
    """How much sharper a blob's outline is in the picture than in the background.

    It is well above 1 for an object, and well under 1 for a ghost: the place that one has left.
    """
    pixels = region.grown(3).pixels
    solid = cv2.morphologyEx(found.mask[pixels], cv2.MORPH_CLOSE, JOINING)
    outline = cv2.morphologyEx(solid, cv2.MORPH_GRADIENT, NEARBY)
    ours, theirs = (
        cv2.mean(
            strongest_channel(cv2.morphologyEx(one[pixels], cv2.MORPH_GRADIENT, NEARBY)), outline
        )[0]
        for one in (found.picture, found.background)
    )
    return (ours + 1) / (theirs + 1)


class Salience(NamedTuple):
    """How well a region stands out from the background."""

    pixels: int
    contrast: float  # its distance from the background, over what is usual there
    likeness: float  # the correlation of its pattern with the background's: high under a shadow
    is_calm: bool  # nothing around it usually moves

    @classmethod
    def of(cls, found: Foreground, region: Region) -> "Salience":
        inside, around = region.grown(2).pixels, region.grown(2 + region.size / 4).pixels
        if not (
            count := cv2.countNonZero(mask := found.mask[inside]) if found.mask[inside].size else 0
        ):
            return cls(0, 0.0, 1.0, False)
        ratios = cv2.divide(found.distance[inside], found.threshold[inside], dtype=cv2.CV_32F)
        ours, theirs = (grey(one[inside]) for one in (found.picture, found.background))
        likeness = (
            cv2.matchTemplate(ours, theirs, cv2.TM_CCOEFF_NORMED).item() if theirs.std() > 2 else 0
        )
        is_calm = cv2.mean(found.threshold[around])[0] < CALM * float(found.threshold.min())
        return cls(count, cv2.mean(ratios, mask)[0], likeness, is_calm)

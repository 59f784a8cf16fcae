"""Small copies of frames, and the differences between them."""

import math

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.lazy_images import WHOLE, AnyImage, lazy, preview_of

PIXELS = 192 * 108
NOISE = 14  # levels, in any colour channel, once the thumbnail has averaged the sensor's noise
DARKEST, FLATTEST, FLAT_DEVIATION = 40, 16, 2  # levels
TILES, TILE_SIDE = (8, 6), 12
PATTERN_DEVIATION, RELATED = 6, 0.6  # levels, and a correlation
NEARBY = np.ones((3, 3), np.uint8)


def thumbnail(frame: AnyImage) -> Image:
    rows, columns = frame.shape[:2]
    zoom = min(math.sqrt(PIXELS / (rows * columns)), 1)

    def sampled(plane: np.ndarray, width: int, height: int) -> np.ndarray:
        """Sixteen samples a pixel average noise away. In a plane that is coarser, four do."""
        if zoom < 0.4 and plane.shape[1] >= columns:
            plane = cv2.resize(plane, (2 * width, 2 * height))
        return cv2.resize(plane, (width, height))

    size = max(4, round(columns * zoom)), max(4, round(rows * zoom))
    return lazy(preview_of(frame)).read(WHOLE, size, sampled)


def probe(frame: AnyImage, like: Image) -> Image:
    """Every other pixel of the thumbnail `like`, from a few samples and at a fifth of the cost."""
    size = like.shape[1] // 2, like.shape[0] // 2
    return lazy(preview_of(frame)).read(WHOLE, size, lambda plane, *size: cv2.resize(plane, size))


def grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def strongest_channel(picture: Image) -> np.ndarray:
    red, green, blue = cv2.split(picture)
    return cv2.max(cv2.max(red, green), blue)


def distance(picture: Image, other: Image, near: np.ndarray = NEARBY) -> np.ndarray:
    """For each pixel, the levels that no small shift of `other` accounts for."""
    above = cv2.subtract(picture, cv2.dilate(other, near))
    return strongest_channel(cv2.max(above, cv2.subtract(cv2.erode(other, near), picture)))


def changed_pixels(picture: Image, other: Image) -> int:
    if picture.shape != other.shape:
        return picture.shape[0] * picture.shape[1]
    either = cv2.max(distance(picture, other), distance(other, picture))
    return int(np.count_nonzero(either > NOISE))


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Of two grey patterns. It is near 0 where either is flat."""
    ours, theirs = (pattern.astype(np.float32).ravel() for pattern in (one, other))
    ours, theirs = ours - ours.sum() / max(len(ours), 1), theirs - theirs.sum() / max(len(ours), 1)
    flat = FLAT_DEVIATION**2 * max(len(ours), 1)
    return float(ours @ theirs) / math.sqrt((ours @ ours + flat) * (theirs @ theirs + flat))


def unrelated_share(picture: Image, other: Image) -> float:
    """Of the tiles that have any pattern, those in which the two pictures' do not correlate."""

    def means(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, TILES, interpolation=cv2.INTER_AREA)

    size = TILES[0] * TILE_SIDE, TILES[1] * TILE_SIDE
    ours, theirs = (cv2.resize(grey(one), size).astype(np.float32) for one in (picture, other))
    our_mean, their_mean = means(ours), means(theirs)
    our_variance, their_variance = means(ours**2) - our_mean**2, means(theirs**2) - their_mean**2
    covariance = means(ours * theirs) - our_mean * their_mean
    patterned = np.maximum(our_variance, their_variance) > PATTERN_DEVIATION**2
    unrelated = covariance < RELATED * np.sqrt(np.maximum(our_variance * their_variance, 1))
    return float((unrelated & patterned).sum() / max(patterned.sum(), patterned.size / 2))


def is_blank(picture: Image) -> bool:
    """Black, or without any edge: a lens that is capped, covered or fogged."""
    small = cv2.blur(picture, (3, 3))[1::2, 1::2]
    if small.max() < DARKEST:
        return True
    return bool(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, NEARBY).max() < FLATTEST)

"""What the empty scene looks like: a running mean and variance for each pixel of a thumbnail.

OpenCV's own subtractors cannot be told where not to learn, so a visitor who stood still would
become background, and they cannot follow a change of light at once. This is built from its parts.
"""

from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.tracking.thumbnails import NEARBY, NOISE, distance, grey

MEAN_S, VARIANCE_S = 4.0, 12.0  # time constants
DEVIATIONS = 4.0  # from the mean, at which a pixel is foreground
FASTEST_VARIANCE_RATE = 0.08
THRESHOLD_EVERY = 4  # updates
SHAKEN_SHARE = 0.01  # of the pixels: with fewer changed, the camera has not moved
FARTHEST_SHAKE = 0.15  # of the shorter side
RELIT_SHARE = 0.08  # of the pixels: when so many more change at once, it may be the light
EXPLAINED = 0.4  # a new light must leave less than this share of the change
SAMPLE_STEP = 6


class Foreground(NamedTuple):
    picture: Image  # the thumbnail, moved so that it lies on the background
    background: Image  # in this frame's exposure
    distance: np.ndarray
    mask: np.ndarray  # 255 where the distance is beyond what is usual there
    threshold: np.ndarray  # what is usual
    share: float
    shift: tuple[float, float]  # from the background to the frame


def _colour_terms(pixels: np.ndarray) -> np.ndarray:
    colours = pixels.reshape(-1, 3).astype(np.float32) / 255
    brightness = colours.mean(1, keepdims=True)
    return np.hstack([colours, brightness**2, brightness**3, np.ones_like(brightness)])


class BackgroundModel:
    def __init__(self, picture: Image, watched: np.ndarray) -> None:
        """`watched` is 0 in the areas to ignore, and 255 elsewhere."""
        self._mean, self._watched = picture.astype(np.float32), watched
        self._variance = np.zeros(watched.shape, np.float32)
        self._threshold = np.full(watched.shape, NOISE, np.uint8)
        self._pixels, self._updates = max(cv2.countNonZero(watched), 1), 0
        self._share, self._shift = 0.0, (0.0, 0.0)
        rows, columns = (cv2.getOptimalDFTSize(max(side // 3, 4)) for side in watched.shape)
        self._taper = cv2.createHanningWindow((columns, rows), cv2.CV_32F)

    @property
    def picture(self) -> Image:
        return cv2.convertScaleAbs(self._mean)

    def compare(self, picture: Image, occupied: np.ndarray) -> Foreground:
        """Follows shake and light. `occupied` is not 0 where objects are known to be."""
        found = self._foreground(picture, self._mean, self._shift)
        if found.share > SHAKEN_SHARE and (shift := self._shake(picture, found.background)):
            found = min(found, self._foreground(picture, self._mean, shift), key=lambda f: f.share)
        if found.share > self._share + RELIT_SHARE:
            mean = self._relit(found.picture, occupied)
            relit = self._foreground(picture, mean, found.shift)
            before, after = (np.count_nonzero(f.mask[occupied == 0]) for f in (found, relit))
            if after < EXPLAINED * before:
                # What the colours cannot predict is taken from the picture, except under objects.
                unoccupied = occupied == 0
                mean[unoccupied] = found.picture[unoccupied]
                self._mean = mean
                found = self._foreground(picture, mean, found.shift)
        return found

    def _foreground(
        self, picture: Image, mean: np.ndarray, shift: tuple[float, float]
    ) -> Foreground:
        sample = np.s_[::SAMPLE_STEP, ::SAMPLE_STEP, 1]
        if shift != (0, 0):
            back = np.array([[1, 0, -shift[0]], [0, 1, -shift[1]]], np.float32)
            size, edges = picture.shape[1::-1], cv2.convertScaleAbs(mean)
            picture = cv2.warpAffine(picture, back, size, edges, borderMode=cv2.BORDER_TRANSPARENT)
        ratios = np.sort((picture[sample] + np.float32(8)) / (mean[sample] + 8), axis=None)
        exposure = min(max(float(ratios[len(ratios) // 2]), 0.8), 1.25)
        background = cv2.convertScaleAbs(mean, alpha=exposure)
        levels = distance(picture, background)
        mask = cv2.bitwise_and(cv2.compare(levels, self._threshold, cv2.CMP_GT), self._watched)
        share = cv2.countNonZero(mask) / self._pixels
        return Foreground(picture, background, levels, mask, self._threshold, share, shift)

    def _shake(self, picture: Image, background: Image) -> tuple[float, float] | None:
        """A new shift, by phase correlation. It is in whole pixels, which `distance` allows for."""
        (rows, columns), size = self._watched.shape, self._taper.shape[::-1]
        ours, theirs = (
            cv2.resize(cv2.blur(grey(one), (3, 3)), size).astype(np.float32)
            for one in (background, picture)
        )
        (x, y), _ = cv2.phaseCorrelate(ours, theirs, self._taper)
        x, y = x * columns / size[0], y * rows / size[1]
        if not max(abs(x), abs(y)) < FARTHEST_SHAKE * min(rows, columns):
            return None
        return None if (shift := (round(x), round(y))) == self._shift else shift

    def _relit(self, picture: Image, occupied: np.ndarray) -> np.ndarray:
        """The background under the one map of colours that best gives `picture`."""
        sample = np.s_[:: SAMPLE_STEP // 2, :: SAMPLE_STEP // 2]
        terms, wanted = _colour_terms(self._mean[sample]), picture[sample].reshape(-1, 3)
        weights = ((occupied[sample] == 0) & (self._watched[sample] > 0)).reshape(-1, 1) + 1e-3
        trust = weights
        for _ in range(3):  # reweighted, so that objects do not bend the map
            weighted = (terms * trust).T
            gram = weighted @ terms + 1e-4 * np.eye(terms.shape[1])
            colours = np.linalg.solve(gram, weighted @ wanted)
            errors = np.abs(terms @ colours - wanted).max(1, keepdims=True)
            trust = weights / (1 + (errors / NOISE) ** 2)
        mapped = _colour_terms(self._mean) @ colours.astype(np.float32)
        return mapped.reshape(self._mean.shape).clip(0, 255)

    def learn(self, found: Foreground, occupied: np.ndarray, seconds: float) -> None:
        """From every pixel but the objects' own. It learns faster while it is young."""
        self._updates, self._share, self._shift = self._updates + 1, found.share, found.shift
        young = min(1 / (self._updates + 1), FASTEST_VARIANCE_RATE)
        free = cv2.bitwise_not(cv2.bitwise_and(cv2.dilate(found.mask, NEARBY), occupied))
        rate = min(max(seconds / MEAN_S, young), 0.25)
        cv2.accumulateWeighted(found.picture, self._mean, rate, free)
        # Clipped, so that one passing object raises the threshold only a little.
        levels = cv2.min(found.distance, cv2.add(self._threshold, self._threshold))
        rate = min(max(seconds / VARIANCE_S, young), FASTEST_VARIANCE_RATE)
        squares = cv2.multiply(levels, levels, dtype=cv2.CV_32F)
        cv2.accumulateWeighted(squares, self._variance, rate, free)
        if self._updates % THRESHOLD_EVERY == 0 or young == FASTEST_VARIANCE_RATE:
            self._update_threshold()

    def absorb(self, found: Foreground, pixels: tuple[slice, slice], restless: bool) -> None:
        """Makes an area background at once. A `restless` one is expected to change again."""
        self._mean[pixels] = found.picture[pixels]
        if restless:
            needed = np.square(found.distance[pixels] / np.float32(DEVIATIONS / 2))
            self._variance[pixels] = np.maximum(self._variance[pixels], needed)
            self._update_threshold()

    def _update_threshold(self) -> None:
        # Blurred, since a leaf will also reach the pixels beside those it has met.
        variance = cv2.max(cv2.blur(self._variance, (5, 5)), self._variance)
        usual = cv2.convertScaleAbs(cv2.sqrt(variance + 1e-3), alpha=DEVIATIONS)
        self._threshold = np.maximum(usual, np.uint8(NOISE))

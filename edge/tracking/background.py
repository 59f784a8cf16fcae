"""What the empty scene looks like: a running mean and variance for each pixel of a thumbnail.

OpenCV's own subtractors cannot be told where not to learn, so a visitor who stood still would
become background, and they cannot follow a change of light at once. This is built from its parts.
"""

from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.tracking.thumbnails import NEARBY, NOISE, correlation, distance, grey

MEAN_S, VARIANCE_S = 4.0, 12.0  # time constants
DEVIATIONS = 4.0  # from the mean, at which a pixel is foreground
HIGHEST_THRESHOLD = 120  # levels
FASTEST_VARIANCE_RATE = 0.08
THRESHOLD_EVERY = 4  # updates
SHAKEN_SHARE = 0.006  # of the pixels: with fewer changed, the camera has not moved
SHAKEN, SHAKING_S = np.ones((5, 5), np.uint8), 3.0
FARTHEST_SHAKE = 0.15  # of the shorter side
RELIT_SHARE = 0.08  # of the pixels: when so many more change at once, it may be the light
EXPLAINED = 0.4  # a new light must leave less than this share of the change
FLOODED, SAME_SCENE = 0.4, 0.7  # or change this share, and keep this correlation
BEHIND = np.ones((7, 7), np.uint8)  # around an object's pixels, since it has moved on
DARK = 32  # levels, under which a pixel says nothing of the exposure
SAMPLE_STEP = 6
Shift = tuple[int, int]


class Foreground(NamedTuple):
    picture: Image  # the thumbnail, moved so that it lies on the background
    background: Image  # in this frame's exposure
    distance: np.ndarray
    mask: np.ndarray  # 255 where the distance is beyond what is usual there
    threshold: np.ndarray  # what is usual
    share: float
    shift: Shift  # from the background to the frame


def _moved(picture: Image, shift: Shift, onto: Image) -> Image:
    (x, y), (rows, columns) = shift, picture.shape[:2]
    kept = picture[max(y, 0) : rows + min(y, 0), max(x, 0) : columns + min(x, 0)]
    onto[max(-y, 0) : rows + min(-y, 0), max(-x, 0) : columns + min(-x, 0)] = kept
    return onto


def _colour_terms(pixels: np.ndarray) -> np.ndarray:
    colours = pixels.reshape(-1, 3).astype(np.float32) / 255
    brightness = colours.mean(1, keepdims=True)
    return np.hstack([colours, brightness**2, brightness**3, np.ones_like(brightness)])


class BackgroundModel:
    def __init__(self, picture: Image, watched: np.ndarray) -> None:
        self.watch(watched)
        self._mean, self._updates = picture.astype(np.float32), 0
        self._variance = np.zeros(watched.shape, np.float32)
        self._threshold = np.full(watched.shape, NOISE, np.uint8)
        self._share, self._shift, self._shaking_s = 0.0, (0, 0), 0.0
        self._mask = np.zeros_like(watched)  # of the last picture
        self.guessed = np.zeros_like(watched)  # 255 where the light changed behind an object
        rows, columns = (cv2.getOptimalDFTSize(max(side // 3, 4)) for side in watched.shape)
        self._taper = cv2.createHanningWindow((columns, rows), cv2.CV_32F)

    def watch(self, watched: np.ndarray) -> None:
        """It is 0 in the areas to ignore, and 255 elsewhere."""
        self._watched, self._pixels = watched, max(cv2.countNonZero(watched), 1)

    def compare(self, picture: Image, occupied: np.ndarray) -> Foreground:
        """Follows shake and light. `occupied` is 255 where objects are known to be."""
        found = self._foreground(picture, self._mean, self._shift)
        is_disturbed = np.count_nonzero(found.mask > occupied) > SHAKEN_SHARE * self._pixels
        if is_disturbed and (shift := self._shake(picture, found.background)):
            shifted = self._foreground(picture, self._mean, shift)
            found = shifted if shifted.share < found.share - SHAKEN_SHARE / 4 else found
        if found.share > self._share + RELIT_SHARE:
            found = self._in_new_light(picture, found, occupied)
        return found

    def _in_new_light(self, picture: Image, found: Foreground, occupied: np.ndarray) -> Foreground:
        """Starts afresh if the light has changed, but for what lies behind objects."""
        mean, free = self._relit(found.picture, occupied), occupied == 0
        relit = self._foreground(picture, mean, found.shift)
        before, after = (np.count_nonzero(f.mask[free]) for f in (found, relit))
        ours, theirs = (grey(one)[free] for one in (found.picture, found.background))
        # Shadows that were black have no colour to map, but the scene's pattern is still the same.
        is_same_scene = before > FLOODED * free.sum() and correlation(ours, theirs) > SAME_SCENE
        if after >= EXPLAINED * before and not is_same_scene:
            return found
        self.guessed = cv2.bitwise_and(cv2.dilate(self._mask, BEHIND), occupied)
        seen = self.guessed == 0
        mean[seen] = found.picture[seen]
        self._mean = mean
        return self._foreground(picture, mean, found.shift)

    def _foreground(self, picture: Image, mean: np.ndarray, shift: Shift) -> Foreground:
        sample = np.s_[::SAMPLE_STEP, ::SAMPLE_STEP, 1]
        if shift != (0, 0):
            picture = _moved(picture, shift, onto=cv2.convertScaleAbs(mean))
        lit = mean[sample] > DARK
        ratios = np.sort(picture[sample][lit] / mean[sample][lit])
        exposure = min(max(float(ratios[len(ratios) // 2]), 0.8), 1.25) if len(ratios) > 32 else 1
        background = cv2.convertScaleAbs(mean, alpha=exposure)
        if self._shaking_s > 0:  # which also turns the picture a little, and blurs it
            levels = distance(cv2.blur(picture, (3, 3)), background, SHAKEN)
        else:
            levels = distance(picture, background)
        mask = cv2.bitwise_and(cv2.compare(levels, self._threshold, cv2.CMP_GT), self._watched)
        share = cv2.countNonZero(mask) / self._pixels
        return Foreground(picture, background, levels, mask, self._threshold, share, shift)

    def _shake(self, picture: Image, background: Image) -> Shift | None:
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
        self._shaking_s = SHAKING_S if found.shift != self._shift else self._shaking_s - seconds
        self._updates, self._share, self._shift = self._updates + 1, found.share, found.shift
        young = min(1 / (self._updates + 1), FASTEST_VARIANCE_RATE)
        free = cv2.bitwise_not(cv2.bitwise_and(cv2.dilate(found.mask, NEARBY), occupied))
        self._mask, self.guessed = found.mask, cv2.subtract(self.guessed, free)
        rate = min(max(seconds / MEAN_S, young), 0.25)
        cv2.accumulateWeighted(found.picture, self._mean, rate, free)
        # Clipped, so that one passing object raises the threshold only a little.
        levels = cv2.min(found.distance, cv2.add(self._threshold, self._threshold))
        rate = min(max(seconds / VARIANCE_S, young), FASTEST_VARIANCE_RATE)
        squares = cv2.multiply(levels, levels, dtype=cv2.CV_32F)
        cv2.accumulateWeighted(squares, self._variance, rate, cv2.bitwise_not(occupied))
        if self._updates % THRESHOLD_EVERY == 0 or young == FASTEST_VARIANCE_RATE:
            self._update_threshold()

    def recentre(self, picture: Image) -> Shift:
        """Moves the background onto the last picture, and returns how far."""
        shift, self._shift = self._shift, (0, 0)
        back = -shift[0], -shift[1]
        self._mean = _moved(self._mean, back, onto=picture.astype(np.float32))
        self._variance = _moved(self._variance, back, onto=self._variance.copy())
        return shift

    def absorb(self, found: Foreground, pixels: tuple[slice, slice], restless: bool) -> None:
        """Makes an area background at once. A `restless` one is expected to change again."""
        self._mean[pixels] = found.picture[pixels]
        if restless:
            needed = np.square(found.distance[pixels] / np.float32(DEVIATIONS))
            self._variance[pixels] = np.maximum(self._variance[pixels], needed)
            self._update_threshold()

    def _update_threshold(self) -> None:
        # Blurred, since a leaf will also reach the pixels beside those it has met.
        variance = cv2.max(cv2.blur(self._variance, (5, 5)), self._variance)
        usual = cv2.convertScaleAbs(cv2.sqrt(variance + 1e-3), alpha=DEVIATIONS)
        self._threshold = usual.clip(NOISE, HIGHEST_THRESHOLD)

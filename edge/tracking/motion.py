"""Finds what moves against a fixed background, and says when there is no such background."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from foveate.edge.images import Image
from foveate.edge.lazy_images import AnyImage
from foveate.edge.runtime.geometry import Box
from foveate.edge.tracking import thumbnails
from foveate.edge.tracking.background import BackgroundModel, Foreground
from foveate.edge.tracking.blobs import Blob, find_blobs, outline_ratio
from foveate.edge.tracking.regions import Region

# Shares of the picture's tiles that are unrelated to the background. The middle one may only be
# a large object, unless it lasts.
CUT_SHARE, LOST_SHARE, RETURNED_SHARE, LOST_S = 0.92, 0.7, 0.4, 0.8
DOUBTFUL_SHARE, CALM_SHARE = 0.06, 0.12  # of its pixels, that have changed
DRIFTED_SHIFT = 2.5  # pixels, from which the background is moved to where the camera now points
CALM_SHIFT, PANNED_SHIFT, PAN_S = 4, 7, 1.5  # pixels, and the time that the second is a mean over
# A picture that stands this long is a background. It doubles each time that one is soon lost.
CALM_S, LONGEST_CALM_S, SOON_S = 1.0, 8.0, 15.0
GHOST_RATIO, GUESSED_RATIO = 0.85, 1.4  # the second, where the background is only a guess


class Ghost(NamedTuple):
    region: Region
    colour: tuple[float, ...]  # of what has gone


def _unrelated(found: Foreground) -> float:
    if np.count_nonzero(found.distance > thumbnails.NOISE) < DOUBTFUL_SHARE * found.mask.size:
        return 0.0
    return thumbnails.unrelated_share(found.picture, found.background)


def _is_calm(found: Foreground) -> bool:
    is_in_place = max(map(abs, found.shift)) <= CALM_SHIFT
    return is_in_place and found.share <= CALM_SHARE and _unrelated(found) < RETURNED_SHARE


class Motion:
    def __init__(self, picture: Image, masks: Sequence[Region], is_fixed: bool) -> None:
        """With `is_fixed`, the first picture is taken for a background without waiting."""
        self._whole = Region(0, 0, *picture.shape[1::-1])
        self._watched = self._painted(masks, 255, 0)
        self._model = BackgroundModel(picture, self._watched) if is_fixed else None
        self._candidate: BackgroundModel | None = None
        self._calm_s = self._doubt_s = self._held_s = 0.0
        self._needed_s, self._was_lost, self._pan, self._last = CALM_S, False, np.zeros(2), picture
        self._has_stood, self._picture = False, picture
        self.found: Foreground | None = None  # None while there is no fixed background
        self.is_new = False  # the background was replaced by the last picture
        self.ghosts: list[Ghost] = []  # that the last picture showed

    def mask(self, masks: Sequence[Region]) -> None:
        self._watched = self._painted(masks, 255, 0)
        for model in filter(None, (self._model, self._candidate)):
            model.watch(self._watched)

    def _painted(self, regions: Iterable[Region], outside: int, inside: int) -> np.ndarray:
        mask = np.full((round(self._whole.y1), round(self._whole.x1)), outside, np.uint8)
        for region in regions:
            mask[region.pixels] = inside
        return mask

    def see(self, picture: Image, objects: Sequence[Region], seconds: float) -> list[Blob]:
        """`objects` are where tracks are expected. Call `learn` once they have been placed."""
        occupied, self.is_new = self._painted(objects, 0, 255), False
        self._picture = picture
        found = self._model.compare(picture, occupied) if self._model else None
        if found and self._holds(found, seconds):
            self._candidate = None
        else:
            found = self._settle(picture, seconds)
        self.found, self.ghosts, blobs = found, [], []
        if found is None:
            return []
        for blob in find_blobs(found, self._last):
            if blob.is_still and self._is_ghost(found, blob):
                at = blob.region.pixels
                self.ghosts.append(
                    Ghost(blob.region, cv2.mean(found.background[at], found.mask[at])[:3])
                )
                self.absorb(blob.region, restless=False)
            else:
                blobs.append(blob)
        self._last = found.picture
        return blobs

    def _holds(self, found: Foreground, seconds: float) -> bool:
        """Whether the picture still shows this background."""
        unrelated = _unrelated(found)
        if self._candidate:
            return unrelated < RETURNED_SHARE and max(map(abs, found.shift)) <= CALM_SHIFT
        self._doubt_s = self._doubt_s + seconds if unrelated > LOST_SHARE else 0.0
        self._pan += min(seconds / PAN_S, 1) * (found.shift - self._pan)
        self._held_s += seconds
        is_lost = unrelated > CUT_SHARE or self._doubt_s > LOST_S
        if not is_lost and np.abs(self._pan).max() < PANNED_SHIFT:
            return True
        doubled = min(2 * self._needed_s, LONGEST_CALM_S)
        self._needed_s = doubled if self._held_s < SOON_S and self._was_lost else CALM_S
        self._doubt_s, self._held_s, self._pan, self._was_lost = 0.0, 0.0, np.zeros(2), True
        return False

    def _settle(self, picture: Image, seconds: float) -> Foreground | None:
        """Waits for a picture that stands. Until then the old background may still come back."""
        nothing, candidate = self._painted((), 0, 0), self._candidate
        found = candidate.compare(picture, nothing) if candidate else None
        if not (candidate and found and _is_calm(found)):
            self._candidate, self._calm_s = BackgroundModel(picture, self._watched), 0.0
            self._has_stood = candidate is None
            return None
        self._calm_s += seconds
        if self._calm_s < self._needed_s:
            candidate.learn(found, nothing, seconds)
            return None
        self._model, self._candidate, self.is_new = candidate, None, True
        return found

    @property
    def is_settling(self) -> bool:
        """The picture has stood since the background was lost, as after a knock or a cut."""
        return self.found is None and self._has_stood

    def _is_ghost(self, found: Foreground, blob: Blob) -> bool:
        pixels = blob.region.pixels
        assert self._model is not None
        is_guessed = np.count_nonzero(self._model.guessed[pixels]) > blob.pixels / 2
        return outline_ratio(found, blob.region) < (GUESSED_RATIO if is_guessed else GHOST_RATIO)

    @property
    def bounds(self) -> Region:
        """The part of the background that the last picture covered."""
        x, y = self.found.shift if self.found else (0, 0)
        whole = self._whole
        return Region(max(-x, 0), max(-y, 0), whole.x1 - max(x, 0), whole.y1 - max(y, 0))

    def in_frame(self, region: Region, frame: AnyImage) -> Box:
        placed = region.shifted(*self.found.shift if self.found else (0, 0)).moved_into(self._whole)
        x0, y0, x1, y1 = placed.scaled(
            frame.shape[1] / self._whole.x1, frame.shape[0] / self._whole.y1
        )
        return Box(int(x0), int(y0), max(round(x1), int(x0) + 1), max(round(y1), int(y0) + 1))

    def learn(self, objects: Sequence[Region], seconds: float) -> None:
        if self._model and self.found:
            self._model.learn(self.found, self._painted(objects, 0, 255), seconds)
            if not objects and np.abs(self._pan).max() > DRIFTED_SHIFT:
                self._pan -= self._model.recentre(self._picture)

    def absorb(self, region: Region, restless: bool) -> None:
        if self._model and self.found:
            self._model.absorb(self.found, region.grown(1).pixels, restless)

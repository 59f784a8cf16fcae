"""Finds what moves against a fixed background, and says when there is no such background."""

from collections.abc import Iterable, Sequence

import numpy as np

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import Box
from foveate.edge.tracking.background import BackgroundModel, Foreground
from foveate.edge.tracking.blobs import Blob, find_blobs, outline_ratio
from foveate.edge.tracking.regions import Region

LOST_SHARE = 0.5  # of the pixels: with more changed, and few of them objects, it is another scene
CALM_SHARE = 0.12
CALM_S = 1.0  # a picture that stands this long is a background
GHOST_RATIO, GUESSED_RATIO = 0.85, 1.4  # the second, where the background is only a guess


class Motion:
    def __init__(self, picture: Image, masks: Sequence[Region], is_fixed: bool) -> None:
        """With `is_fixed`, the first picture is taken for a background without waiting."""
        self._whole = Region(0, 0, *picture.shape[1::-1])
        self._watched = self._painted(masks, 255, 0)
        self._model = BackgroundModel(picture, self._watched) if is_fixed else None
        self._candidate: BackgroundModel | None = None
        self._calm_s, self._last = 0.0, picture
        self.found: Foreground | None = None  # None while there is no fixed background
        self.is_new = False  # the background was replaced by the last picture
        self.ghosts: list[Region] = []  # that the last picture showed

    def _painted(self, regions: Iterable[Region], outside: int, inside: int) -> np.ndarray:
        mask = np.full((round(self._whole.y1), round(self._whole.x1)), outside, np.uint8)
        for region in regions:
            mask[region.pixels] = inside
        return mask

    def see(self, picture: Image, objects: Sequence[Region], seconds: float) -> list[Blob]:
        """`objects` are where tracks are expected. Call `learn` once they have been placed."""
        occupied, self.is_new = self._painted(objects, 0, 255), False
        found = self._model.compare(picture, occupied) if self._model else None
        if found and not self._is_lost(found, occupied):
            self._candidate = None
        else:
            found = self._settle(picture, seconds)
        self.found, self.ghosts, blobs = found, [], []
        if found is None:
            return []
        for blob in find_blobs(found, self._last):
            if blob.is_still and self._is_ghost(found, blob):
                self.ghosts.append(blob.region)
                self.absorb(blob.region, restless=False)
            else:
                blobs.append(blob)
        self._last = found.picture
        return blobs

    def _is_lost(self, found: Foreground, occupied: np.ndarray) -> bool:
        if self._candidate:
            return found.share > CALM_SHARE
        return found.share > LOST_SHARE and found.mask[occupied == 0].mean() > 255 * LOST_SHARE

    def _settle(self, picture: Image, seconds: float) -> Foreground | None:
        """Waits for a picture that stands. Until then the old background may still come back."""
        nothing = self._painted((), 0, 0)
        found = self._candidate.compare(picture, nothing) if self._candidate else None
        if found is None or found.share > CALM_SHARE:
            self._candidate, self._calm_s = BackgroundModel(picture, self._watched), 0.0
            return None
        self._calm_s += seconds
        if self._calm_s < CALM_S:
            assert self._candidate is not None
            self._candidate.learn(found, nothing, seconds)
            return None
        self._model, self._candidate, self.is_new = self._candidate, None, True
        return found

    @property
    def is_settling(self) -> bool:
        """There is no background yet, but the picture has begun to stand."""
        return self.found is None and self._calm_s > 0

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

    def in_frame(self, region: Region, frame: Image) -> Box:
        placed = region.shifted(*self.found.shift if self.found else (0, 0)).moved_into(self._whole)
        x0, y0, x1, y1 = placed.scaled(
            frame.shape[1] / self._whole.x1, frame.shape[0] / self._whole.y1
        )
        return Box(int(x0), int(y0), max(round(x1), int(x0) + 1), max(round(y1), int(y0) + 1))

    def learn(self, objects: Sequence[Region], seconds: float) -> None:
        if self._model and self.found:
            self._model.learn(self.found, self._painted(objects, 0, 255), seconds)

    def absorb(self, region: Region, restless: bool) -> None:
        if self._model and self.found:
            self._model.absorb(self.found, region.grown(1).pixels, restless)

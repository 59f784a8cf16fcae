"""Tells an empty scene from the picture alone, since a classifier will name anything."""

import cv2

from foveate.edge.change import NEARBY, Thumbnail

SCENERY_S = 60.0  # whatever has not moved for this long is part of the scene
FOLLOW_S = 5.0  # the backdrop is renewed this often, so that it follows the daylight
DARKEST, FLATTEST = 40, 16  # levels, once noise has been averaged away


def is_blank(thumbnail: Thumbnail) -> bool:
    """Black, or without any edge: a lens that is capped, covered or fogged."""
    small = cv2.blur(thumbnail.pixels, (2, 2))[1::2, 1::2]
    if not small.size or small.max() < DARKEST:
        return True
    return bool(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, NEARBY).max() < FLATTEST)


class Backdrop:
    """The first picture is the backdrop, until another one has stood for `SCENERY_S`."""

    def __init__(self, learn: bool) -> None:
        self._learn = learn
        self._backdrop: Thumbnail | None = None
        self._standing: Thumbnail | None = None
        self._renewed_s = self._standing_s = 0.0
        self._is_blank = False

    def is_empty(self, thumbnail: Thumbnail, scene_s: float) -> bool:
        if self._backdrop and thumbnail.matches(self._backdrop):
            if scene_s - self._renewed_s > FOLLOW_S:
                self._backdrop, self._renewed_s = thumbnail, scene_s
            self._standing = None
            return True
        if not (self._standing and thumbnail.matches(self._standing)):
            self._standing, self._standing_s = thumbnail, scene_s
            self._is_blank = is_blank(thumbnail)
        is_scenery = self._backdrop is None or scene_s - self._standing_s > SCENERY_S
        if self._learn and is_scenery and not self._is_blank:
            self._backdrop, self._renewed_s = thumbnail, scene_s
            return True
        if self._learn and self._backdrop is None:
            self._backdrop = thumbnail
        return self._is_blank

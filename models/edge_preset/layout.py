"""Picks the glance's shape and the crops' sizes from what the images are like."""

import math
from typing import NamedTuple

from foveate.edge.runtime.geometry import Geometry
from foveate.models.spec import DETAIL_RATIO, Switches

FIXATIONS = 4
WIDEST_ASPECT = 3.0
SMALL_SUBJECT = 0.025  # of the frame: the area that attention spreads over
DETAILED_SHORT_SIDE = 440  # frames smaller than this have little that a closer survey could find


class Layout(NamedTuple):
    survey_pixels: int  # of the static network's view
    glance_pixels: int
    crop_side: int
    base_side: float
    scales: tuple[float, ...]
    glance_views: int  # extra windows that the glance's classifier is fitted on


SMALL = Layout(448 * 252, 512 * 288, 140, 112 / 288, (0.45, 0.6, 0.8, 1.0, 1.4, 2.0), 0)
LARGE = Layout(224 * 224, 224 * 224, 196, 0.8, (0.5, 0.65, 0.8, 1.0, 1.25), 4)
# Pretrained classifiers are at their best on square views and wide crops.
PRETRAINED = Layout(224 * 224, 192 * 192, 192, 0.8, (0.65, 0.8, 1.0, 1.25), 0)


def view_size(pixels: int, aspect: float, multiple: int) -> tuple[int, int]:
    aspect = min(max(aspect, 1 / WIDEST_ASPECT), WIDEST_ASPECT)
    height = max(1, round(math.sqrt(pixels / aspect) / multiple)) * multiple
    return max(1, round(pixels / height / multiple)) * multiple, height


def geometry(
    layout: Layout, aspect: float, glance_multiple: int, crop_multiple: int, switches: Switches
) -> Geometry:
    return Geometry(
        glance_size=view_size(layout.glance_pixels, aspect, glance_multiple),
        max_fixations=FIXATIONS,
        crop_size=round(layout.crop_side / crop_multiple) * crop_multiple,
        base_side=layout.base_side,
        detail_ratio=DETAIL_RATIO if switches.detail else None,
    )

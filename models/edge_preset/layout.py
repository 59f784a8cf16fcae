"""The sizes of the glance and the crops, for subjects of each size."""

import math
from typing import NamedTuple

from foveate.edge.runtime.geometry import OBJECT_MARGIN, WIDE_SCALE, Geometry
from foveate.models import hub
from foveate.models.dataset import Dataset
from foveate.models.spec import DETAIL_RATIO, Classifier, Levels, SearchShape, Spec, Switches

WIDEST_ASPECT = 3.0
WIDE_SURVEY, CLOSE_SURVEY = 448 * 252, 224 * 224  # pixels of the static network's view
DETAILED_SHORT_SIDE = 440  # frames smaller than this have little that a finer survey could find
TINY_SUBJECT, SMALL_SUBJECT, LARGE_SUBJECT = 0.1, 0.28, 0.45  # of the frame's shorter side
CLOSE_UP_SIDE = 0.9  # of the shorter side, in the first fixation on a close-up


class Glance(NamedTuple):
    encoder: str
    pixels: int
    levels: Levels
    views: int = 0  # random windows of each image, that its classifier is also fitted on


class Crop(NamedTuple):
    encoder: str
    pixels: int  # of a side
    margin: float  # its side over the subject's
    fixations: int = 4


class Layout(NamedTuple):
    glance: Glance
    crop: Crop
    subject_side: float | None  # the median; None in close-ups, where a crop takes most of a frame

    @property
    def crop_side(self) -> float:
        return CLOSE_UP_SIDE if self.subject_side is None else self.crop.margin * self.subject_side


def close_up(glance: str, focus: str, classifier: Classifier) -> Layout:
    if classifier == "pretrained":  # these are at their best on square views
        return Layout(Glance(glance, 192 * 192, "deep"), Crop(focus, 192, 1), None)
    return Layout(glance_for(glance, 1), Crop(focus, 196, 1), None)


def glance_for(encoder: str, subject_side: float) -> Glance:
    """A tiny subject needs many pixels, and is a pattern that early layers can find."""
    if subject_side < TINY_SUBJECT:
        return Glance(encoder, 576 * 352, "fine")
    if subject_side < SMALL_SUBJECT:
        return Glance(encoder, 384 * 224, "deep")
    return Glance(encoder, 224 * 224, "deep", views=4)


def wide_crops(cheap: str | None, focus: str) -> list[Crop]:
    """The candidates, the cheapest first."""
    cheapest = [Crop(cheap, 96, 1.7, fixations=8)] if cheap else []
    return [*cheapest, *(Crop(focus, 140, margin) for margin in (1.25, 1.8))]


def thorough(cheaper: Layout, focus: str, survey_pixels: int) -> Layout:
    """For subjects that hide: the focus encoder takes the glance too, and reads larger crops."""
    crop = Crop(focus, 224, cheaper.crop.margin)
    return Layout(Glance(focus, survey_pixels, "last"), crop, cheaper.subject_side)


def view_size(pixels: int, aspect: float, multiple: int) -> tuple[int, int]:
    aspect = min(max(aspect, 1 / WIDEST_ASPECT), WIDEST_ASPECT)
    height = max(1, round(math.sqrt(pixels / aspect) / multiple)) * multiple
    return max(1, round(pixels / height / multiple)) * multiple, height


def crop_size(crop: Crop) -> int:
    multiple = hub.patch_size(crop.encoder)
    return max(1, round(crop.pixels / multiple)) * multiple


def spec_of(
    plan: Layout, data: Dataset, switches: Switches, classifier: Classifier, empty: int | None
) -> Spec:
    glance, crop, subject_side = plan
    base_side = min(plan.crop_side, 1)
    if subject_side and switches.scale:  # the camera loop takes the size of its windows from this
        base_side = min(OBJECT_MARGIN * subject_side / WIDE_SCALE, 1)
    aspect = data.aspect if classifier == "fitted" else 1
    geometry = Geometry(
        glance_size=view_size(glance.pixels, aspect, hub.patch_size(glance.encoder)),
        max_fixations=crop.fixations,
        crop_size=crop_size(crop),
        base_side=base_side,
        detail_ratio=DETAIL_RATIO if switches.detail else None,
    )
    usual = plan.crop_side / base_side
    is_fitted = classifier == "fitted"
    shape = SearchShape(
        glance.encoder, crop.encoder, glance.levels, usual, empty, classifier, is_fitted
    )
    return Spec(shape, data.labels, geometry, switches, data.label_ids)

"""Chooses a layout, by trying the candidate crops on the subjects that were found."""

import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.progress import log
from foveate.edge.runtime.geometry import resize
from foveate.models.cache import Columns, Table
from foveate.models.curves import paired_difference
from foveate.models.edge_preset import layout
from foveate.models.edge_preset.folds import FINAL
from foveate.models.edge_preset.layout import Crop, Layout
from foveate.models.edge_preset.locating import square_at
from foveate.models.edge_preset.model import Focus
from foveate.models.edge_preset.ridge import Ridge, Rows, fit_ridge
from foveate.models.edge_preset.static import precision
from foveate.models.grouping import FOLDS
from foveate.models.targets import Targets

TRIED_IMAGES = 320
WORTH_A_DEARER_CROP = 6  # points here, of which a cheap one wins most back with its many looks


def _tried(crops: list[Crop], subjects: Table, targets: Targets) -> tuple[Columns, list[list[int]]]:
    cache = targets.cache
    kinds = {(crop.encoder, layout.crop_size(crop)) for crop in crops}
    readers = {kind: Focus(*kind, targets.classes, True).to(cache.device).eval() for kind in kinds}

    def read(crop: Crop, frames: list[Image], squares: Tensor) -> Tensor:
        size, pictures = layout.crop_size(crop), []
        for frame, (x, y, side, _) in zip(frames, squares.tolist(), strict=True):
            height, width = frame.shape[:2]
            box = square_at(frame, x * width, y * height, crop.margin * side * min(height, width))
            pictures.append(resize(box.window(frame), size, size))
        with precision(cache, reader := readers[crop.encoder, size]):
            return reader(torch.from_numpy(np.stack(pictures)).to(cache.device)).half()

    def compute(frames: list[Image], known: Columns) -> Columns:
        return {
            str(n): read(c, frames, known["subjects"][:, FINAL, 0]) for n, c in enumerate(crops)
        }

    table = cache.table(
        "tried", "Trying sizes of crop", crops, compute, subjects, most=TRIED_IMAGES
    )
    return table.leading(), [readers[c.encoder, layout.crop_size(c)].parts for c in crops]


def _right(features: Tensor, blocks: list[int], targets: Targets) -> np.ndarray:
    """For each image with a subject, whether a classifier of the other folds names it."""
    wanted, folds = targets.leading(len(features)), targets.cache.folds[: len(features)]
    layer = Ridge(sum(blocks), targets.classes).to(features.device)
    shown, answers = ~wanted["is_empty"], torch.zeros_like(folds)
    for fold in range(FOLDS):
        weights = wanted["weight"] * shown * (folds != fold)
        views = (column[:, None].float() for column in (features, weights, wanted["scores"]))
        fit_ridge(layer, blocks, [Rows(*views, folds)])  # type: ignore[call-arg]
        answers = answers.where(folds != fold, layer(features.float()).argmax(1))
    return (answers == wanted["truth"])[shown].cpu().numpy()


def _is_worth_it(ours: np.ndarray, theirs: np.ndarray) -> bool:
    points, interval = paired_difference(ours, theirs)
    return points > max(interval, WORTH_A_DEARER_CROP)


def wide_layout(glance: str, crops: list[Crop], subjects: Table, targets: Targets) -> Layout | None:
    """None for close-ups, whose subject fills much of the frame."""
    sides = subjects.leading()["subjects"][:, FINAL, 0, 2]
    side = round(float(sides[sides > 0].median()), 3)
    log.info("The subject is usually %.0f%% of the frame's shorter side.", 100 * side)
    if not side < layout.LARGE_SUBJECT:
        return None
    features, blocks = _tried(crops, subjects, targets)
    right = {crop: _right(features[str(n)], blocks[n], targets) for n, crop in enumerate(crops)}
    best = max(crops, key=lambda crop: right[crop].mean())
    cheapest = next(crop for crop in crops if not _is_worth_it(right[best], right[crop]))
    alike = [crop for crop in crops if crop[:2] == cheapest[:2]]
    return Layout(layout.glance_for(glance, side), max(alike, key=lambda c: right[c].mean()), side)

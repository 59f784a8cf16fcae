"""Fits the glance: its detector on the subjects' squares, and then its classifier."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import resize
from foveate.models.cache import Columns, Table
from foveate.models.edge_preset import folds
from foveate.models.edge_preset.detector import Detector, cell_targets, fit_detector
from foveate.models.edge_preset.layout import Layout
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.edge_preset.static import maps_of, precision, whole_frames
from foveate.models.targets import Targets

STEPS_PER_EPOCH, CLOSE_UP_STEPS_PER_EPOCH = 35, 10
LEAST_WINDOW = 0.65  # of each side, in the glance's extra views


def crop_squares(subjects: Tensor, plan: Layout) -> Tensor:
    """From squares around subjects to the crops that should be taken of them."""
    side = subjects[..., 2:3]
    side = (side > 0) * plan.crop_side if plan.subject_side is None else side * plan.crop.margin
    return torch.cat([subjects[..., :2], side, subjects[..., 3:]], -1)


def _windows(frames: list[Image], size: tuple[int, int]) -> Tensor:
    def window(frame: Image) -> Image:
        whole = np.array(frame.shape[:2])
        side = np.ceil(whole * (1 - (1 - LEAST_WINDOW) * torch.rand(2).numpy())).astype(int)
        y, x = ((whole - side) * torch.rand(2).numpy()).astype(int)
        return resize(frame[y : y + side[0], x : x + side[1]], *size)

    return torch.from_numpy(np.stack([window(frame) for frame in frames]))


def fit_glance(
    model: EdgeModel, plan: Layout, subjects: Table, targets: Targets, epochs: int
) -> folds.Looks:
    """The table has each fit's `glance` features, and what an image's held-out fit has `found`."""
    cache, glancer, geometry = targets.cache, model.glancer, model.spec.geometry
    table = whole_frames(cache, glancer, plan.glance.encoder, geometry, "Glancing")
    maps, located = maps_of(table.leading()), subjects.leading()
    maps = [level.contiguous(memory_format=torch.channels_last) for level in maps]  # twice as fast
    count = min(len(maps[0]), len(located["subjects"]))
    steps = epochs * (STEPS_PER_EPOCH if plan.subject_side else CLOSE_UP_STEPS_PER_EPOCH)

    def fit(detector: Detector, number: int) -> None:
        squares = crop_squares(located["subjects"][:count, number], plan)
        grid, rows = (
            (glancer.rows, glancer.columns),
            (cache.folds[:count] != number).nonzero()[:, 0],
        )
        wanted = cell_targets(squares, located["shorter"][:count], plan.crop_side, grid)
        fit_detector(detector, maps, wanted, rows, steps, cache.accelerator.autocast)

    detectors, version = folds.fit_each(
        cache,
        "Learning where to look",
        (table, subjects, plan, epochs),
        lambda: Detector(glancer.widths),
        fit,
    )
    model.detector.load_state_dict(detectors[folds.FINAL].state_dict())

    def compute(frames: list[Image], known: Columns) -> Columns:
        views = [(known["summary"], maps_of(known))]
        for _ in range(plan.glance.views):
            with precision(cache, glancer):
                summary, levels = glancer.backbone(
                    _windows(frames, geometry.glance_size).to(cache.device)
                )
            views.append((summary.float(), [level.float() for level in levels]))
        features = [
            torch.stack([glancer.features(*view, detector(view[1])) for view in views], 1)
            for detector in detectors
        ]
        found = torch.stack([detector(views[0][1]) for detector in detectors], 1)
        return {
            "glance": torch.stack(features, 1).half(),
            "found": folds.own_fit(found, cache.folds[known["row"]]),
        }

    glanced = cache.table(
        "glanced", "Reading the maps", version, compute, table, reads_frames=plan.glance.views > 0
    )

    def for_fit(views: folds.Views) -> folds.Views:
        return lambda known, fit: views(known | {"glance": known["glance"][:, fit]}, fit)

    presence = partial(by_presence, has_empty_class=targets.empty is not None)
    return folds.fit_heads(
        "glance", glancer, (glanced,), targets, for_fit(by_class), for_fit(presence)
    )


def by_presence(known: Columns, fit: int, has_empty_class: bool) -> tuple[Tensor, Tensor, Tensor]:
    """With no empty class there is nothing to learn, and so no view counts."""
    whole, shown = known["glance"][:, :1], ~known["is_empty"][:, None]
    return whole, torch.full_like(shown, has_empty_class).float(), shown[..., None].float()


def by_class(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
    every, shown = known["glance"], ~known["is_empty"][:, None]
    return every, shown.expand(every.shape[:2]) / every.shape[1], known["scores"][:, None]

"""A square around each subject in the training images: the user's box, or one from attention."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import Aim, Box, Geometry
from foveate.models import hub
from foveate.models.cache import Columns, Table
from foveate.models.dataset import Subject
from foveate.models.edge_preset.attention import change_map
from foveate.models.edge_preset.backbone import Backbone
from foveate.models.edge_preset.folds import FINAL, FITS
from foveate.models.edge_preset.reader import cells_of
from foveate.models.edge_preset.static import Survey, precision
from foveate.models.spec import EdgeShape
from foveate.models.targets import Targets

MOST_DRAWN, MOST_FOUND = 6, 3  # subjects in one image
OUTLINE, CORE, RIVAL = 0.35, 0.6, 0.75  # as shares of the highest peak
SMALL_CORE, ZOOM_CELLS, ZOOM_PIXELS = 2.3, 4, 140  # below so many cells, subjects are read closely
CHANGE_TRUST = 2.0
OWN_CLASS = -1
Squares = list[list[float]]  # x, y, side and class


class Blob(NamedTuple):
    x: float
    y: float
    side: float
    height: float  # of its peak, over the map's usual level
    peak: tuple[int, int]


def blobs(heights: np.ndarray, outline: float) -> list[Blob]:
    """The highest connected regions, in cells, with the sides that their moments imply."""
    level = outline * heights.max()
    count, regions = cv2.connectedComponents(
        (heights >= min(level, heights.max())).astype(np.uint8)
    )
    found = []
    for region in range(1, count):
        rows, columns = np.nonzero(regions == region)
        own = heights[rows, columns]
        weights = np.sqrt(np.abs(own - level)) + 1e-6
        x, y = (np.average(axis, weights=weights) for axis in (columns, rows))
        variance = max(
            np.average((a - m) ** 2, weights=weights) for a, m in ((columns, x), (rows, y))
        )
        peak = int(columns[own.argmax()]), int(rows[own.argmax()])
        found.append(Blob(x + 0.5, y + 0.5, np.sqrt(12 * variance + 1), own.max(), peak))
    return _highest(found)


def _highest(found: list[Blob]) -> list[Blob]:
    best, *others = sorted(found, key=lambda blob: -blob.height)[:MOST_FOUND]
    return [best, *(blob for blob in others if blob.height >= RIVAL * best.height)]


def square_at(frame: Image, x: float, y: float, side: float) -> Box:
    """In pixels, moved into the frame."""
    height, width = frame.shape[:2]
    u, v = ((at - side / 2) / max(length - side, 1) for at, length in ((x, width), (y, height)))
    return Geometry((1, 1), base_side=1.0).place(frame, Aim(u, v, side / min(height, width)))


def _drawn(frame: Image, subjects: list[Subject]) -> Squares:
    height, width = frame.shape[:2]
    squares = []
    for (x0, y0, x1, y1), label in subjects:
        side = max((x1 - x0) * width, (y1 - y0) * height, 1) / min(height, width)
        squares.append([(x0 + x1) / 2, (y0 + y1) / 2, side, OWN_CLASS if label is None else label])
    return sorted(squares, key=lambda square: -square[2])[:MOST_DRAWN]


class Outliner:
    """Turns the peaks of attention into squares. Small subjects are read again more closely."""

    def __init__(self, survey: Survey, targets: Targets) -> None:
        self._probes, self._cache, shape = survey.probes, targets.cache, survey.model.spec.shape
        assert isinstance(shape, EdgeShape)
        multiple = hub.patch_size(shape.glance_encoder)
        side = round(ZOOM_PIXELS / multiple) * multiple
        self._zoom = Geometry((1, 1), crop_size=side)
        self._encoder = Backbone(shape.glance_encoder, (side, side), "last", True, False)
        self._encoder.to(self._cache.device)
        first = survey.attended.leading()["where"][:, FINAL].float()
        shown = first[~targets.leading(len(first))["is_empty"]]
        cores = [blobs((where - where.median()).cpu().numpy(), CORE)[0].side for where in shown]
        self._is_small = np.median(cores) < SMALL_CORE

    def squares(self, frame: Image, maps: Tensor, change: np.ndarray | None) -> list[Squares]:
        """For each fit's map."""
        (height, width), (_, rows, columns) = frame.shape[:2], maps.shape
        across, down, usual = width / columns, height / rows, maps.flatten(1).median(1).values
        if change is not None:
            moved = (change_map(torch.from_numpy(change), rows, columns).to(maps) + 0.02).log()
            maps = maps + CHANGE_TRUST * (moved - moved.median())
        level, cell = CORE if self._is_small else OUTLINE, max(across, down)
        found = [blobs(m.cpu().numpy(), level) for m in maps - usual[:, None, None]]
        if self._is_small:
            found = self._closer(frame, found, usual, across, down)
        else:
            found = [
                [b._replace(x=b.x * across, y=b.y * down, side=b.side * cell) for b in each]
                for each in found
            ]
        return [
            [[b.x / width, b.y / height, b.side / min(height, width), OWN_CLASS] for b in each]
            for each in found
        ]

    def _closer(
        self, frame: Image, coarse: list[list[Blob]], usual: Tensor, across: float, down: float
    ) -> list[list[Blob]]:
        """In pixels. The fits mostly agree, and then share the closer look."""
        side = ZOOM_CELLS * max(across, down)
        windows = {
            (x, y): square_at(frame, (x + 0.5) * across, (y + 0.5) * down, side)
            for x, y in {blob.peak for each in coarse for blob in each}
        }
        crops = np.stack([self._zoom.cut(frame, window) for window in windows.values()])
        with precision(self._cache, self._encoder):
            _, (level,) = self._encoder.backbone(torch.from_numpy(crops).to(self._cache.device))
        cells = dict(zip(windows, cells_of(level.float()), strict=True))

        def closer(blob: Blob, fit: int) -> Blob:
            heights = self._probes[fit](cells[blob.peak])[..., 0] - usual[fit]
            fine, window = blobs(heights.cpu().numpy(), CORE)[0], windows[blob.peak]
            cell = window.side / len(heights)
            return fine._replace(
                x=window.x0 + fine.x * cell, y=window.y0 + fine.y * cell, side=fine.side * cell
            )

        return [_highest([closer(blob, fit) for blob in each]) for fit, each in enumerate(coarse)]


def locate(survey: Survey, targets: Targets) -> Table:
    """`subjects` is [images, fits, subjects, (x, y, side, class)]. A side of 0 is padding."""
    cache, data, outliner = targets.cache, targets.cache.data, Outliner(survey, targets)

    def compute(frames: list[Image], known: Columns) -> Columns:
        subjects = torch.zeros(len(frames), FITS, MOST_DRAWN, 4)
        wanted = targets.rows(known["row"].tolist())
        for index, (frame, row) in enumerate(zip(frames, known["row"].tolist(), strict=True)):
            if wanted["is_empty"][index]:
                continue
            if (path := data.samples[row].path) in data.subjects:
                each = [_drawn(frame, data.subjects[path])] * FITS
            else:
                each = outliner.squares(frame, known["where"][index], data.changes.get(path))
            for fit, squares in enumerate(each):
                subjects[index, fit, : len(squares)] = torch.tensor(squares, dtype=torch.float)
        shorter = [[min(f.shape[:2]) / side for side in f.shape[1::-1]] for f in frames]
        return {"subjects": subjects, "shorter": torch.tensor(shorter)}

    return cache.table("subjects", "Outlining the subject", None, compute, survey.attended)

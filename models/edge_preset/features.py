"""The passes of frozen encoders over the training images. Each fills a table of the cache."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import Geometry, resize
from foveate.models.cache import Cache, Columns, Table
from foveate.models.crops import scale_of
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.edge_preset.reader import Reader
from foveate.models.rollout import HostFrames

AIMED_CANDIDATES, RANDOM_CANDIDATES = 6, 2
LEAST_WINDOW = 0.65  # of each side, in the glance's extra views


def whole_frames(
    cache: Cache, reader: Reader, name: str, geometry: Geometry, doing: str, reduced: bool
) -> Table:
    """`reduced` allows mixed precision, which costs small convolutional encoders too much."""

    def compute(frames: list[Image], _: Columns) -> Columns:
        batch = HostFrames(frames, geometry, cache.device)
        precision: AbstractContextManager = (
            cache.accelerator.autocast() if reduced else nullcontext()
        )
        with precision:
            pooled, cells = reader.backbone(batch.view())
        return {"pooled": pooled.half(), "cells": cells.half()}

    made_from = name, geometry.glance_size, reader.keeps_classifier, reduced
    return cache.table("frames", doing, made_from, compute)


def glance_windows(cache: Cache, model: EdgeModel, count: int, version: str) -> Table:
    """The glance's features of random windows, so that its classifier sees each image vary."""

    def window(frame: Image) -> Image:
        size = np.array(frame.shape[:2])
        side = np.ceil(size * (1 - (1 - LEAST_WINDOW) * torch.rand(2).numpy())).astype(int)
        y, x = ((size - side) * torch.rand(2).numpy()).astype(int)
        return resize(frame[y : y + side[0], x : x + side[1]], *model.spec.geometry.glance_size)

    def compute(frames: list[Image], _: Columns) -> Columns:
        batches = (np.stack([window(frame) for frame in frames]) for _ in range(count))
        readings = [model.glancer(torch.from_numpy(b).to(cache.device)) for b in batches]
        return {"features": torch.stack([r.features for r in readings], 1).half()}

    return cache.table("windows", "Glancing at parts", (version, count), compute)


class Crops:
    """Reads crops with the focus encoder. Columns are [images, crops, ...]."""

    def __init__(self, cache: Cache, model: EdgeModel, glances: Table, version: object) -> None:
        self.cache, self.model, self.glances = cache, model, glances
        geometry = model.spec.geometry
        self.version = (
            (version, model.spec.shape, model.spec.switches.foveation),
            (geometry.crop_size, geometry.base_side),
        )

    def explore(self) -> Table:
        """Crops at random zooms, most near what the glance finds and some anywhere."""
        policy = self.model.policy

        def compute(frames: list[Image], glance: Columns) -> Columns:
            batch = self._batch(frames)
            scores = policy.scores(0, *self._start(glance), batch.base)
            by_scale = scores.unflatten(1, (policy.grid[0], -1))
            rows = torch.arange(len(frames), device=scores.device)
            first = torch.randint(policy.grid[0], rows.shape).to(rows)
            looks = []
            for number in range(AIMED_CANDIDATES + RANDOM_CANDIDATES):
                scale = (first + number) % policy.grid[0]
                preference = by_scale[rows, scale] * (4 if number < AIMED_CANDIDATES else 0)
                place = torch.multinomial(preference.softmax(1).cpu(), 1)[:, 0].to(rows)
                looks.append(self._read(batch, scale * by_scale.shape[2] + place))
            return _stack(looks) | {"base": batch.base}

        return self.cache.table("explored", "Trying crops", self.version, compute, self.glances)

    def follow(self, policy_version: str) -> Table:
        """The crops that the policy takes. Its choices depend on maps, never on classes."""
        policy = self.model.policy

        def compute(frames: list[Image], glance: Columns) -> Columns:
            batch, looks = self._batch(frames), []
            subject, seen = self._start(glance)
            for step in range(self.model.spec.geometry.max_fixations):
                look = self._read(batch, policy.scores(step, subject, seen, batch.base).argmax(1))
                where, box = look["where"].float(), look["box"]
                subject, seen = policy.update(subject, seen, where, box, batch.base)
                looks.append(look)
            return _stack(looks) | {"base": batch.base}

        made_from = self.version, policy_version
        return self.cache.table(
            "followed", "Following the policy", made_from, compute, self.glances
        )

    def details(self, crops: Table) -> Table | None:
        """The inner detail crops of another table's crops, where the model takes them."""
        if not (ratio := self.model.spec.geometry.detail_ratio):
            return None

        def compute(frames: list[Image], known: Columns) -> Columns:
            batch, looks = self._batch(frames), []
            for candidate in known["candidate"].unbind(1):
                box, _, detail = batch.fixate(self.model.policy.aims(candidate, batch.base))
                assert detail is not None
                looks.append(self._encode(detail, scale_of(box, batch.base) * ratio))
            return _stack(looks)

        return self.cache.table("details", "Reading detail crops", ratio, compute, crops)

    def _batch(self, frames: list[Image]) -> HostFrames:
        return HostFrames(frames, self.model.spec.geometry, self.cache.device)

    def _start(self, glance: Columns) -> tuple[Tensor, Tensor]:
        return self.model.policy.start(self.model.glancer.probe(glance["cells"])[..., 0])

    def _read(self, batch: HostFrames, candidate: Tensor) -> Columns:
        box, crop, _ = batch.fixate(self.model.policy.aims(candidate, batch.base))
        return self._encode(crop, scale_of(box, batch.base)) | {"candidate": candidate, "box": box}

    def _encode(self, crop: Tensor, scale: Tensor) -> Columns:
        with self.cache.accelerator.autocast():
            pooled, cells = self.model.focus.backbone(self.model.foveate(crop, scale))
        features, where = self.model.focus.attend(pooled.float(), cells.float())
        return {"features": features.half(), "where": where.half()}


def _stack(looks: list[Columns]) -> Columns:
    return {name: torch.stack([look[name] for look in looks], 1) for name in looks[0]}

"""Augmented batches of frames for gradient descent."""

import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from foveate.edge.images import Image, read_image
from foveate.edge.runtime.geometry import Geometry, resize
from foveate.models.cache import Cache
from foveate.models.folders import Sample
from foveate.models.rollout import DeviceFrames

LARGEST_SHORT_SIDE = 720
MOST_WORKERS = 8


class Augmentation(NamedTuple):
    least_area: float  # of the random window, as a share of the largest that fits
    square: bool = False
    flip: bool = False

    def window(self, frame: Image, chance: random.Random) -> Image:
        height, width = frame.shape[:2]
        full = (min(height, width),) * 2 if self.square else (height, width)
        share = math.sqrt(chance.uniform(self.least_area, 1))
        rows, columns = (math.ceil(side * share) for side in full)
        y, x = chance.randint(0, height - rows), chance.randint(0, width - columns)
        window = frame[y : y + rows, x : x + columns]
        return window[:, ::-1] if self.flip and chance.random() < 0.5 else window


@dataclass(frozen=True)
class _Windows(torch.utils.data.Dataset):
    samples: list[Sample]
    geometry: Geometry
    augmentation: Augmentation
    size: tuple[int, int]
    seed: str

    def __getitem__(self, row: int) -> tuple[int, np.ndarray, Tensor]:
        chance = random.Random(f"{self.seed}/{row}")
        window = self.augmentation.window(read_image(self.samples[row].path), chance)
        return row, resize(window, *self.size).copy(), torch.tensor(self.geometry.base(window))


def batch_count(cache: Cache, batch: int) -> int:
    return math.ceil(len(cache.data.samples) / batch)


def batches(
    cache: Cache, geometry: Geometry, augmentation: Augmentation, batch: int, seed: str
) -> Iterator[tuple[list[int], DeviceFrames]]:
    """This process's share of one epoch. Every process gets as many batches, of one size."""
    samples, machine = cache.data.samples, cache.accelerator
    order = random.Random(seed).sample(range(len(samples)), len(samples))
    count = batch_count(cache, batch)
    share = math.ceil(len(samples) / count / machine.num_processes)
    starts = range(machine.process_index * share, 2**62, share * machine.num_processes)[:count]
    rows = [[order[(start + offset) % len(order)] for offset in range(share)] for start in starts]
    side = min(cache.data.short_side, LARGEST_SHORT_SIDE)
    width, height = (round(side * n / min(geometry.glance_size)) for n in geometry.glance_size)
    on_gpu = cache.device.type == "cuda"
    loader = DataLoader(
        _Windows(samples, geometry, augmentation, (width, height), seed),
        batch_sampler=rows,
        num_workers=min(MOST_WORKERS, os.cpu_count() or 1) if on_gpu else 0,
        pin_memory=on_gpu,
    )
    for indices, frames, base in loader:
        yield (
            indices.tolist(),
            DeviceFrames(frames.to(cache.device), base.to(cache.device), geometry),
        )

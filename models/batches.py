"""Augmented batches of frames for gradient descent."""

import math
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from foveate.edge.images import Image, read_image
from foveate.edge.runtime.geometry import Geometry, resize
from foveate.models.cache import Cache
from foveate.models.rollout import DeviceFrames

LARGEST_SHORT_SIDE = 720
MOST_READERS = 8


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

    def window(row: int) -> tuple[Image, tuple[float, float]]:
        cut = augmentation.window(read_image(samples[row].path), random.Random(f"{seed}/{row}"))
        return resize(cut, width, height), geometry.base(cut)

    # Threads, since worker processes take longer to start than a GPU takes for a small epoch.
    with ThreadPoolExecutor(min(MOST_READERS, os.cpu_count() or 1)) as readers:
        ahead = readers.map(window, rows[0])
        for current, following in zip(rows, [*rows[1:], []], strict=True):
            frames, bases = zip(*ahead, strict=True)
            ahead = readers.map(window, following)
            stacked = torch.from_numpy(np.stack(frames)).to(cache.device)
            yield current, DeviceFrames(stacked, torch.tensor(bases, device=cache.device), geometry)

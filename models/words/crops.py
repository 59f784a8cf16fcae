"""Crops that look as a camera's objects do, and the networks' readings of many at once."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.progress import track
from foveate.edge.runtime.geometry import NARROWEST, resize, squared

BATCH = 32
SMALLEST_CROP = 64  # pixels
CAMERA_SIDES = (32, 160)  # pixels that a camera's object has
GREY_SHARE = 0.15  # as under infrared light


def random_crop(photo: Image, chance: np.random.Generator) -> Image:
    rows, columns = photo.shape[:2]
    most = min(rows, columns)
    side = round(np.exp(chance.uniform(*np.log([min(max(most / 8, SMALLEST_CROP), most), most]))))
    sides = [side, round(side * min(chance.uniform(1 / NARROWEST, 1.2), 1))]
    width, height = chance.permutation(sides)
    x, y = chance.integers(columns - width + 1), chance.integers(rows - height + 1)
    coarse = min(side, round(chance.uniform(*CAMERA_SIDES)))
    crop = resize(squared(photo[y : y + height, x : x + width]), coarse, coarse)
    return greyed(crop) if chance.random() < GREY_SHARE else crop


def greyed(picture: Image) -> Image:
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


@torch.no_grad()
def read_all(
    network: Callable[[Tensor], Tensor], pictures: Sequence[Image], side: int, doing: str
) -> Tensor:
    starts = range(0, len(pictures), BATCH)
    batches = (
        torch.tensor(np.stack([resize(p, side, side) for p in pictures[start : start + BATCH]]))
        for start in track(starts, doing, len(starts))
    )
    return torch.cat([network(batch).float() for batch in batches])

"""Freely licensed photographs that ship with scikit-image."""

import numpy as np
from skimage import data

from foveate.edge.images import Image
from foveate.models.words.crops import random_crop

CREDIT = "Photographs from scikit-image: Stefan van der Walt, Rachel Michetti, NASA and SpaceX."


def sample_photos() -> list[Image]:
    return [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]


def sample_crops(each: int = 12) -> list[Image]:
    """Parts of them, as coarse as a camera's objects are."""
    chance = np.random.default_rng(0)
    return [random_crop(photo, chance) for photo in sample_photos() for _ in range(each)]

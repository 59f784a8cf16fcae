"""Freely licensed photographs that ship with scikit-image."""

from skimage import data

from foveate.edge.images import Image

CREDIT = "Photographs from scikit-image: Stefan van der Walt, Rachel Michetti, NASA and SpaceX."


def sample_photos() -> list[Image]:
    return [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]

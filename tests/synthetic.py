"""Generated pictures in which the evidence is off-centre, and too fine for a glance."""

import numpy as np

from foveate.edge.images import write_image

STRIPES = ("across", "down")


def marked_frame(kind, rng, size=(96, 96), side=20, stripe=2, corner=None):
    """A red patch of thin stripes on grey noise. Shrunk, both kinds look the same."""
    width, height = size
    frame = rng.integers(100, 120, (height, width, 3), dtype=np.uint8)
    while corner is None or corner == "again":
        x, y = rng.integers(width - side + 1), rng.integers(height - side + 1)
        central = abs(x + side / 2 - width / 2) < side and abs(y + side / 2 - height / 2) < side
        corner = "again" if central else (x, y)
    x, y = corner
    lines = (np.arange(side) + rng.integers(2 * stripe)) // stripe % 2 * 200
    patch = frame[y : y + side, x : x + side]
    patch[:] = (lines[:, None] if kind == "across" else lines[None, :])[..., None]
    patch[..., 0] = 255
    return frame


def write_classes(root, count, seed=0, names=STRIPES, **options):
    rng = np.random.default_rng(seed)
    for name, kind in zip(names, STRIPES, strict=True):
        for index in range(count):
            write_image(root / name / f"{index}.png", marked_frame(kind, rng, **options))
    return root

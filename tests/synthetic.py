"""Generated pictures and clips."""

import cv2
import numpy as np

from foveate.edge.images import write_image

STRIPES = ("across", "down")
COLOURS = {"2": (230, 30, 30), "10": (30, 30, 230), "Grünfink": (30, 220, 30)}


def _noise(rng, width, height):
    return rng.integers(100, 120, (height, width, 3), dtype=np.uint8)


def striped_frame(kind, rng, size=96, side=24):
    """An off-centre red patch of thin stripes. Shrunk to a quarter, both kinds look the same."""
    frame, corner = _noise(rng, size, size), np.array([size - side] * 2) / 2
    while np.abs(corner - (size - side) / 2).max() < side:
        corner = 4 * rng.integers((size - side) // 4 + 1, size=2)
    x, y = corner
    lines = (np.arange(side) + rng.integers(4)) // 2 % 2 * 200
    patch = frame[y : y + side, x : x + side]
    patch[:] = (lines[:, None] if kind == "across" else lines[None, :])[..., None]
    patch[..., 0] = 255
    return frame


def write_stripes(root, count):
    rng = np.random.default_rng(0)
    for kind in STRIPES:
        for index in range(count):
            write_image(root / kind / f"{index}.png", striped_frame(kind, rng))
    return root


def coloured_frame(name, rng):
    frame = _noise(rng, 160, 120)
    x, y = rng.integers(100), rng.integers(60)
    frame[y : y + 60, x : x + 60] = COLOURS[name]
    return frame


def write_colours(root, count, seed=0):
    rng = np.random.default_rng(seed)
    for name in COLOURS:
        for index in range(count):
            write_image(root / name / f"{index}.png", coloured_frame(name, rng))
    return root


def write_video(path, frames, fps=25):
    height, width, _ = frames[0].shape
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, (width, height))
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def site(rng, width=160, height=120):
    """A background with a texture of its own."""
    coarse = rng.integers(40, 200, (height // 6, width // 6, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def burst(background, rng, frames=3, colour=(230, 30, 30), side=24):
    """Something that moves a little before `background`."""
    height, width, _ = background.shape
    x, y = rng.integers(width - side - 2 * frames), rng.integers(height - side)
    for step in range(frames):
        frame = cv2.add(background, rng.integers(4, size=background.shape, dtype=np.uint8))
        frame[y : y + side, x + 2 * step : x + 2 * step + side] = colour
        yield frame

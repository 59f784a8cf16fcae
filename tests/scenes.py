"""Generated footage from a fixed camera, and the real loop to watch it."""

from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from fakes import ColourReader, filmed

from foveate import Budget, Reporting
from foveate.edge.camera import Camera
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop

RED, BLUE, GREEN = (220, 20, 20), (20, 20, 220), (20, 200, 20)
SIZE = (320, 180)
_RNG = np.random.default_rng(0)
_GRAIN = _RNG.integers(0, 6, (7, *SIZE[::-1], 3), dtype=np.uint8)


def ground(seed=0):
    tiles = np.random.default_rng(seed).integers(70, 190, (18, 32, 1), dtype=np.uint8)
    return cv2.resize(tiles.repeat(3, 2), SIZE, interpolation=cv2.INTER_CUBIC)


GROUND = ground()


def shot(seconds, *objects, on=GROUND):
    """Each object is a colour and its left edge, and may give its top and its size."""
    frame = on.copy()
    for colour, x, y, width, height in ((*one, *(70, 24, 50)[len(one) - 2 :]) for one in objects):
        cv2.rectangle(
            frame,
            (round(x), round(y)),
            (round(x) + round(width), round(y) + round(height)),
            colour,
            -1,
        )
    return cv2.add(frame, _GRAIN[round(30 * seconds) % len(_GRAIN)])


def path(seconds, *stops):
    """Where something is, that passes through each (time, x)."""
    return np.interp(seconds, *zip(*stops, strict=True))


def watch(film, seconds, fps=30, model=None, budget=None, framing=None, options=(), **rules):
    model, visits = model or ColourReader(), []
    source = filmed(film, seconds, fps, Path("film.mp4"), every_frame=True, framing=framing)
    listener = Listener()
    listener.event = visits.append
    reporting = Reporting(**rules)
    camera = Camera(model.recognizer(), source, reporting, **dict(options))
    with Loop([camera], budget or Budget()) as loop:
        model.calls.clear()
        loop.listen(listener)
        results = list(loop)
    labels = [visit.label for visit in visits]
    return SimpleNamespace(visits=visits, labels=labels, results=results, calls=model.calls)

"""A strict stand-in for a model's graphs, and a scene for it to watch."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from foveate.api import Budget, Outputs, Reporting
from foveate.edge.camera import Camera
from foveate.edge.loop import Loop
from foveate.edge.outputs.dispatch import Dispatch
from foveate.edge.records import Event
from foveate.edge.runtime.bundle import TauRow, TauTable
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import Steps, graph_names
from foveate.edge.sources.frames import Shot
from foveate.edge.sources.playback import Playback

GEOMETRY = Geometry((32, 32), max_fixations=4, crop_size=16, base_side=0.25)
NOON = 1_800_014_400  # 2027-01-15 12:00 UTC
LABELS = ["none", "red"]
AWKWARD_LABELS = ["<script>alert(1)</script>", "a/b", "+", "#", "Grünfink", '..\\"\n']
TABLE = TauTable(
    0.5, [TauRow(0, 50, 0, 0, 1), TauRow(0.5, 70, 1, 0.5, 2), TauRow(1, 90, 4, 1, 5)], "scripted"
)


class RedSpotter:
    """Stop scores follow a script. It aims at the top left, and only a crop can show it red."""

    def __init__(self, scores=(0.2, 0.4, 0.6, 0.8), geometry=GEOMETRY, seconds=0.0, scale=1):
        self.scores, self.geometry, self.seconds = [*scores, 1e-9], geometry, seconds
        self.calls, self.crops, self.scale = [], [], scale

    def run(self, graph, inputs):
        names = graph_names(self.geometry)
        assert graph in names
        self.calls.append(graph)
        if graph == "encode":
            crop = inputs["crop"]
            assert (crop.dtype, crop.shape) == (np.uint8, (1, 16, 16, 3))
            self.crops.append(crop[0])
            time.sleep(self.seconds)
            return {
                "tokens": np.float32([[(crop[..., 0] > crop[..., 1] * 2.0 + 50).mean() > 0.05]])
            }
        step, red = 0, np.float32([[0]])
        if graph == "glance":
            assert inputs["overview"].shape == (1, 32, 32, 3)
        else:
            step, red = names.index(graph) - 1, np.maximum(inputs["state"], inputs["tokens"])
        score = self.scores[step]
        return {
            "state": red,
            "logits": 4 * np.c_[1 - red, red],
            "stop": np.float32([[np.log(score / (1 - score))]]),
            "aim": np.float32([[0.1 * step, 0, self.scale]]),
        }

    def steps(self):
        return Steps(self, self.geometry)

    def recognizer(self):
        gmacs = dict.fromkeys(graph_names(self.geometry), 1.0)
        return Recognizer(self.steps(), LABELS, [], TABLE, gmacs, "scripted")


def _fence(seconds):
    """Nine seconds of it, with something red in the top left for the middle three."""
    frame = np.full((120, 160, 3), 90, np.uint8)
    frame[:, 60::20] = 250
    if 3 <= seconds < 6:
        frame[:30, :30] = 255, 0, 0
    return frame


class ColourReader:
    """A close-up model. Its glance is right but unsure, and a fixation is sure."""

    labels = ("none", "red", "blue", "green")
    geometry = Geometry((32, 32), max_fixations=4, crop_size=32, base_side=1.0)

    def __init__(self, before_fixating=lambda: None):
        self.calls, self.before_fixating = [], before_fixating

    def read(self, picture):
        middle = picture[0, 6:-6, 6:-6].astype(int)
        shares = (2 * middle - middle.sum(2, keepdims=True) > 60).mean((0, 1))[[0, 2, 1]]
        return np.float32(np.eye(4)[[np.argmax([0.04, *shares])]])

    def run(self, graph, inputs):
        self.calls.append(graph)
        if graph == "encode":
            self.before_fixating()
            return {"tokens": self.read(inputs["crop"])}
        seen, sure = (
            (self.read(inputs["overview"]), 2) if graph == "glance" else (inputs["tokens"], 6)
        )
        stop, aim = np.float32([[sure - 3]]), np.float32([[0.5, 0.5, 1]])
        return {"state": seen, "logits": sure * seen, "stop": stop, "aim": aim}

    def recognizer(self):
        gmacs, steps = dict.fromkeys(graph_names(self.geometry), 1.0), Steps(self, self.geometry)
        return Recognizer(steps, list(self.labels), [], TABLE, gmacs, "scripted")


def filmed(picture, seconds, fps, file=None, **options):
    """`picture` gives the frame for each time in seconds."""
    shots = [
        Shot(n, n / fps, 1 / fps, partial(picture, n / fps), file)
        for n in range(round(seconds * fps))
    ]
    return Playback("film", lambda _: shots, fps, **options)


def visit(start, label="fox", camera="gate", confidence=0.9):
    facts = {"start": start, "end": start + 2, "duration_s": 2.0, "box": (10, 10, 40, 50)}
    names = {"id": f"v{start}", "camera": camera, "label": label, "confidence": confidence}
    return Event(event="visit", time=start + 2, **facts, **names)


def fence_camera(label, min_confidence=0.6, live=False, name=None, laps=1):
    recognizer = replace(RedSpotter().recognizer(), labels=["none", label])
    source = filmed(lambda s: _fence(s % 9), 9 * laps, 10, loop=live, every_frame=not live)
    return Camera(recognizer, source, Reporting(min_confidence), name=name)


def with_outputs(cameras, state=None, **outputs):
    loop = Loop(cameras, Budget(), state_folder=state, masks_file=state and state / "masks.json")
    with ExitStack() as undo:
        undo.enter_context(loop).listen(Dispatch(loop, Outputs(**outputs)))
        undo.pop_all()
    return loop


def visiting(label, min_confidence=0.6, live=False, name=None, laps=1, **outputs):
    return with_outputs([fence_camera(label, min_confidence, live, name, laps)], **outputs)


@contextmanager
def in_background(loop):
    with loop, ThreadPoolExecutor(1) as pool:
        running = pool.submit(deque, loop, 0)
        try:
            yield loop
        finally:
            loop.stop()
            running.result()

"""Strict stand-ins for a model's graphs and for a webcam."""

import time

import cv2
import numpy as np

from foveate.edge.bundle import TauRow, TauTable
from foveate.edge.geometry import Geometry
from foveate.edge.recognizer import Recognizer
from foveate.edge.steps import Steps, graph_names

GEOMETRY = Geometry((32, 32), max_fixations=4, crop_size=16, base_side=0.25)
LABELS = ["none", "red"]
TABLE = TauTable(
    0.5, [TauRow(0, 50, 0, 0, 1), TauRow(0.5, 70, 1, 0.5, 2), TauRow(1, 90, 4, 1, 5)], "scripted"
)


class RedSpotter:
    """Stop scores follow a script. It aims at the top left, and only a crop can show it red."""

    def __init__(self, scores=(0.2, 0.4, 0.6, 0.8), geometry=GEOMETRY, seconds=0.0):
        self.scores, self.geometry, self.seconds = [*scores, 1e-9], geometry, seconds
        self.calls, self.crops = [], []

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
            "aim": np.float32([[0.1 * step, 0, 1]]),
        }

    def steps(self):
        return Steps(self, self.geometry)

    def recognizer(self):
        gmacs = dict.fromkeys(graph_names(self.geometry), 1.0)
        return Recognizer(self.steps(), LABELS, [], TABLE, gmacs, "scripted")


class Camera:
    """cv2.VideoCapture for device 0: pure red in BGR, until it is unplugged."""

    frames = 10**6

    def __init__(self, device):
        self.opened, self.grabbed = device == 0, 0
        type(self).last = self

    def isOpened(self):
        return self.opened

    def get(self, name):
        assert name == cv2.CAP_PROP_FPS
        return 200.0

    def set(self, name, value):
        return False

    def grab(self):
        assert self.opened
        time.sleep(0.005)
        self.grabbed += 1
        return self.grabbed <= self.frames

    def retrieve(self):
        assert self.opened and self.grabbed
        return True, np.full((48, 64, 3), (0, 0, 255), np.uint8)

    def release(self):
        self.opened = False

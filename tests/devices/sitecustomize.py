"""On the capture process's PYTHONPATH: replaces cv2.VideoCapture with a strict fake webcam."""

import os
import sys
import time
from pathlib import Path

CONTROL = Path(os.environ["FAKE_CAMERA"])  # `state` is plugged, unplugged, stalled or crashing


def state():
    return (CONTROL / "state").read_text()


def note(line):
    with (CONTROL / "calls").open("a") as calls:
        print(line, file=calls)


class Webcam:
    def __init__(self, device, api):
        self.opened, self.size, self.format = state() == "plugged", [64, 48], None
        if self.opened:
            note(f"open {device}")

    def isOpened(self):
        return self.opened

    def set(self, name, value):
        if name == cv2.CAP_PROP_FOURCC:
            self.format = value
        if name in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT):
            assert self.format == cv2.VideoWriter_fourcc(*"MJPG")
            self.size[name == cv2.CAP_PROP_FRAME_HEIGHT] = value
        return name != cv2.CAP_PROP_FPS

    def grab(self):
        assert self.opened
        time.sleep(10**6 if state() == "stalled" else 0.01)
        if state() == "crashing":
            os._exit(139)
        return state() != "unplugged"

    def retrieve(self):
        return True, np.full((*self.size[::-1], 3), (0, 0, 255), np.uint8)

    def release(self):
        self.opened = False
        note("release")


if "foveate.edge.sources.capture" in sys.orig_argv:
    import cv2
    import numpy as np

    cv2.VideoCapture = Webcam

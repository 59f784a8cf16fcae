"""A strict fake of picamera2 0.3.38 that sees pure red."""

import time

import numpy as np
from sitecustomize import note, state

# As in the real one, each name is the reverse of the bytes in memory.
RED = {"RGB888": (0, 0, 255), "BGR888": (255, 0, 0), "XBGR8888": (255, 0, 0, 255)}


class Picamera2:
    def __init__(self, camera_num=0):
        if state() != "plugged":
            raise RuntimeError("No camera number 0 found")
        self.main, self.started = None, False
        note(f"open {camera_num}")

    def create_video_configuration(self, main={}, lores=None, *, controls={}):  # noqa: B006
        assert all(isinstance(limit, int) for limit in controls["FrameDurationLimits"])
        return {"main": {"format": "XBGR8888", "size": (1280, 720)} | main}

    def configure(self, camera_config):
        assert not self.started
        self.main = camera_config["main"]

    def start(self):
        assert self.main
        self.started = True

    def capture_array(self, name="main", wait=None):
        assert self.started and name == "main" and wait, "without `wait` it may block for ever"
        time.sleep(0.01 if state() == "plugged" else wait)
        if state() != "plugged":
            raise TimeoutError
        colour = RED[self.main["format"]]
        return np.full((*self.main["size"][::-1], len(colour)), colour, np.uint8)

    def cancel_all_and_flush(self):
        pass

    def stop(self):
        self.started = False

    def close(self):
        assert not self.started
        note("release")

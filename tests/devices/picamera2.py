"""A strict fake of picamera2 0.3.38 that sees pure red."""

import os
import time

import numpy as np
from sitecustomize import CONTROL, note, state

# As in the real one, each name is the reverse of the bytes in memory.
RED = {"RGB888": (0, 0, 255), "BGR888": (255, 0, 0), "XBGR8888": (255, 0, 0, 255)}
# Size, rate and field. Left to itself, it takes the first for 1280x720.
MODES = {
    "imx708": [
        ((1536, 864), 120.1, (768, 432, 3072, 1728)),
        ((2304, 1296), 56.0, (0, 0, 4608, 2592)),
        ((4608, 2592), 14.4, (0, 0, 4608, 2592)),
    ],
    "imx219": [
        ((1920, 1080), 47.6, (680, 692, 1920, 1080)),
        ((640, 480), 206.7, (1000, 752, 1280, 960)),
        ((1640, 1232), 41.9, (0, 0, 3280, 2464)),
        ((3280, 2464), 21.2, (0, 0, 3280, 2464)),
    ],
}


class Picamera2:
    def __init__(self, camera_num=0):
        if state() != "plugged":
            raise RuntimeError("No camera number 0 found")
        self.main, self.started, self.sensor = None, False, os.environ.get("FAKE_SENSOR", "imx708")
        self.camera_controls = {"FrameDurationLimits": (1, 10**8, None)}
        self.camera_controls |= {"AfMode": (0, 2, 0)} if self.sensor == "imx708" else {}
        self.sensor_modes = [
            {"size": size, "fps": fps, "crop_limits": crop, "bit_depth": 10}
            for size, fps, crop in MODES[self.sensor]
        ]
        note(f"open {camera_num}")

    def create_video_configuration(self, main={}, lores=None, *, controls={}, sensor={}):  # noqa: B006
        assert all(isinstance(limit, int) for limit in controls["FrameDurationLimits"])
        main = {"format": "XBGR8888", "size": (1280, 720)} | main
        return {"main": main, "controls": controls, "sensor": sensor}

    def configure(self, camera_config):
        assert not self.started and camera_config["sensor"].keys() <= {"output_size", "bit_depth"}
        self.main, self.controls = camera_config["main"], camera_config["controls"]
        if unknown := self.controls.keys() - self.camera_controls.keys():
            raise RuntimeError(f"Control {unknown} is not advertised by libcamera")
        wanted = camera_config["sensor"].get("output_size", self.main["size"])
        mode = next((m for m in self.sensor_modes if m["size"] == wanted), self.sensor_modes[0])
        left, _, across, down = mode["crop_limits"]
        is_whole = not left and abs(across / down - np.divide(*self.main["size"])) < 0.01
        is_sharp = "AfMode" not in self.camera_controls or self.controls.get("AfMode") == 2
        field, focus = "whole" if is_whole else "cropped", "sharp" if is_sharp else "blurred"
        (CONTROL / "picture").write_text(f"{field} and {focus}")

    def start(self):
        assert self.main
        self.started, self.first_frame_s = True, 7e-6 * self.controls["FrameDurationLimits"][0]

    def capture_array(self, name="main", wait=None):
        assert self.started and name == "main" and wait, "without `wait` it may block for ever"
        if self.first_frame_s > wait:  # libcamera drops its first seven
            raise TimeoutError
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

"""On the capture process's PYTHONPATH: replaces cv2.VideoCapture with a strict fake camera."""

import os
import re
import sys
import time
from pathlib import Path

CONTROL = Path(os.environ["FAKE_CAMERA"])  # `state` is plugged, unplugged, stalled or crashing
JETSON_MODES = {"imx219": [(3280, 21), (1920, 30), (1280, 60)], "imx708": [(4608, 14)]}
NVDEC = (
    r'rtspsrc location="rtsp://[^"\\ !]+"( \w+=\w+)* ! rtp(h26[45])depay ! \2parse ! '
    r"nvv4l2decoder ! nvvidconv ! video/x-raw,format=I420 ! appsink( [\w-]+=\w+)*"
)


def state():
    return (CONTROL / "state").read_text()


def note(line):
    with (CONTROL / "calls").open("a") as calls:
        print(line, file=calls)


class Webcam:
    has_a_mode = True

    def __init__(self, device, api):
        self.opened, self.size, self.format = state() == "plugged", [640, 480], None
        if not self.opened:
            print(f"[ WARN:0@0.1] global cap.cpp:9 open VIDEOIO: cannot open {device}: busy")
            sys.stdout.flush()
        elif argus := re.search(r"nvargus.*width=(\d+),height=\d+,framerate=(\d+)", str(device)):
            width, fps = map(int, argus.groups())
            modes = JETSON_MODES[os.environ["FAKE_SENSOR"]]
            self.has_a_mode = any(width <= most and fps <= fastest for most, fastest in modes)
        elif "nvv4l2decoder" in str(device):
            assert api == cv2.CAP_GSTREAMER and re.fullmatch(NVDEC, device), device
            self.format = "I420"
        else:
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
        return self.has_a_mode and state() != "unplugged"

    def retrieve(self):
        if self.format == "I420":  # blue, so that a test can tell who decoded it
            blue = np.full((*self.size[::-1], 3), (255, 0, 0), np.uint8)
            return True, cv2.cvtColor(blue, cv2.COLOR_BGR2YUV_I420)
        return True, np.full((*self.size[::-1], 3), (0, 0, 255), np.uint8)

    def release(self):
        self.opened = False
        note("release")


if "foveate.edge.sources.capture" in sys.orig_argv:
    import cv2
    import numpy as np

    cv2.VideoCapture, cv2.getBuildInformation = Webcam, lambda: "GStreamer: YES"

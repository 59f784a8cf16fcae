"""Local cameras' own interfaces, for the capture process. All but `nvdec` give BGR."""

import contextlib
import math
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.lazy_images import Size
from foveate.edge.sources.draining import READ_TIMEOUT_S, Driver, Unavailable
from foveate.edge.sources.frames import USUAL_FPS, Pace

USUAL_SIZE = (1280, 720)
SINK = "videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1"
SLOW_MODES_FPS = (21, 14, 10, 5)  # the IMX219's largest mode, the IMX708's only one, and others
SLOWEST_PI_FPS = 5  # libcamera drops its first seven frames. The loop passes over the surplus
CONTINUOUS_FOCUS = 2  # libcamera's AfModeEnum.Continuous


class Camera(msgspec.Struct, frozen=True):
    kind: Literal["webcam", "gstreamer", "nvdec", "argus", "picamera"]
    where: int | str
    size: Size | None
    fps: float | None


class _Capture:
    """Around a `cv2.VideoCapture`, which decodes a webcam's JPEG only when it is retrieved."""

    def __init__(self, capture: cv2.VideoCapture) -> None:
        self._capture, self.grab, self.release = capture, capture.grab, capture.release

    def retrieve(self, pace: Pace, period_s: float, is_wanted: bool) -> np.ndarray | None:
        return self._capture.retrieve()[1] if is_wanted else None


def has_gstreamer() -> bool:
    return bool(re.search(r"GStreamer:\s*YES", cv2.getBuildInformation()))


def _full_field_mode(modes: list[dict], width: int, fps: float) -> dict | None:
    """Left to itself, picamera2 takes a mode that reads only the middle of the sensor."""

    def merit(mode: dict) -> tuple[float, ...]:
        _, _, across, down = mode["crop_limits"]
        pixels = mode["size"][0]
        field = round(across * down / whole, 1)
        return field, min(pixels, width), min(mode["fps"], fps), -pixels

    modes = [mode for mode in modes if "crop_limits" in mode]  # a USB camera's have none
    whole = max((math.prod(mode["crop_limits"][2:]) for mode in modes), default=0)
    return max(modes, key=merit, default=None)


def _in_shape_of(size: Size) -> Size:
    return USUAL_SIZE[0], 2 * round(USUAL_SIZE[0] * size[1] / size[0] / 2)


class _Picamera:
    def __init__(self, camera: Camera) -> None:
        try:
            library = import_module("picamera2")
        except (ImportError, ValueError) as error:  # ValueError: built for another numpy
            raise FoveateError(
                f"picamera2 does not load ({error}). Run `sudo apt install python3-picamera2`, and "
                "use an environment with --system-site-packages and the system's numpy."
            ) from None
        try:
            self._camera = library.Picamera2(camera.where)
        except (RuntimeError, IndexError) as error:
            raise Unavailable(f"{error}. Is its cable seated, and is it free?") from None
        try:
            self._camera.configure(self._configuration(camera))
            self._camera.start()
        except RuntimeError as error:
            self._camera.close()
            raise Unavailable(str(error)) from None

    def _configuration(self, camera: Camera) -> dict:
        fps, size = max(camera.fps or USUAL_FPS, SLOWEST_PI_FPS), camera.size
        controls: dict[str, object] = {"FrameDurationLimits": (round(1e6 / fps),) * 2}
        if "AfMode" in self._camera.camera_controls:  # it would stay focused at one metre
            controls["AfMode"] = CONTINUOUS_FOCUS
        sensor = {}
        if mode := _full_field_mode(self._camera.sensor_modes, (size or USUAL_SIZE)[0], fps):
            sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
            size = size or _in_shape_of(mode["size"])  # another shape would be cropped to fit
        # The names are reversed: RGB888 is B, G, R in memory.
        main = {"size": size or USUAL_SIZE, "format": "RGB888"}
        return self._camera.create_video_configuration(main, controls=controls, sensor=sensor)

    def grab(self) -> bool:
        self._frame = self._camera.capture_array("main", wait=READ_TIMEOUT_S)
        return True

    def retrieve(self, pace: Pace, period_s: float, is_wanted: bool) -> np.ndarray:
        return self._frame

    def release(self) -> None:
        self._camera.cancel_all_and_flush()
        self._camera.stop()
        self._camera.close()


def _webcam(camera: Camera) -> cv2.VideoCapture:
    device = Path(f"/dev/video{camera.where}" if isinstance(camera.where, int) else camera.where)
    capture = cv2.VideoCapture(camera.where, cv2.CAP_V4L2 if device.exists() else cv2.CAP_ANY)
    if not capture.isOpened():
        denied = device.exists() and not os.access(device, os.R_OK | os.W_OK)
        raise Unavailable(
            "this user is not in its group, `video`"
            if denied
            else "it is not plugged in, or is in use"
        )
    width, height = camera.size or USUAL_SIZE  # OpenCV's own choice is 640x480
    # Before the size, since USB 2 cannot carry 720p uncompressed.
    capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    if camera.fps:
        capture.set(cv2.CAP_PROP_FPS, camera.fps)
    return capture


def _gstreamer(camera: Camera) -> cv2.VideoCapture:
    if not has_gstreamer():
        raise FoveateError(
            f"This OpenCV ({cv2.__version__}) was built without GStreamer, as those from pip are. "
            "Uninstall it, and use the system's python3-opencv through --system-site-packages."
        )
    capture = cv2.VideoCapture(str(camera.where), cv2.CAP_GSTREAMER)
    if not capture.isOpened():
        raise Unavailable("its pipeline does not start")
    return capture


def _argus(camera: Camera) -> cv2.VideoCapture:
    """It cannot be asked for its modes, and fails at a rate that no mode of this size reaches."""
    width, height = camera.size or USUAL_SIZE
    # The usual rate at least, which not every mode can go under.
    for rate in dict.fromkeys([round(max(camera.fps or 0, USUAL_FPS)), 30, *SLOW_MODES_FPS]):
        pipeline = (
            f"nvarguscamerasrc sensor-id={camera.where} ! "
            f"video/x-raw(memory:NVMM),width={width},height={height},framerate={rate}/1 ! "
            f"nvvidconv ! video/x-raw,format=BGRx ! {SINK} sync=false"
        )
        with contextlib.suppress(Unavailable):
            capture = _gstreamer(msgspec.structs.replace(camera, where=pipeline))
            if capture.grab():
                return capture
            capture.release()
    raise Unavailable(f"it gives no frame of {width}x{height}")


def open_driver(camera: Camera) -> Driver[np.ndarray]:
    if camera.kind == "picamera":
        return _Picamera(camera)
    kinds = {"webcam": _webcam, "gstreamer": _gstreamer, "nvdec": _gstreamer, "argus": _argus}
    return _Capture(kinds[camera.kind](camera))

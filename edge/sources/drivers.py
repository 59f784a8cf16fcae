"""The cameras' own interfaces. Each gives BGR, and is only ever used in the capture process."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol

import cv2
import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.sources.frames import Framing
from foveate.edge.sources.video import ONE_THREAD, USUAL_FPS

OPEN_TIMEOUT_S, READ_TIMEOUT_S = 15, 10  # opening a stream waits for its first key frame
USUAL_SIZE = (1280, 720)
# Some OpenCV releases wait for UDP unless told otherwise. Probing for the rate costs a second.
FFMPEG_OPTIONS = "rtsp_transport;tcp|fpsprobesize;0|analyzeduration;100000"


class Camera(msgspec.Struct, frozen=True):
    kind: Literal["webcam", "stream", "gstreamer", "picamera"]
    where: int | str
    framing: Framing
    fps: float | None


class Unavailable(Exception):
    """The camera is not there now, but may come back. A `FoveateError` would not pass."""


class Driver(Protocol):
    def grab(self) -> bool: ...

    def retrieve(self) -> tuple[bool, np.ndarray]: ...

    def release(self) -> None: ...


def has_gstreamer() -> bool:
    return bool(re.search(r"GStreamer:\s*YES", cv2.getBuildInformation()))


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
        # The names are reversed: RGB888 is B, G, R in memory.
        main = {"size": camera.framing.size or USUAL_SIZE, "format": "RGB888"}
        controls = {"FrameDurationLimits": (round(1e6 / (camera.fps or USUAL_FPS)),) * 2}
        try:
            self._camera.configure(self._camera.create_video_configuration(main, controls=controls))
            self._camera.start()
        except RuntimeError as error:
            self._camera.close()
            raise Unavailable(str(error)) from None

    def grab(self) -> bool:
        self._frame = self._camera.capture_array("main", wait=READ_TIMEOUT_S)
        return True

    def retrieve(self) -> tuple[bool, np.ndarray]:
        return True, self._frame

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
    if camera.framing.size:
        # Before the size, since USB 2 cannot carry 720p uncompressed.
        capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, camera.framing.size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, camera.framing.size[1])
    if camera.fps:
        capture.set(cv2.CAP_PROP_FPS, camera.fps)
    return capture


def _stream(camera: Camera) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", FFMPEG_OPTIONS)
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 1000 * OPEN_TIMEOUT_S]
    options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * READ_TIMEOUT_S]
    capture = cv2.VideoCapture(str(camera.where), cv2.CAP_FFMPEG, options + ONE_THREAD)
    if not capture.isOpened():
        raise Unavailable("it does not answer, refuses the login, or has no such stream")
    return capture


def _gstreamer(camera: Camera) -> cv2.VideoCapture:
    if not has_gstreamer():
        raise FoveateError(
            f"This OpenCV ({cv2.__version__}) was built without GStreamer, as those from pip are. "
            "Uninstall it, and use the system's python3-opencv through --system-site-packages."
        )
    capture = cv2.VideoCapture(str(camera.where), cv2.CAP_GSTREAMER)
    if not capture.isOpened():
        raise Unavailable("its pipeline does not start. `gst-launch-1.0` will say why")
    return capture


def open_driver(camera: Camera) -> Driver:
    kinds: dict[str, Callable[[Camera], Any]] = {
        "webcam": _webcam,
        "stream": _stream,
        "gstreamer": _gstreamer,
        "picamera": _Picamera,
    }
    return kinds[camera.kind](camera)

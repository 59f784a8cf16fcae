"""Turns a source, as users write it, into one that gives frames."""

import os
import re
from pathlib import Path

from foveate.edge import secrets
from foveate.edge.errors import FoveateError
from foveate.edge.images import IMAGE_SUFFIXES, find_files
from foveate.edge.sources.drivers import USUAL_SIZE, Camera
from foveate.edge.sources.frames import Framing, Source
from foveate.edge.sources.live import Live
from foveate.edge.sources.playback import Pictures, Playback
from foveate.edge.sources.video import USUAL_FPS, Video
from foveate.edge.telemetry.board import detect
from foveate.edge.telemetry.sysroot import sysroot

FOLDER_FPS = 10.0
MAX_FPS = 1000
STREAMS = ("rtsp", "rtsps", "http", "https")
SINK = "videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1"
_PIPELINE = re.compile(r"\s*(\w+src(\s|!|$)|\w+\s[^!]*!\s)")
_NUMBER = re.compile(r"[0-9]{1,3}")


def _argus(sensor: int, framing: Framing, fps: float | None) -> str:
    width, height = framing.size or USUAL_SIZE
    # The sensor runs at its usual rate at least, which not every mode can go under.
    rate = round(max(fps or 0, USUAL_FPS))
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! "
        f"video/x-raw(memory:NVMM),width={width},height={height},framerate={rate}/1 ! "
        f"nvvidconv ! video/x-raw,format=BGRx ! {SINK} sync=false"
    )


def _camera(name: str, framing: Framing, fps: float | None) -> Camera | None:
    scheme, is_url, rest = name.partition("://")
    scheme = scheme.lower()
    if _PIPELINE.match(name):
        # A pipeline's own sink is replaced, since it settles neither colour order nor dropping.
        start = re.sub(r"!\s*appsink\b[^!]*$", "", name)
        return Camera("gstreamer", f"{start} ! {SINK}", framing, fps)
    if is_url and scheme in STREAMS:
        return Camera("stream", f"{scheme}://{rest}", framing, fps)
    if is_url and scheme == "csi":
        if not _NUMBER.fullmatch(rest := rest or "0"):
            raise FoveateError("A CSI camera is named by its number, such as csi://0.")
        if detect(sysroot()).target == "jetson":
            return Camera("gstreamer", _argus(int(rest), framing, fps), framing, fps)
        return Camera("picamera", int(rest), framing, fps)
    if is_url and scheme not in ("v4l2", "file"):
        raise FoveateError(f"There is no source {scheme}://. Use v4l2, csi, {', '.join(STREAMS)}.")
    device = (rest or "0") if is_url and scheme == "v4l2" else name
    if _NUMBER.fullmatch(device):
        return Camera("webcam", int(device), framing, fps)
    if device != name or name.startswith(("/dev/video", "/dev/v4l/")):
        return Camera("webcam", device, framing, fps)
    return None


def _playback(
    name: str, fps: float | None, loop: bool, every_frame: bool, framing: Framing
) -> Playback:
    path, options = Path(name.removeprefix("file://")), (loop, every_frame, framing)
    if not path.exists():
        raise FoveateError(f"{name} does not exist. Give a video, a folder, a camera or a URL.")
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        paths = list(find_files(path)) if path.is_dir() else [path]
        if not paths:
            raise FoveateError(f"{name} has no images.")
        return Playback(name, lambda: Pictures(paths), fps or FOLDER_FPS, *options)
    video = Video(path)
    video.close()
    return Playback(name, lambda: Video(path), fps or video.fps, *options, video.fps)


def open_source(
    name: str,
    fps: float | None = None,
    loop: bool = False,
    every_frame: bool = False,
    framing: Framing | None = None,
    wait: bool = False,
) -> Source:
    """A stream is always waited for; with `wait`, so is a camera that is missing at the start."""
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise FoveateError(f"The frame rate must be above 0 and at most {MAX_FPS}, not {fps}.")
    framing = framing or Framing()
    exists = os.path.exists(name)  # noqa: PTH110 (a long pipeline makes Path.exists raise)
    where = name if exists else secrets.expand(name)
    if exists and Path(name).is_char_device():
        camera: Camera | None = Camera("webcam", name, framing, fps)
    else:
        camera = None if exists else _camera(where, framing, fps)
    if camera is None:
        return _playback(where, fps, loop, every_frame, framing)
    if loop or every_frame:
        raise FoveateError("A camera can neither be looped nor be made to wait for every frame.")
    shown = f"camera {name}" if _NUMBER.fullmatch(name) else secrets.without_secrets(name)
    return Live(shown, camera, wait or camera.kind == "stream")

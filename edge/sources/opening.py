"""Turns a source, as users write it, into one that gives frames."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from foveate.edge import secrets
from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.files import user_path
from foveate.edge.images import MEDIA_SUFFIXES, find_files, is_image
from foveate.edge.lazy_images import Size
from foveate.edge.sources.capture import CaptureProcess
from foveate.edge.sources.drivers import SINK, Camera
from foveate.edge.sources.frames import Framing, Source
from foveate.edge.sources.live import Connection, Live
from foveate.edge.telemetry.board import detect
from foveate.edge.telemetry.sysroot import sysroot

MAX_FPS = 1000
STREAMS = ("rtsp", "rtsps", "http", "https")
_PIPELINE = re.compile(r"\s*(\w+src(\s|!|$)|\w+\s[^!]*!\s)")
_NUMBER = re.compile(r"[0-9]{1,3}")
_URL_IN_PIPELINE = re.compile(r"""(?<=")\w+://[^"]+|(?<=')\w+://[^']+|\w+://\S+""")


def _stream_url(name: str) -> str | None:
    scheme, is_url, rest = name.partition("://")
    is_stream = is_url and scheme.lower() in STREAMS
    return secrets.with_escaped_login(f"{scheme.lower()}://{rest}") if is_stream else None


def _is_jetson() -> bool:
    return detect(sysroot()).target == "jetson"


def uses_hardware_decoder(name: str) -> bool:
    return name.lower().startswith(("rtsp://", "rtsps://")) and _is_jetson()


def _camera(name: str, size: Size | None, fps: float | None) -> Camera | None:
    scheme, is_url, rest = name.partition("://")
    scheme = scheme.lower()
    if _PIPELINE.match(name):
        # A pipeline's own sink is replaced, since it settles neither colour order nor dropping.
        start = re.sub(r"!\s*appsink\b[^!]*$", "", name)
        start = _URL_IN_PIPELINE.sub(lambda url: secrets.with_escaped_login(url[0]), start)
        return Camera("gstreamer", f"{start} ! {SINK}", size, fps)
    if is_url and scheme == "csi":
        if not _NUMBER.fullmatch(rest := rest or "0"):
            raise FoveateError("A CSI camera is named by its number, such as csi://0.")
        return Camera("argus" if _is_jetson() else "picamera", int(rest), size, fps)
    if is_url and scheme not in ("v4l2", "file"):
        raise FoveateError(f"There is no source {scheme}://. Use v4l2, csi, {', '.join(STREAMS)}.")
    device = (rest or "0") if is_url and scheme == "v4l2" else name
    if _NUMBER.fullmatch(device):
        return Camera("webcam", int(device), size, fps)
    if device != name or name.startswith(("/dev/video", "/dev/v4l/")):
        return Camera("webcam", device, size, fps)
    return None


def local_path(name: str) -> Path | None:
    """The file or folder that a source names, if it names one."""
    if _PIPELINE.match(name) or "://" in (name := name.removeprefix("file://")):
        return Path(name) if os.path.exists(name) else None  # noqa: PTH110 (it may be too long)
    return path if os.path.exists(path := user_path(name)) else None  # noqa: PTH110


def _playback(
    path: Path, fps: float | None, loop: bool, every_frame: bool, framing: Framing
) -> Source:
    from foveate.edge.sources.files import FOLDER_FPS, reel
    from foveate.edge.sources.playback import Losses, Playback
    from foveate.edge.sources.video import Video

    if not (paths := list(find_files(path, MEDIA_SUFFIXES)) if path.is_dir() else [path]):
        raise FoveateError(f"{path} has no images or videos.")
    rate, losses = fps or FOLDER_FPS, Losses()
    for video in (one for one in paths if not is_image(one)):
        try:
            rate = min(Video(video).fps, fps or MAX_FPS)
            break
        except ImageError:
            if len(paths) == 1:
                raise
    options = loop, every_frame, framing, losses
    return Playback(str(path), partial(reel, paths, fps, losses), rate, *options)


def _streams(
    url: str, motion_source: str | None, fps: float | None, hardware_decoder: bool
) -> Callable[[], Connection]:
    from foveate.edge.sources.nvdec import HardwareConnection
    from foveate.edge.sources.streams import StreamConnection
    from foveate.edge.sources.two_streams import TwoStreams

    if not (watched := _stream_url(secrets.expand(motion_source)) if motion_source else url):
        raise FoveateError("The motion source must be a stream, such as rtsp://camera/small.")
    is_accelerated = hardware_decoder and uses_hardware_decoder(watched)
    connect = partial(HardwareConnection if is_accelerated else StreamConnection, watched, fps)
    return (lambda: TwoStreams(connect(), url, fps)) if motion_source else connect


def open_source(
    name: str,
    fps: float | None = None,
    loop: bool = False,
    every_frame: bool = False,
    framing: Framing | None = None,
    wait: bool = False,
    motion_source: str | None = None,
    hardware_decoder: bool = True,
) -> Source:
    """A stream is always waited for; with `wait`, so is a camera that is missing at the start."""
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise FoveateError(f"The frame rate must be above 0 and at most {MAX_FPS}, not {fps}.")
    framing, path = framing or Framing(), local_path(name)
    url = None if path else _stream_url(secrets.expand(name))
    if motion_source and not url:
        raise FoveateError("A motion source goes with a network camera's stream.")
    if path and not path.is_char_device():
        return _playback(path, fps, loop, every_frame, framing)
    if url:
        connect = _streams(url, motion_source, fps, hardware_decoder)
    elif path:
        connect = partial(CaptureProcess, Camera("webcam", str(path), framing.size, fps))
    elif camera := _camera(secrets.expand(name), framing.size, fps):
        connect = partial(CaptureProcess, camera)
    else:
        raise FoveateError(f"{name} does not exist. Give a video, a folder, a camera or a URL.")
    if loop or every_frame:
        raise FoveateError("A camera can neither be looped nor be made to wait for every frame.")
    shown = f"camera {name}" if _NUMBER.fullmatch(name) else secrets.without_secrets(name)
    return Live(shown, connect, framing, fps, wait or bool(url))

"""What video files and network streams share: FFmpeg, through PyAV."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from foveate.edge.images import Image

# FFmpeg counts a frame's rotation anticlockwise.
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
MOST_STRETCH = 4


def open_media(location: str, **options: Any) -> av.container.InputContainer:
    """Before version 19, PyAV has to be told to bear a title that is not UTF-8."""
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    return av.open(location, "r", **options)


def complaints() -> tuple[int, str]:
    """How many errors FFmpeg has logged in this process, and the last. None is printed."""
    if av.logging.get_level() is None:
        av.logging.set_level(av.logging.PANIC)
    count, last = av.logging.get_last_error()
    return count, last[2].strip() if last else ""


class Pixels:
    """Turns one stream's frames into pictures as a player shows them: upright, and unsquashed."""

    def __init__(self, stream: Any, layout: str) -> None:
        stream.codec_context.thread_count = 1  # more would hide their work from the budgets
        shape = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
        self._stretch = min(max(float(shape or 1), 1 / MOST_STRETCH), MOST_STRETCH)
        self._layout, self._converter = layout, VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Image:
        stretch = self._stretch
        size = round(frame.width * max(stretch, 1)), round(frame.height / min(stretch, 1))
        image = self._converter.reformat(frame, *size, self._layout, threads=1).to_ndarray()
        turn = _TURNS.get(frame.rotation % 360)
        return np.ascontiguousarray(image) if turn is None else cv2.rotate(image, turn)

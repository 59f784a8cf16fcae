"""Reading video files."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})
USUAL_FPS = 30.0
# Decoder threads would hide their work from the budgets. Before 4.7 OpenCV has no such setting.
ONE_THREAD = [cv2.CAP_PROP_N_THREADS, 1] if hasattr(cv2, "CAP_PROP_N_THREADS") else []


class Video:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FoveateError(f"{path} does not exist.")
        self.path = path
        # An absolute path, so that FFmpeg never takes a name with a colon for a protocol.
        self._capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG, ONE_THREAD)
        if not self._capture.isOpened():
            raise FoveateError(f"{path} is damaged, or not a video.")
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else USUAL_FPS
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def skip(self) -> bool:
        """Pass one frame without converting it. False at the end."""
        return self._capture.grab()

    def read(self) -> Image | None:
        found, bgr = self._capture.read()
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) if found else None

    def close(self) -> None:
        self._capture.release()


def sample_frames(path: Path, per_second: float, most: int) -> Iterator[tuple[int, Image]]:
    """Evenly spaced frames from the whole video, with their numbers."""
    video = Video(path)
    stride = max(1, round(video.fps / per_second), math.ceil(video.length / most))
    try:
        for index in range(0, most * stride, stride):
            if (frame := video.read()) is None:
                return
            yield index, frame
            for _ in range(stride - 1):
                video.skip()
    finally:
        video.close()

"""A video of what the loop saw, with its fixations and answers."""

from pathlib import Path

import cv2

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image
from foveate.edge.outputs.drawing import annotate
from foveate.edge.outputs.lines import older
from foveate.edge.records import FrameResult

CODECS = {".mp4": b"mp4v", ".mkv": b"mp4v", ".avi": b"MJPG"}
MOST_FPS, WIDTH = 10, 640
LONGEST_HOLD_S = 2  # a longer gap, such as a camera's outage, is cut short


class Recording:
    def __init__(self, path: Path, quota: float, detail_ratio: float | None) -> None:
        if path.suffix.lower() not in CODECS:
            raise FoveateError(f"A video's name must end in {', '.join(CODECS)}, unlike {path}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._quota, self._detail_ratio = path, quota, detail_ratio
        self._writer: cv2.VideoWriter | None = None
        self._size: tuple[int, int] | None = None
        self._slot: int | None = None

    def write(self, item: tuple[int, FrameResult, Image, tuple[int, int]]) -> None:
        """The first of `item` counts the video's frames, so that it plays in real time."""
        slot, result, image, origin = item
        height = 2 * round(WIDTH * min(image.shape[0] / image.shape[1], 2) / 2)
        self._size = self._size or (WIDTH, max(height, 16))
        canvas = annotate(image, result, self._detail_ratio, self._size, origin)
        if self._writer and self._path.stat().st_size > self._quota / 2:
            self.close()
        self._writer = self._writer or self._start(canvas)
        repeats = 1 if self._slot is None else min(slot - self._slot, LONGEST_HOLD_S * MOST_FPS)
        self._slot, bgr = slot, cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR)
        for _ in range(repeats):
            self._writer.write(bgr)

    def _start(self, canvas: Image) -> cv2.VideoWriter:
        if self._path.exists():
            self._path.replace(older(self._path))
        codec = int.from_bytes(CODECS[self._path.suffix.lower()], "little")
        writer = cv2.VideoWriter(str(self._path.resolve()), codec, MOST_FPS, canvas.shape[1::-1])
        if not writer.isOpened():
            raise OSError(f"{self._path} cannot be written")
        return writer

    def close(self) -> None:
        if self._writer:
            self._writer.release()
        self._writer = None

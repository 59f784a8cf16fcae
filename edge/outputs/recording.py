"""A video of what the loop saw, with its fixations and answers. It is readable at every moment."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import av
import cv2

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image
from foveate.edge.lazy_images import AnyImage
from foveate.edge.outputs.drawing import annotate
from foveate.edge.records import FrameResult
from foveate.edge.sources.decoding import open_media

FORMATS = {
    ".mp4": ("mp4", {"movflags": "frag_keyframe+empty_moov+default_base_moof"}),
    ".mkv": ("matroska", {"cluster_time_limit": "1000"}),
    ".avi": ("avi", {}),
}
CODEC, QUALITY = "mpeg4", {"qmin": "4", "qmax": "4"}  # cheaper to encode than H.264
FPS, WIDTH = 10, 640
KEY_FRAME_S = 2  # a fragment is written at each
SYNC_S, RETRY_S = 5, 30
LONGEST_HOLD_S = 2  # a longer gap, such as a camera's outage, is cut short
PARTS = 4  # of the quota
SIGNATURE = "Recorded by foveate"


class _Part:
    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        kind, options = FORMATS[path.suffix.lower()]
        self._file = path.open("xb", buffering=0)
        self._video = av.open(self._file, "w", kind, {**options, "flush_packets": "1"})
        self._video.metadata["comment"] = SIGNATURE
        stream = self._video.add_stream(CODEC, FPS, QUALITY)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.pix_fmt, codec.gop_size, codec.thread_count = "yuv420p", KEY_FRAME_S * FPS, 1
        self._stream, self._numbers, self._synced = stream, itertools.count(), 0.0

    def write(self, canvas: Image, repeats: int) -> None:
        planes: Image = cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        for frame.pts in itertools.islice(self._numbers, repeats):
            self._video.mux(self._stream.encode(frame))
        if (now := time.monotonic()) - self._synced >= SYNC_S:
            self._synced = now
            os.fsync(self._file.fileno())

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        with self._file:
            with self._video:
                self._video.mux(self._stream.encode(None))
            os.fsync(self._file.fileno())


def _is_ours(path: Path) -> bool:
    try:
        with open_media(str(path.absolute())) as video:
            return SIGNATURE in video.metadata.values()
    except av.FFmpegError:
        return False


class Recording:
    """`path` is the newest part. Earlier ones are NAME.1.mp4, NAME.2.mp4 and so on."""

    fps = FPS

    def __init__(
        self,
        path: Path,
        quota: float,
        detail_ratio: float | None,
        is_source: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        if path.suffix.lower() not in FORMATS:
            raise FoveateError(f"A video's name must end in {', '.join(FORMATS)}, unlike {path}.")
        if path.exists() and not path.is_file():
            raise FoveateError(f"{path} exists, and is not a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._quota, self._detail_ratio = path, quota, detail_ratio
        self._spared = set(filter(is_source, self._earlier().values()))
        self._part: _Part | None = None
        self._size: tuple[int, int] | None = None
        self._slot: int | None = None
        self._fault: tuple[float, Exception] | None = None

    def write(self, item: tuple[int, FrameResult, AnyImage, tuple[int, int]]) -> None:
        """The first of `item` counts the video's frames, so that it plays in real time."""
        if self._fault and time.monotonic() - self._fault[0] < RETRY_S:
            raise self._fault[1].with_traceback(None)
        slot, result, image, origin = item
        height = 2 * round(WIDTH * min(image.shape[0] / image.shape[1], 2) / 2)
        self._size = self._size or (WIDTH, max(height, 16))
        canvas = annotate(image, result, self._detail_ratio, self._size, origin)
        repeats = 1 if self._slot is None else min(slot - self._slot, LONGEST_HOLD_S * FPS)
        self._slot = slot
        try:
            if self._part and self._part.size() > self._quota / PARTS:
                self.close()
            self._part = self._part or self._start(canvas.shape[1::-1])
            self._part.write(canvas, repeats)
        except (OSError, av.FFmpegError) as error:
            self._fault = time.monotonic(), error
            with contextlib.suppress(OSError, av.FFmpegError):
                self.close()
            raise

    def _earlier(self) -> dict[int, Path]:
        name = re.compile(rf"{re.escape(self._path.stem)}\.([0-9]+){re.escape(self._path.suffix)}")
        found = ((name.fullmatch(path.name), path) for path in self._path.parent.iterdir())
        return dict(sorted((int(match[1]), path) for match, path in found if match))

    def _start(self, size: tuple[int, int]) -> _Part:
        path = self._path
        if path.is_file() and not path.stat().st_size:  # as a full disk leaves it
            path.unlink()
        if os.path.lexists(path):
            path.rename(path.with_suffix(f".{max(self._earlier(), default=0) + 1}{path.suffix}"))
        self._make_room()
        return _Part(path, size)

    def _make_room(self) -> None:
        parts = [p for p in self._earlier().values() if p.is_file() and p not in self._spared]
        room = self._quota * (1 - 1 / PARTS)
        if sum(part.stat().st_size for part in parts) > room:
            for part in filter(_is_ours, reversed(parts)):
                if (room := room - part.stat().st_size) < 0:
                    part.unlink()

    def close(self) -> None:
        part, self._part = self._part, None
        if part:
            part.close()

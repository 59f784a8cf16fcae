"""What video files and network streams share: FFmpeg, through PyAV."""

import heapq
import logging
import threading
from functools import cache
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from foveate.edge import lazy_images
from foveate.edge.images import Image
from foveate.edge.lazy_images import WHOLE, LazyImage, Resampler, Shares, Size
from foveate.edge.sources.frames import Pace

MOST_STRETCH = 4
LONGEST_KEY_INTERVAL_S = 12.0  # beyond which key frames alone are too few to live on
SMALL_PIXELS = 720 * 576  # cheap to convert whole, and tracking was tuned on FFmpeg's colours
PLANAR = frozenset(f"yuv{j}{kind}p" for j in ("", "j") for kind in ("420", "422", "444"))
COLOUR_SPACES = {1: lazy_images.BT709, 9: lazy_images.BT2020, 10: lazy_images.BT2020}
FULL_RANGE = 2  # these numbers are FFmpeg's


def open_media(location: str, **options: Any) -> av.container.InputContainer:
    """Before version 19, PyAV has to be told to bear a title that is not UTF-8."""
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    return av.open(location, "r", **options)


class _Errors(logging.Handler):
    own = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        self.own.errors = complaints()[0] + 1, record.getMessage().strip()


@cache
def _listen() -> None:
    """Nothing is printed, since a message may hold a password."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    logger = logging.getLogger("libav")
    logger.handlers, logger.propagate, logger.level = [_Errors(logging.ERROR)], False, logging.ERROR


def complaints() -> tuple[int, str]:
    """How many errors FFmpeg has logged on this thread, and the last."""
    _listen()
    return getattr(_Errors.own, "errors", (0, ""))


class Decoder:
    """Decodes no more of a stream's packets than the pace needs."""

    def __init__(self, codec: Any) -> None:
        codec.thread_count = 1  # more would hide their work from the budgets
        self._codec, self._is_skipping = codec, False
        self._silent = 0  # packets in a row that gave no frame
        self._since_key: int | None = None
        self._key_interval: int | None = None
        self._has_gap = self._owes_key_frame = False
        self._stamps: list[int] = []  # of the packets that may have been skipped, as a heap

    @property
    def pending(self) -> int:
        """At the end, the frames that were skipped after the last."""
        return len(self._stamps)

    def skipped_before(self, frame: av.VideoFrame) -> int:
        """Since the last call. Packets are not in the order of their frames, but stamps are."""
        skipped = 0
        while self._stamps and frame.pts is not None and self._stamps[0] <= frame.pts:
            skipped += heapq.heappop(self._stamps) < frame.pts
        return skipped

    def decode(self, packet: av.Packet, pace: Pace, period_s: float) -> list[av.VideoFrame]:
        if not packet.size:  # the end
            return self._codec.decode(packet)
        self._count(packet)
        is_timed = packet.pts is not None and not packet.is_discard
        key_interval_s = (self._key_interval or np.inf) * period_s
        if pace.key_frames_only and is_timed and key_interval_s <= LONGEST_KEY_INTERVAL_S:
            self._has_gap |= not self._owes_key_frame
        # No other frame is built on those that this skips. The gap stays near the interval.
        may_skip = is_timed and (self._silent + 2) * period_s <= 1.25 * pace.interval_s
        if packet.pts is not None and is_timed and (may_skip or self._has_gap):
            heapq.heappush(self._stamps, packet.pts)
        if self._has_gap:
            return []
        if may_skip != self._is_skipping:
            self._codec.skip_frame = "NONREF" if may_skip else "DEFAULT"
            self._is_skipping = may_skip
        frames = self._codec.decode(packet)
        self._silent = 0 if frames else self._silent + 1
        self._owes_key_frame &= not frames
        return frames

    def _count(self, packet: av.Packet) -> None:
        if packet.is_keyframe:
            if self._has_gap:
                self._codec.flush_buffers()
            self._key_interval, self._since_key = self._since_key, 0
            self._has_gap, self._owes_key_frame = False, True
        if self._since_key is not None:
            self._since_key += 1


def _plane(plane: Any) -> np.ndarray:
    shape, strides = (plane.height, plane.width), (plane.line_size, 1)
    return np.ndarray(shape, np.uint8, plane, strides=strides)


@cache
def _matrix(colour_space: int, is_full_range: bool) -> np.ndarray:
    weights = COLOUR_SPACES.get(colour_space, lazy_images.BT601)
    return lazy_images.yuv_matrix(weights, is_full_range)


class Pixels:
    """Turns one stream's frames into pictures as a player shows them: upright, and unsquashed."""

    def __init__(self, stream: Any) -> None:
        shape = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
        self._stretch = min(max(float(shape or 1), 1 / MOST_STRETCH), MOST_STRETCH)
        self._converter, self._lock = VideoReformatter(), threading.Lock()

    def _whole(self, frame: av.VideoFrame, size: Size) -> Image:
        with self._lock:  # a frame may be read on any thread
            converted = self._converter.reformat(frame, *size, "rgb24", threads=1)
        return np.ascontiguousarray(converted.to_ndarray())

    def __call__(self, frame: av.VideoFrame) -> LazyImage:
        stretch = self._stretch
        shown = round(frame.width * max(stretch, 1)), round(frame.height / min(stretch, 1))

        def read(shares: Shares, size: Size, resample: Resampler) -> Image:
            layout = frame.format.name
            is_small = frame.width * frame.height <= SMALL_PIXELS
            if layout not in PLANAR or is_small or (shares, size) == (WHOLE, shown):
                reader = lazy_images.from_packed(self._whole(frame, shown)).read
            else:
                is_full_range = frame.color_range == FULL_RANGE or "j" in layout
                matrix = _matrix(frame.colorspace, is_full_range)
                reader = lazy_images.yuv_reader([*map(_plane, frame.planes)], matrix)
            return reader(shares, size, resample)

        return LazyImage(read, shown).turned(-frame.rotation % 360)  # FFmpeg's is anticlockwise

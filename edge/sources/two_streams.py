"""A camera's small stream for motion, and its large one for fixations.

The large stream's packets are only kept. They are decoded when something is to be read in them.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import av

from foveate.edge.lazy_images import LazyImage
from foveate.edge.sources.decoding import Pixels
from foveate.edge.sources.draining import Drain, Reply
from foveate.edge.sources.frames import CpuTime, Pace
from foveate.edge.sources.live import Connection
from foveate.edge.sources.streams import Stream
from foveate.edge.tracking.thumbnails import changed_pixels, thumbnail

KEPT_S, MOST_BYTES, RECENT_PIXELS = 20.0, 64 * 2**20, 32_000_000
# A camera's streams do not arrive together. The large one may be so much earlier or later.
EARLY_S, LATE_S = 0.15, 0.8
SAME_PIXELS = 3  # of a thumbnail, that may differ


class _Kept(NamedTuple):
    arrived: float
    packet: av.Packet


class Backlog:
    """The last seconds of a stream's packets, and a decoder that can go back among them."""

    def __init__(self, stream: Any, pixels: Pixels) -> None:
        self._codec: Any = av.CodecContext.create(stream.codec_context.name, "r")
        self._codec.extradata, self._codec.thread_count = stream.codec_context.extradata, 1
        self._pixels, self._kept, self._bytes = pixels, deque[_Kept](), 0
        self._news, self._decoding = threading.Condition(), threading.Lock()
        self._first, self._next = 0, -1  # the numbers of the oldest packet, and the next to decode
        self._recent = deque[tuple[float, LazyImage]]()  # objects' views are not in order of time
        self._lag_s = self._usual_change = 0.0

    def add(self, packet: av.Packet) -> None:
        with self._news:
            self._kept.append(_Kept(now := time.monotonic(), packet))
            self._bytes += packet.size
            while self._kept[0].arrived < now - KEPT_S or self._bytes > MOST_BYTES:
                self._bytes -= self._kept.popleft().packet.size
                self._first += 1
            self._news.notify()

    def _seek(self, since: float) -> bool:
        """It goes on from where it is, unless that is too late or a key frame is nearer."""
        with self._news:
            kept = enumerate(self._kept, self._first)
            keys = [
                n for n, one in kept if one.packet.is_keyframe and one.arrived <= since + EARLY_S
            ]
        is_at_hand = self._recent and self._recent[0][0] <= since + 2 * EARLY_S
        if keys and not (is_at_hand and keys[-1] <= self._next):
            self._codec.flush_buffers()
            self._recent.clear()
            self._next = keys[-1]
        return bool(keys)

    def _packet(self, until: float) -> _Kept | None:
        with self._news:
            self._news.wait_for(
                lambda: self._next < self._first + len(self._kept), until - time.monotonic()
            )
            index = self._next - self._first
            found = self._kept[index] if 0 <= index < len(self._kept) else None
        return found if found and found.arrived <= until else None

    def _frames(self, since: float, until: float) -> Iterator[tuple[float, LazyImage]]:
        if not self._seek(since):
            return
        yield from (one for one in list(self._recent) if since <= one[0] <= until)
        while kept := self._packet(until):
            self._next += 1
            self._codec.skip_frame = "NONREF" if kept.arrived < since - EARLY_S else "DEFAULT"
            try:
                frames = self._codec.decode(kept.packet)
            except av.InvalidDataError:
                continue
            for frame in frames:
                self._recent.append((kept.arrived, self._pixels(frame)))
                if len(self._recent) > max(RECENT_PIXELS / (frame.width * frame.height), 1):
                    self._recent.popleft()
                if kept.arrived >= since:
                    yield self._recent[-1]

    def matching(self, small: LazyImage, captured: float) -> LazyImage:
        """The frame near that time which looks most like `small`, or else `small` itself."""
        wanted, best, least, found = thumbnail(small), small, math.inf, captured
        with self._decoding:
            enough = 1.5 * self._usual_change + SAME_PIXELS
            for arrived, image in self._frames(captured + self._lag_s - EARLY_S, captured + LATE_S):
                changed = changed_pixels(thumbnail(image.scaled(*small.size)), wanted)
                if changed < least:
                    best, least, found = image, changed, arrived
                # A camera that shakes has many false minima, so only a usual match ends the search.
                if least <= SAME_PIXELS or (least <= enough and best is not image):
                    break
            self._lag_s = max(found - captured, 0) if least <= enough else 0.0
            self._usual_change = min(least, 2 * self._usual_change + 10 * SAME_PIXELS)
        return best


class _Undecoded(Stream):
    """It decodes until it has one frame, to learn the size."""

    _found: tuple[Backlog, tuple[int, int]] | None = None
    _backlog: Backlog | None = None

    def retrieve(self, pace: Pace, period_s: float, is_wanted: bool) -> Any:
        self._backlog = self._backlog or Backlog(self.stream, self.pixels)
        self._backlog.add(self.packet)
        if not self._found and (image := super().retrieve(Pace(), period_s, True)):
            self._found = self._backlog, image.size
        return self._found


class TwoStreams:
    """The camera is down if either is."""

    def __init__(self, small: Connection, large_url: str, fps: float | None) -> None:
        self._small, self._large = small, Drain(partial(_Undecoded, large_url, fps), fps)
        self._found: tuple[Backlog, tuple[int, int]] | None = None

    @property
    def cpu(self) -> CpuTime:
        return self._small.cpu.plus(CpuTime(threads_s=self._large.cpu_s))

    def ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]:
        reply, small = self._small.ask(pace)
        of_large, found = self._large.answer(Pace(), wait_s=0)
        self._found = found or self._found
        if of_large.fault:
            return of_large, None
        if reply.fault:
            return Reply(reply.kind, f"its motion source: {reply.fault}"), None
        if not (small and self._found):
            return Reply("wait"), None
        backlog, size = self._found
        small = small.scaled(*size)
        large = cache(partial(backlog.matching, small, reply.captured))
        return reply, LazyImage(lambda *part: large().read(*part), size, preview=small)

    def close(self) -> None:
        self._small.close()
        self._large.close()

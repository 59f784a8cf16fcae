"""A network camera: RTSP, MJPEG, or one JPEG for each request.

It is read on a thread of the loop's own process, so that no frame has to be copied.
"""

import time
from collections.abc import Generator, Iterator
from functools import partial

import av

from foveate.edge.lazy_images import LazyImage
from foveate.edge.sources.decoding import Decoder, Pixels, complaints, open_media
from foveate.edge.sources.draining import (
    OPEN_TIMEOUT_S,
    READ_TIMEOUT_S,
    Drain,
    Reply,
    Unavailable,
)
from foveate.edge.sources.frames import MAX_SIDE, CpuTime, Pace

POLLS_A_SECOND = 5
UNDECODED_S = 30.0  # of packets with no frame, after which the connection is given up
OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # and UDP for a camera that has nothing else
    "fpsprobesize": "0",  # probing for the rate costs a second
    "analyzeduration": "100000",
    "pattern_type": "none",  # or a %d in a snapshot's address would be taken for a frame's number
}


class Stream:
    def __init__(self, url: str, fps: float | None) -> None:
        self._url, self._poll_s = url, 1 / (fps or POLLS_A_SECOND)
        self._packets, self._decoded = self._polled(), time.monotonic()

    def _one_connection(self) -> Iterator[av.Packet]:
        timeouts = OPEN_TIMEOUT_S, READ_TIMEOUT_S
        with open_media(self._url, options=OPTIONS, timeout=timeouts) as feed:
            if not (feed.streams.video and feed.streams.video[0].codec_context):
                raise Unavailable("it sends no video")
            self.stream = stream = feed.streams.video[0]
            self._decoder, self.pixels = Decoder(stream.codec_context), Pixels(stream)
            self.codec = stream.codec_context.name
            self._are_independent = stream.codec_context.codec.intra_only
            yield from (packet for packet in feed.demux(stream) if packet.size)

    def _polled(self) -> Generator[av.Packet, None, None]:
        while True:
            asked, count = time.monotonic(), 0
            for count, packet in enumerate(self._one_connection(), 1):  # noqa: B007
                yield packet
            if not count:
                raise Unavailable("its answer holds no picture")
            if count > 1 or not self._url.startswith("http"):
                return
            time.sleep(max(asked + self._poll_s - time.monotonic(), 0))

    def grab(self) -> bool:
        before, _ = complaints()
        try:
            self.packet = next(self._packets)
        except StopIteration:
            return False
        except av.ExitError:
            raise Unavailable("it does not answer") from None
        except av.FFmpegError as error:
            count, detail = complaints()
            raise Unavailable(f"{error.strerror}{f' ({detail})' * (count > before)}") from None
        return True

    def retrieve(self, pace: Pace, period_s: float, is_wanted: bool) -> LazyImage | None:
        if self._are_independent and not is_wanted:
            self._decoded = time.monotonic()
            return None
        try:
            frames = self._decoder.decode(self.packet, pace, period_s)
        except av.InvalidDataError:  # the next key frame mends it
            frames = []
        if not frames:
            if time.monotonic() - self._decoded > UNDECODED_S + 2 * period_s:
                raise Unavailable("its video cannot be decoded")
            return None
        if max(frames[-1].width, frames[-1].height) > MAX_SIDE:
            raise Unavailable(f"it is larger than the limit of {MAX_SIDE} pixels a side")
        self._decoder.skipped_before(frames[-1])
        self._decoded = time.monotonic()
        return self.pixels(frames[-1])

    def release(self) -> None:
        self._packets.close()


class StreamConnection:
    def __init__(self, url: str, fps: float | None) -> None:
        self.codec = ""  # known once a frame has come
        self._drain = Drain(partial(self._open, url, fps), fps)

    def _open(self, url: str, fps: float | None) -> Stream:
        self._stream = Stream(url, fps)
        return self._stream

    @property
    def cpu(self) -> CpuTime:
        return CpuTime(threads_s=self._drain.cpu_s)

    def ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]:
        reply, image = self._drain.answer(pace)
        self.codec = self._stream.codec if image else self.codec
        return reply, image

    def close(self) -> None:
        self._drain.close()

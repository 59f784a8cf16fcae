"""A network camera: RTSP, MJPEG, or one JPEG for each request. Used in the capture process."""

import time
from collections.abc import Generator, Iterator

import av
import numpy as np

from foveate.edge.sources.decoding import Pixels, complaints, open_media
from foveate.edge.sources.drivers import OPEN_TIMEOUT_S, READ_TIMEOUT_S, Camera, Unavailable

POLLS_A_SECOND = 5
OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # and UDP for a camera that has nothing else
    "fpsprobesize": "0",  # probing for the rate costs a second
    "analyzeduration": "100000",
    "pattern_type": "none",  # or a %d in a snapshot's address would be taken for a frame's number
}


class Stream:
    def __init__(self, camera: Camera) -> None:
        self._url, self._poll_s = str(camera.where), 1 / (camera.fps or POLLS_A_SECOND)
        self._frames = self._polled()

    def _one_connection(self) -> Iterator[av.VideoFrame]:
        timeouts = OPEN_TIMEOUT_S, READ_TIMEOUT_S
        with open_media(self._url, options=OPTIONS, timeout=timeouts) as feed:
            if not feed.streams.video:
                raise Unavailable("it sends no video")
            self._pixels = Pixels(stream := feed.streams.video[0], "bgr24")
            for packet in feed.demux(stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:  # the next key frame mends it
                    continue

    def _polled(self) -> Generator[av.VideoFrame, None, None]:
        while True:
            asked, count = time.monotonic(), 0
            for count, frame in enumerate(self._one_connection(), 1):  # noqa: B007
                yield frame
            if not count:
                raise Unavailable("its answer holds no picture")
            if count > 1 or not self._url.startswith("http"):
                return
            time.sleep(max(asked + self._poll_s - time.monotonic(), 0))

    def grab(self) -> bool:
        before, _ = complaints()
        try:
            self._frame = next(self._frames, None)
        except av.ExitError:
            raise Unavailable("it does not answer") from None
        except av.FFmpegError as error:
            count, detail = complaints()
            raise Unavailable(f"{error.strerror}{f' ({detail})' * (count > before)}") from None
        return self._frame is not None

    def retrieve(self) -> tuple[bool, np.ndarray]:
        assert self._frame is not None
        return True, self._pixels(self._frame)

    def release(self) -> None:
        self._frames.close()

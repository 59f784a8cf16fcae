"""Reading video files by their own timestamps, and past any damage."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import av

from foveate.edge.errors import ImageError
from foveate.edge.images import Image
from foveate.edge.progress import log
from foveate.edge.sources.decoding import Decoder, Pixels, complaints, open_media
from foveate.edge.sources.frames import MAX_SIDE, USUAL_FPS, Pace, Shot

EARLIEST_STEP_S, LONGEST_STEP_S = -1.0, 600.0  # beyond these, the recorder's clock has jumped
MISSING_END_S = 0.5
MOST_FAILURES = 1000  # in a row, before the rest of a file is given up


class Video:
    """Iterate over it once. At the end, `on_loss` is told what could not be read, if anything."""

    def __init__(
        self,
        path: Path,
        on_loss: Callable[[str], object] | None = None,
        pace: Callable[[], Pace] = Pace,
    ) -> None:
        if not path.is_file():
            raise ImageError(f"{path} does not exist.")
        self.path, self._on_loss = path, on_loss or partial(log.warning, "%s")
        try:
            # Absolute, so that a colon is never a protocol's. A playlist may not go online.
            local = {"protocol_whitelist": "file"}
            self._file = open_media(str(path.absolute()), options=local)
        except av.FFmpegError as error:
            raise ImageError(f"{path} is damaged, or not a video: {error.strerror}.") from None
        stream = self._file.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            raise ImageError(f"{path} is damaged, or not a video: it has no pictures.")
        if max(stream.codec_context.width, stream.codec_context.height) > MAX_SIDE:
            raise ImageError(f"{path} is larger than the limit of {MAX_SIDE} pixels a side.")
        self._stream, self._pixels = stream, Pixels(stream)
        self._decoder, self._pace = Decoder(stream.codec_context), pace
        fps = float(stream.average_rate or stream.guessed_rate or 0)
        self.fps = fps if 0 < fps <= 1000 else USUAL_FPS  # the mean, where it varies
        # The whole file's duration may be its sound's, and so promises no picture.
        self._promised_s = float((stream.duration or 0) * (stream.time_base or 0))
        self._slack_s = MISSING_END_S + 2 / self.fps
        if self._file.format.name == "avi":  # it has no stamps, so damage only makes it shorter
            self._promised_s, self._slack_s = stream.frames / self.fps, 2.5 / self.fps
        self.duration_s = self._promised_s or (self._file.duration or 0) / av.time_base
        self._now_s, self._lost = 0.0, 0
        self._damaged_s: tuple[float, float] | None = None  # the first place, and the last

    @property
    def recorded(self) -> datetime | None:
        """As the file says. Trail cameras write their own clock there, and phones UTC."""
        try:
            return datetime.fromisoformat(self._file.metadata["creation_time"][:19])
        except (KeyError, ValueError):
            return None

    def _note_damage(self) -> None:
        self._damaged_s = (self._damaged_s or [self._now_s])[0], self._now_s

    def _frames(self) -> Iterator[av.VideoFrame]:
        packets, failures = self._file.demux(self._stream), 0
        while failures < MOST_FAILURES:
            before, _ = complaints()
            try:
                packet, failures = next(packets, None), 0
            except av.FFmpegError:
                self._note_damage()
                packets, failures = self._file.demux(self._stream), failures + 1
                continue
            # Some containers pass over what they cannot read, and only log it.
            if complaints()[0] > before or (packet is not None and packet.is_corrupt):
                self._note_damage()
            if packet is None:
                return
            try:
                yield from self._decoder.decode(packet, self._pace(), 1 / self.fps)
            except av.FFmpegError:
                self._lost += 1
                self._note_damage()
        self._promised_s = max(self._promised_s, self.duration_s)  # the rest is out of reach

    def __iter__(self) -> Generator[Shot, None, None]:
        shift_s, ends_s, count, skipped = math.nan, 0.0, 0, 0
        with self._file:
            for count, frame in enumerate(self._frames(), 1):
                stamp_s = ends_s if frame.time is None else frame.time
                if not EARLIEST_STEP_S < stamp_s + shift_s - self._now_s <= LONGEST_STEP_S:
                    shift_s = ends_s - stamp_s
                self._now_s = max(stamp_s + shift_s, self._now_s + 1e-3 * (count > 1))
                lasts_s = float((frame.duration or 0) * (frame.time_base or 0)) or 1 / self.fps
                ends_s = self._now_s + lasts_s
                if frame.is_corrupt:
                    self._note_damage()
                skipped += self._decoder.skipped_before(frame)
                number = count - 1 + self._lost + skipped
                yield Shot(number, self._now_s, lasts_s, partial(self._pixels, frame), self.path)
        if not count:
            raise ImageError(f"{self.path} has no frame that can be read.")
        self._report(ends_s + self._decoder.pending / self.fps)

    def _report(self, ends_s: float) -> None:
        if self._promised_s - ends_s > self._slack_s:
            self._on_loss(
                f"{self.path} is cut short: it ends after {ends_s:.1f} of {self._promised_s:.1f} s."
            )
        elif self._damaged_s:
            place = " to ".join(dict.fromkeys(f"{seconds:.1f} s" for seconds in self._damaged_s))
            lost = f", and {self._lost} frames are lost" * bool(self._lost)
            self._on_loss(f"{self.path} is damaged at {place}{lost}. The rest was read.")


def sampled(shots: Iterable[Shot], per_second: float) -> Iterator[Shot]:
    """The first frame of each period."""
    taken = -1
    for shot in shots:
        if (period := math.floor(shot.time_s * per_second + 1e-3)) > taken:
            taken = period
            yield shot._replace(lasts_s=max(shot.lasts_s, 1 / per_second))


def sample_frames(path: Path, per_second: float, most: int) -> Iterator[tuple[int, Image]]:
    """Evenly spaced frames from the whole video, with their numbers."""
    video = Video(path)
    shots = sampled(video, min(per_second, most / max(video.duration_s, 1e-3)))
    return ((shot.number, shot.image()) for shot, _ in zip(shots, range(most), strict=False))

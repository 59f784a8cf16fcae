"""Reads the files: each photo by itself, then each burst as a sequence, and each video."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import cv2
import msgspec
import numpy as np

from foveate.edge.errors import ImageError
from foveate.edge.files import checksum
from foveate.edge.images import Image, Photo, encode_image, is_video
from foveate.edge.runtime.geometry import shrunk
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.video import Video, sampled
from foveate.models.dataset import empty_class
from foveate.models.grouping import capture_time
from foveate.models.sorting import change, looking, pooling
from foveate.models.sorting.change import Change
from foveate.models.sorting.journal import Entry
from foveate.models.sorting.looking import Look

VIEW_QUALITY = 95
CLOSER_LOOKS = 6  # in a burst, at its strongest changes
VIDEO_FPS, STRETCH, STRETCH_LOOKS, VIDEO_SIDE = 2, 20, 3, 1920


def packed(look: Look) -> bytes:
    return msgspec.msgpack.encode([part.astype(np.float16).tobytes() for part in look])


def unpacked(content: bytes) -> Look:
    parts = msgspec.msgpack.decode(content)
    return Look(*(np.frombuffer(part, np.float16).astype(np.float32) for part in parts))


def view(entry: Entry) -> np.ndarray:
    return np.asarray(
        cv2.imdecode(np.frombuffer(entry.view or b"", np.uint8), cv2.IMREAD_GRAYSCALE)
    )


def strongest(changes: list[Change], count: int) -> list[int]:
    return sorted(range(len(changes)), key=lambda n: -(changes[n].strength or 0))[:count]


@dataclass(frozen=True)
class Reading:
    """Its methods suit any thread, and change only the entry that they are given."""

    recognizer: Recognizer
    identity: str
    folder: Path

    @property
    def _needs_aiming(self) -> bool:
        """A model that was trained on wide frames finds the subject as well as its change does."""
        return self.recognizer.steps.geometry.reads_close_ups

    def file(self, entry: Entry) -> Entry:
        """One that is gone, with its copy, keeps the label that it had."""
        entry.error = entry.whole = entry.closer = entry.pooled = entry.box = None
        source = entry.source(self.folder) if entry.read_by else entry.original
        try:
            if source:
                (self._video if is_video(source) else self._photo)(entry, source)
        except ImageError as error:
            entry.error = str(error).encode(errors="backslashreplace").decode()
        entry.read_by = self.identity
        return entry

    def _photo(self, entry: Entry, source: Path) -> None:
        photo, time = Photo(source), capture_time(source)
        frame = photo.decode(photo.shrink_to(self.recognizer.steps.geometry.shorter_side_needed))
        entry.checksum, entry.time = hashlib.sha256(photo.content).hexdigest(), _text(time)
        options = [cv2.IMWRITE_JPEG_QUALITY, VIEW_QUALITY]
        entry.view = cv2.imencode(".jpg", change.view_of(frame), options)[1].tobytes()
        entry.whole = packed(looking.at_whole(self.recognizer, frame))

    def closer(self, entry: Entry) -> Entry:
        """At its box. A large JPEG is decoded no finer than that needs."""
        if self._needs_aiming and (box := entry.shares) and (source := entry.source(self.folder)):
            geometry, photo = self.recognizer.steps.geometry, Photo(source)
            needed = geometry.crop_size / max(box[2] - box[0], box[3] - box[1])
            frame = photo.decode(photo.shrink_to(needed))
            look = looking.at_object(self.recognizer, frame, looking.in_pixels(box, frame))
            entry.closer = packed(look)
        return entry

    def _video(self, entry: Entry, source: Path) -> None:
        """It is named after the stretch that most surely shows something."""
        video, empty = Video(source), empty_class(self.recognizer.labels)

        def merit(found: tuple[Look, Change, float, Image]) -> float:
            chances = found[0].probabilities
            named = np.delete(chances, [] if empty is None else empty)
            return float(named.max() + 1 - (0 if empty is None else chances[empty]))

        entry.time = _text(video.recorded)
        look, moved, entry.offset_s, frame = max(self._stretches(video, empty), key=merit)
        entry.checksum, entry.whole = checksum(source), packed(look)
        entry.box = msgspec.json.encode(moved.box) if moved.stands_out else None
        entry.still = encode_image(frame, ".jpg")

    def _stretches(
        self, video: Video, empty: int | None
    ) -> Iterator[tuple[Look, Change, float, Image]]:
        shots = sampled(video, VIDEO_FPS)
        frames = ((round(shot.time_s, 2), shrunk(shot.image(), VIDEO_SIDE)) for shot in shots)
        while stretch := list(itertools.islice(frames, STRETCH)):
            moved = change.changes([change.view_of(frame) for _, frame in stretch])
            chosen = strongest(moved, STRETCH_LOOKS)
            seen = [self._sighting(stretch[n][1], moved[n]) for n in chosen]
            pooled = pooling.pooled(seen, empty)
            best = 0 if empty is None else int(np.argmin([p.probabilities[empty] for p in pooled]))
            yield pooled[best], moved[chosen[best]], *stretch[chosen[best]]

    def _sighting(self, frame: Image, moved: Change) -> pooling.Sighting:
        closer = None
        if moved.stands_out and self._needs_aiming:
            box = looking.in_pixels(moved.box, frame)
            closer = looking.at_object(self.recognizer, frame, box)
        return pooling.Sighting(looking.at_whole(self.recognizer, frame), closer, moved.strength)


def _text(time: datetime | None) -> str | None:
    return time and time.isoformat(" ", "seconds")  # type: ignore[return-value]

"""Saved frames: in folders that each have a quota, and in the history."""

import itertools
import os
import re
import struct
from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

from foveate.edge.files import write_bytes
from foveate.edge.history.store import Pictures
from foveate.edge.images import Image, encode_image, write_image
from foveate.edge.outputs.names import escaped
from foveate.edge.records import Event
from foveate.edge.runtime.geometry import Box, Geometry, shrunk

# Only files that are named like ours count towards the quota.
_OURS = re.compile(r"\d{8}T\d{6}\.\d{3}Z(-.*)?\.jpg", re.DOTALL)
_HEADER_BYTES = 512
_THUMBNAIL = Geometry((1, 1), base_side=1.0)
THUMBNAIL_SIDE, HISTORY_QUALITY = 160, 85


def for_history(visit: Event) -> Pictures | None:
    if visit.picture is None or visit.box is None:
        return None
    around = _THUMBNAIL.window(visit.picture, Box(*visit.box)).window(visit.picture)
    both = shrunk(around, THUMBNAIL_SIDE), visit.picture
    return Pictures(*(encode_image(image, ".jpg", HISTORY_QUALITY) for image in both))


def _stamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"


def _saved(folder: Path, pattern: str) -> deque[tuple[Path, int]]:
    paths = sorted(path for path in folder.glob(pattern) if _OURS.fullmatch(path.name))
    return deque((path, path.stat().st_size) for path in paths)


def _signature(path: Path) -> bytes:
    """A JPEG comment with the name that we gave the file. Under another name it is the user's."""
    text = b"foveate " + os.fsencode(path.name)
    return struct.pack(">HH", 0xFFFE, 2 + len(text)) + text


def _is_as_we_left_it(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _signature(path) in file.read(_HEADER_BYTES)
    except OSError:
        return False


class Snapshots:
    """The oldest make room for the newest."""

    def __init__(
        self, folder: Path, quota: float, is_source: Callable[[Path], bool] = lambda _: False
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._quota = folder.resolve(), quota
        self._files = deque(one for one in _saved(folder, "*.jpg") if not is_source(one[0]))
        self._used = sum(size for _, size in self._files)

    def save(self, image: Image, unix_s: float, label: str) -> Path:
        # Two visits may end on one frame. The later takes the next free millisecond.
        stamps = (_stamp(unix_s + later / 1000) for later in itertools.count())
        paths = (self._folder / f"{stamp}-{escaped(label)}.jpg" for stamp in stamps)
        path = next(path for path in paths if not path.exists())
        content = encode_image(image, ".jpg")
        after_jfif = 4 + int.from_bytes(content[4:6], "big")
        write_bytes(path, content[:after_jfif] + _signature(path) + content[after_jfif:])
        self._files.append((path, path.stat().st_size))
        self._used += self._files[-1][1]
        while self._used > self._quota and len(self._files) > 1:
            oldest, size = self._files.popleft()
            self._used -= size
            if _is_as_we_left_it(oldest):
                oldest.unlink(missing_ok=True)
        return path


class ToReview:
    """In class folders, by the best guess. None is deleted: someone may have corrected it."""

    RECOUNT_EVERY = 100

    def __init__(self, folder: Path, quota: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._quota, self._used, self._offered = folder, quota, 0, 0

    def save(self, image: Image, unix_s: float, label: str, camera: str | None = None) -> None:
        if self._offered % self.RECOUNT_EVERY == 0:
            self._used = sum(size for _, size in _saved(self._folder, "*/*.jpg"))
        self._offered += 1
        if self._used >= self._quota:
            raise OSError(f"{self._folder} has reached its quota. Move the pictures elsewhere.")
        name = _stamp(unix_s) + (f"-{escaped(camera)}" if camera else "")
        path = self._folder / escaped(label) / f"{name}.jpg"
        write_image(path, image)
        self._used += path.stat().st_size

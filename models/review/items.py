"""The pictures to review: those of a sorted folder, or a board's visits."""

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags
from PIL import Image as pil

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image, Photo
from foveate.edge.outputs.names import escaped
from foveate.edge.progress import log
from foveate.edge.records import Event
from foveate.edge.runtime.geometry import Box, Geometry, resize, shrunk
from foveate.edge.runtime.recognizer import Recognizer
from foveate.models.sorting import looking, reading
from foveate.models.sorting.change import Shares
from foveate.models.sorting.journal import FILE, IS_NAMED, About, Journal

KEY_LENGTH, MOST_ITEMS, GUESSES = 12, 20_000, 9
CLOSE_UP = Geometry((1, 1), base_side=1.0)
COLOUR_CELLS = 6  # a side, of the features that stand in where there is no model
LEAST_SHOWN = 0.2  # of the frame, around a small subject


class Item(NamedTuple):
    key: str  # from its content, and part of the name that it is saved under
    path: Path
    time: str | None
    burst: int | str
    label: str  # as it was sorted, perhaps `uncertain`
    confidence: float
    guesses: dict[str, float]  # the likeliest first
    features: np.ndarray
    box: Shares | None


def _guesses(labels: Sequence[str], probabilities: np.ndarray) -> dict[str, float]:
    return {labels[n]: float(probabilities[n]) for n in np.argsort(-probabilities)[:GUESSES]}


def _write_photo(path: Path, image: Image, time: str | None) -> Path:
    """With its capture time, by which training keeps a day's pictures together."""
    tags = pil.Exif()
    if time:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time.replace("-", ":")
    path.parent.mkdir(exist_ok=True)
    pil.fromarray(image).save(path, quality=95, exif=tags)
    return path


def _decoded(content: bytes) -> Image:
    return np.asarray(pil.open(io.BytesIO(content)).convert("RGB"))


def of_sorted(folder: Path, scratch: Path) -> tuple[list[Item], About]:
    """A video stands for its best frame, which is saved into `scratch`."""
    if not (folder / FILE).is_file():
        raise FoveateError(f"{folder} was not made by `foveate sort`. Give that command's --out.")
    with closing(Journal(folder)) as journal:
        about, items = journal.about, []
        ready = f"{IS_NAMED} AND burst IS NOT NULL AND read_by = ?"
        if not about or not (numbers := journal.numbers(ready, about.identity, order="confidence")):
            raise FoveateError(f"`sort` has not finished with {folder}. Run it again.")
        if len(numbers) > MOST_ITEMS:
            log.info("Showing the %d least sure of %d files.", MOST_ITEMS, len(numbers))
        for entry in map(journal.entry, sorted(numbers[:MOST_ITEMS])):
            key, path = (entry.checksum or "")[:KEY_LENGTH], entry.source(folder)
            if entry.still:
                path = scratch / key / f"{entry.original.stem}.jpg"
                _write_photo(path, _decoded(entry.still), entry.time)
            if path and entry.label and entry.pooled:
                look = reading.unpacked(entry.pooled)
                items.append(
                    Item(
                        key,
                        path,
                        entry.time,
                        entry.burst or 0,
                        entry.label,
                        entry.confidence or 0,
                        _guesses(about.labels, look.probabilities),
                        look.features.astype(np.float16),
                        entry.shares,
                    )
                )
    if not items:
        raise FoveateError(f"The files of {folder} are gone, and so are their originals.")
    return items, about


def of_visit(
    visit: Event, snapshot: bytes, scratch: Path, geometry: Geometry, model: Recognizer | None
) -> Item:
    """Its picture is the window that a trained model reads, and so shows no other visitor."""
    frame = _decoded(snapshot)
    whole = Box(0, 0, *frame.shape[1::-1])
    box, label = Box(*visit.box or whole), visit.label or ""
    window = (
        box if box == whole else (CLOSE_UP if geometry.isolates else geometry).window(frame, box)
    )
    time = datetime.fromtimestamp(visit.start or visit.time).isoformat(" ", "seconds")
    key = hashlib.sha256(snapshot + os.fsencode(f"{box}")).hexdigest()[:KEY_LENGTH]
    name = escaped(f"{time.replace(':', '').replace(' ', '_')}-{visit.camera}")
    path = _write_photo(scratch / key / f"{name}.jpg", picture := window.window(frame), time)
    guesses = {} if visit.class_index is None else {label: visit.confidence or 0}
    if model:
        look = looking.at_object(model, frame, box)
        features, guesses = look.features, _guesses(model.labels, look.probabilities)
    else:
        features = resize(box.window(frame), COLOUR_CELLS, COLOUR_CELLS).ravel() / 255
    shares = box.shifted(-window.x0, -window.y0).fractions(picture)
    return Item(key, path, time, key, label, visit.confidence or 0, guesses, features, shares)


def tile(item: Item, side: int, is_close: bool) -> Image:
    photo = Photo(item.path)
    if not (is_close and item.box):
        return shrunk(photo.decode(photo.shrink_to(side * 3 / 4)), side)
    x0, y0, x1, y1 = item.box
    frame = photo.decode(photo.shrink_to(side / max(x1 - x0, y1 - y0, LEAST_SHOWN)))
    box, room = looking.in_pixels(item.box, frame), round(LEAST_SHOWN * min(frame.shape[:2]) / 4)
    wider = Box(box.x0 - room, box.y0 - room, box.x1 + room, box.y1 + room)
    return shrunk(CLOSE_UP.window(frame, wider).window(frame), side)

"""Pictures of where a recognizer looked."""

import itertools
from collections.abc import Iterable

import cv2
import numpy as np

from foveate.edge.images import Image, encode_image
from foveate.edge.lazy_images import WHOLE, AnyImage, lazy
from foveate.edge.records import NONE, Event, FrameResult, Result, SeenObject
from foveate.edge.runtime.geometry import Box, resize, shrunk
from foveate.edge.runtime.recognizer import Recognizer

COLOURS = ((255, 196, 0), (0, 220, 255), (255, 110, 200), (120, 255, 120))
WHITE, DARK = (255, 255, 255), (24, 24, 24)
LINE = 20  # pixels for each line of text
NOTES = 4
TILE = (400, 300)
PORTRAIT_SIDE = 1280
SHEET_COLUMNS, SHEET_TILES = 3, 9


def _text(canvas: Image, text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    (width, _), _ = cv2.getTextSize(text, font, 0.5, 1)
    x = max(min(x, canvas.shape[1] - width - 8), 0)
    cv2.rectangle(canvas, (x, y), (x + width + 8, y + LINE - 1), DARK, cv2.FILLED)
    cv2.putText(canvas, text, (x + 4, y + LINE - 5), font, 0.5, colour, 1, cv2.LINE_AA)


def _outline(canvas: Image, box: Box) -> None:
    for colour, thickness in ((DARK, 4), (WHITE, 2)):
        cv2.rectangle(canvas, box[:2], (box.x1 - 1, box.y1 - 1), colour, thickness)


def portrait(event: Event) -> bytes:
    """A JPEG of its frame with the visitor outlined, small enough for a phone."""
    assert event.box is not None
    picture = shrunk(event.picture, PORTRAIT_SIDE)
    zoom = len(picture) / len(event.picture)
    _outline(picture, Box(*(round(edge * zoom) for edge in event.box)))
    return encode_image(picture, ".jpg", quality=85)


def _is_current(fixation: tuple[int, int, int, int], state: str, objects: list[SeenObject]) -> bool:
    """One that its object has moved on from is not drawn, nor one of an empty scene."""
    x0, y0, x1, y1 = fixation
    centres = (((o.box[0] + o.box[2]) / 2, (o.box[1] + o.box[3]) / 2) for o in objects)
    return any(x0 <= x <= x1 and y0 <= y <= y1 for x, y in centres) or not (
        objects or state == NONE
    )


def _for_the_eye(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    """One bilinear step will do for a picture that shrinks by less than half."""
    is_near = 2 * width > plane.shape[1]
    return cv2.resize(plane, (width, height)) if is_near else resize(plane, width, height)


def annotate(
    frame: AnyImage,
    result: Result,
    detail_ratio: float | None,
    size: tuple[int, int] | None = None,
    origin: tuple[int, int] = (0, 0),
) -> Image:
    """The frame fitted into `size`, with numbered fixations above lines that describe them."""
    rows, columns = frame.shape[:2]
    longest = min(max(rows, columns, 480), 1600)
    zoom = min(size[0] / columns, size[1] / rows) if size else longest / max(rows, columns)
    fitted = max(1, round(columns * zoom)), max(1, round(rows * zoom))
    picture = lazy(frame).read(WHOLE, fitted, _for_the_eye)
    width, height = size or (max(picture.shape[1], TILE[0]), picture.shape[0])
    # A fixed size has room for notes on the last few fixations.
    first_noted = max(len(result.fixations) - NOTES, 0) if size else 0
    lines = 2 + (NOTES if size else len(result.fixations) + 1) // 2
    canvas = np.full((height + lines * LINE, width, 3), DARK[0], np.uint8)  # a tuple is slow
    canvas[height - len(picture) : height, : picture.shape[1]] = picture
    state, objects = result.label, []
    if isinstance(result, FrameResult):
        state, objects = result.state, result.objects
    said = NONE if state == NONE else f"{result.label}  {result.confidence:.0%}"
    _text(canvas, said, 0, height, WHITE)
    _text(
        canvas,
        f"glance: stop {result.stop_scores[0]:.2f}, tau {result.tau:.2f}",
        0,
        height + LINE,
        WHITE,
    )

    def placed(corners: tuple[int, int, int, int]) -> Box:
        own = Box(*corners).shifted(-origin[0], -origin[1])
        return Box(*(round(edge * zoom) for edge in own)).shifted(0, height - len(picture))

    boxes = list(map(placed, result.fixations))
    shown = [_is_current(box, state, objects) for box in result.fixations]
    for box, colour in itertools.compress(zip(boxes, itertools.cycle(COLOURS)), shown):
        cv2.rectangle(canvas, box[:2], (box.x1 - 1, box.y1 - 1), colour, 2)
        if detail_ratio:
            inner = box.inner(detail_ratio)
            cv2.rectangle(canvas, inner[:2], inner[2:], colour, 1)
    for index, (box, colour) in enumerate(zip(boxes, itertools.cycle(COLOURS))):
        # Each number has its own corner, because fixations often share an edge.
        inset = LINE if box.side >= 3 * LINE else 0  # in a small box it would hide the subject
        x = (box.x0 + inset - LINE, box.x1 - inset)[index % 2]
        y = (box.y0 + inset - LINE, box.y1 - inset)[index // 2 % 2]
        if shown[index]:
            _text(canvas, str(index + 1), x, y, colour)
        score = result.stop_scores[index + 1]
        is_last = result.stop_reason == "last_step" and index + 1 == len(result.fixations)
        note = f"{index + 1}: s {result.scales[index]:.2f}" + (
            "" if is_last else f", stop {score:.2f}"
        )
        if (slot := index - first_noted) >= 0:
            _text(canvas, note, slot % 2 * TILE[0] // 2, height + (2 + slot // 2) * LINE, colour)
    for seen in objects:
        _outline(canvas, placed(seen.box))
    for seen in objects:
        box = placed(seen.box)
        _text(canvas, f"{seen.label} {seen.confidence:.0%}", box.x0, max(box.y0 - LINE, 0), WHITE)
    return canvas


def captioned(picture: Image, caption: str) -> Image:
    canvas = cv2.copyMakeBorder(picture, 0, LINE, 0, 0, cv2.BORDER_CONSTANT, value=DARK)
    _text(canvas, caption, 0, len(picture), WHITE)
    return canvas


def grid(tiles: list[Image], columns: int) -> Image:
    padded = [cv2.copyMakeBorder(t, 4, 4, 4, 4, cv2.BORDER_CONSTANT, value=DARK) for t in tiles]
    columns = min(columns, len(padded))
    padded += [np.full_like(padded[0], DARK)] * (-len(padded) % columns)
    return np.vstack([np.hstack(padded[i : i + columns]) for i in range(0, len(padded), columns)])


def contact_sheet(recognizer: Recognizer, photos: Iterable[Image], tau: float) -> Image:
    ratio = recognizer.steps.geometry.detail_ratio
    chosen = itertools.islice(photos, SHEET_TILES)
    return grid(
        [annotate(p, recognizer.classify(p, tau), ratio, TILE) for p in chosen], SHEET_COLUMNS
    )

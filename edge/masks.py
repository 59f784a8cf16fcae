"""The areas to ignore that a user has drawn in the live view, and the file that keeps them."""

import math
from pathlib import Path

import msgspec

from foveate.edge.documents import read_document, write_document
from foveate.edge.errors import FoveateError
from foveate.edge.runtime.geometry import Box
from foveate.edge.sources.frames import MAX_MASKS, Frame

FORMAT = 1
Mask = tuple[float, float, float, float]  # x0, y0, x1, y1, as shares of the picture


class _Saved(msgspec.Struct):
    foveate_format: int
    masks: dict[str, list[Mask]]  # by each camera's identity


def read_masks(path: Path | None) -> dict[str, list[Mask]]:
    return read_document(path, _Saved, FORMAT).masks if path and path.exists() else {}


def save_masks(path: Path | None, identity: str, masks: list[Mask]) -> None:
    if len(masks) > MAX_MASKS:
        raise FoveateError(f"The limit is {MAX_MASKS} masks.")
    if not all(0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1 for x0, y0, x1, y1 in masks):
        raise FoveateError("A mask must lie within the picture.")
    if path:
        write_document(path, _Saved(FORMAT, read_masks(path) | {identity: masks}))


def with_masks(frame: Frame, masks: list[Mask]) -> Frame:
    height, width = frame.image.shape[:2]
    drawn = (
        Box(int(x0 * width), int(y0 * height), math.ceil(x1 * width), math.ceil(y1 * height))
        for x0, y0, x1, y1 in masks
    )
    return frame._replace(masks=(*frame.masks, *drawn)) if masks else frame

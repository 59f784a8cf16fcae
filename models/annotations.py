"""Boxes in YOLO, COCO and CSV files, as labelling tools export them."""

import csv
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.images import find_files

MAX_FILE_BYTES = 2**30
YOLO_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
ROBOFLOW_CSV = "_annotations.csv"  # lists no picture that is empty
PATH_COLUMNS = ("path", "filename", "file", "image")
CLASS_COLUMNS = ("class", "label")
CORNER_COLUMNS = (("x0", "y0", "x1", "y1"), ("xmin", "ymin", "xmax", "ymax"))
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # that Label Studio gives a file's name
UNIT = (1, 1)


class Annotation(NamedTuple):
    corners: tuple[float, ...]  # x0, y0, x1, y1
    name: str | None  # of its class
    size: tuple[float, float] | None  # of the picture, in the corners' units; None for its pixels


Annotations = dict[Path, list[Annotation]]  # a picture with an empty list shows nothing
Listed = Iterator[tuple[str, Annotation | None]]  # with each picture's name, as the file has it


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float = 0
    height: float = 0


class _CocoBox(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] = []


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoBox]
    categories: list[_CocoCategory]


class _Rectangle(msgspec.Struct):
    """Label Studio's, in percent of the picture."""

    x: float
    y: float
    width: float
    height: float
    rectanglelabels: tuple[str | None, ...] = (None,)


class _YoloNames(msgspec.Struct):
    names: list[str | int] | dict[int, str | int]


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FoveateError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return path.read_text("utf-8-sig")


def _coco(path: Path) -> Listed:
    document = msgspec.json.decode(_text(path), type=_Coco)
    names = {category.id: category.name for category in document.categories}
    images = {image.id: image for image in document.images}
    yield from ((image.file_name, None) for image in document.images)
    for box in document.annotations:
        image, (x, y, width, height) = images[box.image_id], box.bbox
        size = (image.width, image.height) if image.width and image.height else None
        corners = x, y, x + width, y + height
        yield image.file_name, Annotation(corners, names[box.category_id], size)


def _csv(path: Path) -> Listed:
    lines = _text(path).strip().splitlines(keepends=True)
    cells = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    rows = [[cell.strip() for cell in row] for row in cells if "".join(row).strip()]
    header = [re.sub("[ _]", "", cell.casefold()) for cell in rows[0]]
    if not (picture := next((name for name in PATH_COLUMNS if name in header), None)):
        picture, header = "path", ["path", *CORNER_COLUMNS[0], "class"]  # RetinaNet's, unheaded
        rows.insert(0, header)
    columns = next((names for names in CORNER_COLUMNS if set(names) <= set(header)), None)
    if not columns and "annotationid" not in header:
        raise ValueError(f"it needs the columns {', '.join(CORNER_COLUMNS[0])}")
    for row in (dict(zip(header, cells, strict=False)) for cells in rows[1:]):
        yield row[picture], None
        if not columns:
            for drawn in (cell for cell in row.values() if '"rectanglelabels"' in cell):
                for box in msgspec.json.decode(drawn, type=list[_Rectangle]):
                    corners = box.x, box.y, box.x + box.width, box.y + box.height
                    shares = tuple(percent / 100 for percent in corners)
                    yield row[picture], Annotation(shares, box.rectanglelabels[0], UNIT)
        elif any(row.get(column) for column in columns):
            name = next(filter(None, map(row.get, CLASS_COLUMNS)), None)
            yield row[picture], Annotation(tuple(float(row[c]) for c in columns), name, None)


def _yolo_box(line: str, names: dict[int, str]) -> Annotation:
    number, *values = map(float, line.split())
    if len(values) in (4, 5):  # a fifth is a detector's confidence
        x, y, width, height = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:  # an outline
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    if int(number) not in names:
        raise ValueError(f"there is no class {number:g} among the {len(names)} names")
    return Annotation(corners, names[int(number)], UNIT)


def _yolo(names_file: Path, pictures: list[Path]) -> Annotations:
    if names_file.suffix.lower() in (".yaml", ".yml"):
        listed = msgspec.yaml.decode(_text(names_file), type=_YoloNames).names
    else:
        listed = [line.strip() for line in _text(names_file).strip().splitlines()]
    pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
    names = {number: str(name) for number, name in pairs}
    texts = _Finder(list(find_files(names_file.parent, frozenset({".txt"}))))
    found: Annotations = {}
    for picture in pictures:
        # Pictures that share a name are told apart by their folders, of which these differ.
        text = texts.closest(picture.with_suffix(".txt").parts, ignored=("images", "labels"))
        try:
            lines = _text(text).splitlines() if text else []
            found[picture] = [_yolo_box(line, names) for line in lines if line.strip()]
        except ValueError as error:
            raise FoveateError(f"Cannot read the boxes in {text}: {error}.") from None
    return found


class _Finder:
    """Label files name pictures by the paths of other machines, or by their names alone."""

    def __init__(self, paths: list[Path]) -> None:
        self._named = defaultdict(list)
        for path in paths:
            self._named[UPLOAD_PREFIX.sub("", path.name.casefold())].append(path)

    def closest(self, parts: tuple[str, ...], ignored: tuple[str, ...] = ()) -> Path | None:
        """The file whose path ends most like `parts`."""

        def backwards(names: tuple[str, ...]) -> list[str]:
            return [name for name in map(str.casefold, names[::-1]) if name not in ignored]

        def shared(path: Path) -> int:
            pairs = zip(backwards(path.parts), backwards(parts), strict=False)
            return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

        named = self._named.get(UPLOAD_PREFIX.sub("", parts[-1].casefold()), [])
        if not named:
            return None
        best, *others = sorted(named, key=shared, reverse=True)
        if others and shared(best) == shared(others[0]):
            raise FoveateError(
                f"{'/'.join(parts)} could be {best} or {others[0]}. Give it with its folders."
            )
        return best


def _matched(path: Path, listed: Listed, pictures: list[Path]) -> Annotations:
    # Splits may use the same names, and COCO's file for a split says which in its own name.
    split = re.search(r"(train|val|test)\d*$", path.stem)
    finder, real = _Finder(pictures), {picture.resolve(): picture for picture in pictures}
    known: dict[str, Path | None] = {}
    found: Annotations = {}
    if path.name == ROBOFLOW_CSV:
        found = {real[file]: [] for file in real if file.parent == path.resolve().parent}
    for name, box in listed:
        if name not in known:
            given = path.parent / name.replace("\\", "/")
            parts = tuple(unquote(name).replace("\\", "/").split("/"))
            parts = (split[0], *parts) if split and len(parts) == 1 else parts
            known[name] = real.get(given.resolve()) if given.is_file() else finder.closest(parts)
        if picture := known[name]:
            found.setdefault(picture, []).extend([box] if box else [])
    return found


def read(path: Path, pictures: list[Path]) -> Annotations:
    """What one label file, or a folder with such files, says about those of `pictures` it names."""
    if path.is_dir():
        if not (files := label_files(path)):
            raise FoveateError(
                f"{path} has no COCO or CSV file, nor any of {', '.join(YOLO_NAMES)}."
            )
        return {name: boxes for file in files for name, boxes in read(file, pictures).items()}
    try:
        if reader := {".json": _coco, ".csv": _csv, ".tsv": _csv}.get(path.suffix.lower()):
            found = _matched(path, reader(path), pictures)
        elif path.suffix.lower() in {Path(name).suffix for name in YOLO_NAMES}:
            found = _yolo(path, pictures)
        else:
            raise FoveateError(f"{path} is not a COCO file, a CSV file, or YOLO's list of names.")
    except OSError as error:
        raise FoveateError(f"Cannot read the boxes in {path}: {error.strerror}.") from None
    except (KeyError, IndexError) as error:
        raise FoveateError(f"Cannot read the boxes in {path}: it lacks {error}.") from None
    except (ValueError, csv.Error, msgspec.MsgspecError) as error:
        raise FoveateError(f"Cannot read the boxes in {path}: {error}.") from None
    for picture, boxes in found.items():
        for x0, y0, x1, y1 in (box.corners for box in boxes):
            if not (x0 <= x1 and y0 <= y1 and math.isfinite(x1 - x0 + y1 - y0)):
                raise FoveateError(f"{path} gives {picture} a box that ends before it starts.")
    return found


def _has_boxes(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return path.stat().st_size > MAX_FILE_BYTES or b'"bbox"' in path.read_bytes()
    with path.open("rb") as file:
        header = file.readline(2**16).lower()
    return path.name == ROBOFLOW_CSV or bool(re.search(rb"\b(x_?min|x0|annotation_id)\b", header))


def label_files(folder: Path) -> list[Path]:
    """The files that an export has at its top, or one level down. YOLO's is its list of names."""
    files = [p for pattern in ("*", "*/*") for p in sorted(folder.glob(pattern)) if p.is_file()]
    files = [path for path in files if not path.name.startswith((".", "person_keypoints"))]
    tables = [p for p in files if p.suffix.lower() in (".json", ".csv") and _has_boxes(p)]
    return tables or [path for path in files if path.name.lower() in YOLO_NAMES][:1]

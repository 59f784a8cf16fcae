"""Labelled folders as users bring them. Classes are matched by name, never by position."""

import functools
import hashlib
import re
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import (
    MEDIA_SUFFIXES,
    find_files,
    is_video,
    natural_order,
    visible_entries,
    write_image,
)
from foveate.edge.progress import log
from foveate.edge.records import UNCERTAIN
from foveate.edge.runtime.bundle import REFERENCE
from foveate.edge.sources.video import sample_frames
from foveate.models.spec import DESCRIPTION

SORT_JOURNAL = ".foveate-sort.sqlite"  # marks a folder as sorted by a model

MAX_IMAGES = 2_000_000
VIDEO_FRAMES_PER_S = 2
FRAMES_OF_A_LABELLED_VIDEO = 20  # so that one long video does not outweigh its class
SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
STRUCTURAL = ("images", "labels", "annotations")  # folders of an export, and never classes
Classes = dict[str, list[Path]]


class Sample(NamedTuple):
    path: Path
    label: int | None  # None where a teacher stands in for labels


def class_key(name: str) -> str:
    """Equal for names that differ only in letter case, outer spaces or how accents are stored."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def split_named(name: str) -> str | None:
    """COCO's splits end in their year."""
    return SPLITS.get(re.sub(r"20\d\d$", "", class_key(name)))


def is_structural(name: str) -> bool:
    return class_key(name) in STRUCTURAL or split_named(name) is not None


def check_count(folder: Path, images: int) -> None:
    if images > MAX_IMAGES:
        raise FoveateError(f"{folder} has more than the limit of {MAX_IMAGES:,} images.")


def is_our_output(folder: Path) -> bool:
    """A checkpoint saved among the photos has pictures, but is not a class."""
    return (folder / DESCRIPTION).is_file() or (folder / REFERENCE).is_file()


def subfolders(folder: Path) -> list[Path]:
    return [e for e in visible_entries(folder) if e.is_dir() and not is_our_output(e)]


def _has_images(folder: Path) -> bool:
    return next(find_files(folder, MEDIA_SUFFIXES), None) is not None


def _loose_images(folder: Path) -> list[Path]:
    entries = visible_entries(folder)
    return [path for path in entries if path.suffix.lower() in MEDIA_SUFFIXES and path.is_file()]


def has_class_folders(root: Path) -> bool:
    if not root.is_dir():
        raise FoveateError(f"{root} is not a folder.")
    inner = [found for f in subfolders(root) if split_named(f.name) for found in subfolders(f)]
    return any(not is_structural(f.name) and _has_images(f) for f in (*subfolders(root), *inner))


def find_splits(root: Path) -> dict[str, Path]:
    """The folder of each of `train`, `val` and `test`. A folder with no splits is all `train`."""
    if not root.is_dir():
        raise FoveateError(f"{root} is not a folder.")
    folders = list(filter(_has_images, subfolders(root)))
    named = [folder for folder in folders if split_named(folder.name)]
    # Beside `bus` and `car`, a folder `train` that holds only pictures is a class.
    nested = [f for f in named if any(map(_has_images, subfolders(f)))]
    if not nested and (len(named) < len(folders) or not named):
        return {"train": root}
    if others := [folder.name for folder in folders if folder not in named]:
        raise FoveateError(
            f"{root} holds both the split {nested[0].name!r} and {others[0]!r}, which is not a "
            f"split. Move {others[0]!r} into a split, or give the path of one split."
        )
    splits: dict[str, Path] = {}
    for folder in named:
        if (first := splits.setdefault(str(split_named(folder.name)), folder)) != folder:
            raise FoveateError(f"{first} and {folder} are the same split. Merge them.")
    return splits


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory:
    """Lasts as long as the process."""
    return tempfile.TemporaryDirectory()


def saved_frames(video: Path, scratch: Path | None, most: int) -> list[Path]:
    """Evenly spaced frames, as files in `scratch`."""
    key = repr((str(video.resolve()), video.stat().st_mtime)).encode()
    folder, paths = Path(scratch or _temporary().name, hashlib.sha256(key).hexdigest()[:16]), []
    log.info("Taking frames from %s", video)
    for index, frame in sample_frames(video, VIDEO_FRAMES_PER_S, most):
        paths.append(folder / f"{index}.jpg")
        if not paths[-1].exists():
            write_image(paths[-1], frame)
    return paths


def pictures_in(
    folder: Path, scratch: Path | None = None, most: int = FRAMES_OF_A_LABELLED_VIDEO
) -> list[Path]:
    """Its images, and up to `most` frames of each video."""
    paths = []
    for path in find_files(folder, MEDIA_SUFFIXES):
        try:
            paths += saved_frames(path, scratch, most) if is_video(path) else [path]
        except (ImageError, FileNotFoundError) as error:
            log.warning("Leaving out %s", error)
    return paths


def find_classes(folder: Path, scratch: Path | None = None, nested: bool = False) -> Classes:
    """With `nested`, a folder that has subfolders is no class, and they are."""
    classes: Classes = {}
    seen: dict[str, Path] = {}
    count = 0
    outer = subfolders(folder)
    if (folder / SORT_JOURNAL).exists():
        outer = [entry for entry in outer if entry.name != UNCERTAIN]
    for entry in [e for f in outer for e in (nested and subfolders(f)) or [f]]:
        if any("\ud800" <= c <= "\udfff" for c in entry.name):
            raise FoveateError(f"The name of {str(entry)!a} is not UTF-8. Rename it.")
        if (first := seen.setdefault(class_key(entry.name), entry)) != entry:
            raise FoveateError(f"{first} and {entry} name the same class. Merge or rename them.")
        if paths := pictures_in(entry, scratch):
            classes[unicodedata.normalize("NFC", entry.name)] = paths
        else:
            log.warning("Leaving out the class %s: it has no images.", entry)
        check_count(folder, count := count + len(paths))
    if not classes:
        raise FoveateError(
            f"{folder} has no class folders with images, such as {folder}/cat/1.jpg."
        )
    parents = [folder, *(f for f in outer if nested and subfolders(f))]
    if loose := [path for parent in parents for path in _loose_images(parent)]:
        log.warning("Leaving out %d files that are in no class, such as %s.", len(loose), loose[0])
    return dict(sorted(classes.items(), key=lambda item: natural_order(item[0])))


def match_labels(names: Sequence[str], labels: Sequence[str], ids: Sequence[str] = ()) -> list[int]:
    """The index of each name among `labels`, or among their other names `ids`."""
    indices: dict[str, list[int]] = {}
    for index, label in (*enumerate(labels), *enumerate(ids)):
        indices.setdefault(class_key(label), []).append(index)
    if unknown := [name for name in names if class_key(name) not in indices]:
        raise FoveateError(
            f"The model has no class named {', '.join(map(repr, unknown[:5]))}. "
            f"Its {len(labels)} classes begin {', '.join(map(repr, labels[:5]))}."
        )
    matches = [indices[class_key(name)] for name in names]
    for name, found in zip(names, matches, strict=True):
        if len(set(found)) > 1:
            raise FoveateError(f"The model has several classes named {name!r}. Use their ids.")
    return [found[0] for found in matches]


def label_samples(classes: Classes, labels: Sequence[str], ids: Sequence[str] = ()) -> list[Sample]:
    matched = zip(classes.values(), match_labels(list(classes), labels, ids), strict=True)
    return [Sample(path, label) for paths, label in matched for path in paths]


def no_training_split(root: Path) -> FoveateError:
    return FoveateError(f"{root} has images to test on, but no `train` folder.")


def training_folder(root: Path) -> Path:
    """Where images may be fitted on: never a `test` split."""
    if [class_key(f.name) for f in subfolders(root) if _has_images(f)] == ["images"]:
        root = next(filter(_has_images, subfolders(root)))  # YOLO may keep its splits in there
    splits = find_splits(root)
    if "train" not in splits:
        raise no_training_split(root)
    return splits["train"]

"""Which picture is of which class: by its folder, or by the label files of a detection export."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from foveate.edge.errors import FoveateError
from foveate.edge.images import find_files, natural_order
from foveate.edge.progress import log
from foveate.edge.records import NONE
from foveate.models import annotations, folders
from foveate.models.annotations import Annotation, Annotations
from foveate.models.folders import Classes, Sample, class_key


class Labelling(NamedTuple):
    splits: dict[str, Classes]
    boxes: Annotations
    sites: dict[Path, str]  # a picture's subfolder or video
    test_folder: Path | None = None


def _split_of(picture: Path, root: Path) -> str:
    names = map(folders.split_named, picture.relative_to(root).parts[:-1])
    return next(filter(None, names), "train")


def _area(box: Annotation) -> float:
    x0, y0, x1, y1 = box.corners
    return (x1 - x0) * (y1 - y0)


def _export(root: Path, source: Path) -> Labelling:
    """A picture is of the class of its largest box, and `none` if it has none."""
    pictures = list(find_files(root))
    folders.check_count(root, len(pictures))
    found = _boxes(source, pictures, root)
    if unlisted := [picture for picture in pictures if picture not in found]:
        log.warning(
            "Leaving out %d pictures with no labels, such as %s.", len(unlisted), unlisted[0]
        )
    spellings: dict[str, str] = {}
    splits: dict[str, Classes] = defaultdict(dict)
    for picture in filter(found.__contains__, pictures):
        if (name := max(found[picture], key=_area).name if found[picture] else NONE) is None:
            raise FoveateError(
                f"{source} gives the box in {picture} no class. Add a column `class`, or sort the "
                "pictures into one folder for each class."
            )
        name = spellings.setdefault(class_key(name), name.strip())
        splits[_split_of(picture, root)].setdefault(name, []).append(picture)
    in_order = {
        split: dict(sorted(classes.items(), key=lambda item: natural_order(item[0])))
        for split, classes in splits.items()
    }
    sites = {picture: _site(picture.relative_to(root).parts[:-1]) for picture in found}
    return Labelling(in_order, found, sites)


def _site(names: Sequence[str]) -> str:
    return "/".join(class_key(name) for name in names if not folders.is_structural(name))


def _boxes(source: Path, pictures: list[Path], root: Path) -> Annotations:
    if not any((found := annotations.read(source, pictures)).values()):
        raise FoveateError(f"{source} has no box for any picture in {root}.")
    return found


def _nested_names(classes: Classes, folder: Path) -> dict[str, set[str]]:
    """For each class, its subfolders that read like classes. A site's name recurs or has digits."""
    owners = defaultdict(set)
    for name, paths in classes.items():
        for parts in {
            p.parent.relative_to(folder).parts for p in paths if p.is_relative_to(folder)
        }:
            if len(parts) > 1 and not re.search(r"\d", parts[1]):
                owners[parts[1]].add(name)
    nested = defaultdict(set)
    for inner, (owner, *others) in owners.items():
        if not others:
            nested[owner].add(inner)
    return {name: inner for name, inner in nested.items() if len(inner) > 1}


def _class_folders(
    folder: Path, scratch: Path | None, subfolders: str | None, known: Sequence[str]
) -> tuple[Classes, dict[Path, str]]:
    """`known` are a model's labels, which settle what subfolders are."""
    classes = folders.find_classes(folder, scratch, is_nested := subfolders == "classes")
    keys = set(map(class_key, known))
    if known and not keys.issuperset(map(class_key, classes)):
        inner = {
            class_key(e.name) for f in folders.subfolders(folder) for e in folders.subfolders(f)
        }
        if is_nested := not keys.isdisjoint(inner):
            classes = folders.find_classes(folder, scratch, nested=True)
    elif not (known or subfolders) and (nested := _nested_names(classes, folder)):
        outer, (first, second, *_) = next((name, sorted(inner)) for name, inner in nested.items())
        raise FoveateError(
            f"{folder / outer} holds the folders {first!r} and {second!r}. If those are classes, "
            f"add `--subfolders classes`. If they are places or days at which {outer!r} was seen, "
            "add `--subfolders sites`."
        )

    def site(path: Path) -> str:
        if not path.is_relative_to(folder):  # a video's frame
            return path.parent.name
        return _site(path.relative_to(folder).parts[1 + is_nested : -1])

    return classes, {path: site(path) for paths in classes.values() for path in paths}


def read(
    root: Path,
    wanted: Sequence[str],
    scratch: Path | None = None,
    boxes: Path | None = None,
    subfolders: str | None = None,
    known: Sequence[str] = (),
) -> Labelling:
    """The `wanted` splits. Class folders name the classes wherever there are any."""
    if boxes and not boxes.exists():
        raise FoveateError(f"{boxes} does not exist.")
    if not folders.has_class_folders(root) and (boxes or annotations.label_files(root)):
        return _export(root, boxes or root)
    splits, sites, places = {}, {}, folders.find_splits(root)
    for split, folder in places.items():
        if split in wanted:
            splits[split], found = _class_folders(folder, scratch, subfolders, known)
            sites.update(found)
    if not boxes:
        return Labelling(splits, {}, sites, places.get("test"))
    drawn = _boxes(boxes, list(find_files(root)), root)
    nameless = {path: [box._replace(name=None) for box in found] for path, found in drawn.items()}
    return Labelling(splits, nameless, sites, places.get("test"))


def evaluation_samples(
    root: Path, labels: Sequence[str], ids: Sequence[str]
) -> tuple[list[Sample], dict[str, int]]:
    """From the `test` split, else `val`, else all. Classes that the model lacks are counted."""
    for split in ("test", "val", "train"):
        if classes := read(root, [split], known=[*labels, *ids]).splits.get(split):
            break
    assert classes
    if split != "train":
        log.info("Using the %s split of %s", split, root)
    keys = set(map(class_key, [*labels, *ids]))
    shared = {name: paths for name, paths in classes.items() if class_key(name) in keys}
    unknown = {name: len(paths) for name, paths in classes.items() if name not in shared}
    samples = folders.label_samples(shared or classes, labels, ids)
    if unknown:
        counts = sum(unknown.values()), ", ".join(map(repr, list(unknown)[:5]))
        log.warning("Passing over %d pictures of classes that the model lacks: %s.", *counts)
    return samples, unknown

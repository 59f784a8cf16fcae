"""The images of one training run: checked, measured, shuffled and dealt into folds."""

import hashlib
import random
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import Photo, find_files, read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import log, track
from foveate.edge.runtime.geometry import resize
from foveate.edge.tracking.visits import EMPTY_LABELS
from foveate.models import annotations, folders, grouping, labelling
from foveate.models.annotations import Annotation
from foveate.models.folders import Classes, Sample, class_key
from foveate.models.grouping import FOLDS

MIN_IMAGES = 2 * FOLDS
MAX_FRAMES_PER_VIDEO = 2000
UNLABELLED_STRATUM = 25  # photos in a row, that are dealt among the folds as a class would be
COPY_SIDE, COPY_LEVELS, MOST_COPIES = 128, 10, 500  # a copy differs by so little, at that size
OVERHANG = 0.05  # of the picture, by which a box may leave it


class Facts(NamedTuple):
    width: int
    height: int
    thumbnail: np.ndarray
    time: datetime | None
    checksum: str


class Subject(NamedTuple):
    """A user's box, in shares of its picture."""

    corners: tuple[float, ...]
    label: int | None  # None where it is the picture's


@dataclass(frozen=True)
class Dataset:
    labels: list[str]
    label_ids: list[str]
    samples: list[Sample]
    folds: list[int]  # of each sample
    validation: list[Sample]  # never fitted on
    aspect: float  # the median of width over height
    short_side: int  # the median, in pixels
    groups: dict[Path, int]  # pictures of one burst, day or site
    evidence: list[str]  # by which the groups were found
    unjudged: set[int | None]  # classes that no held-out group can test
    unjudged_by_folds: set[int | None]  # the same, were there no validation split
    changes: dict[Path, np.ndarray]  # where a picture differs from others of its view
    facts: dict[Path, Facts]  # of the test split too
    subjects: dict[Path, list[Subject]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the report

    def fingerprint(self) -> str:
        """Changes when an image, its label, its boxes or its place in the order does."""
        digest = hashlib.sha256(repr((self.labels, self.folds)).encode())
        for path, label in (*self.samples, *self.validation):
            stat, boxes = path.stat(), self.subjects.get(path)
            facts = str(path.resolve()), label, stat.st_size, stat.st_mtime, boxes
            digest.update(repr(facts).encode())
        return digest.hexdigest()

    def with_validation(self) -> "Dataset":
        """Holds one fold out, unless the user brought a validation split."""
        if self.validation:
            return self
        pairs, last = list(zip(self.samples, self.folds, strict=True)), max(self.folds)
        # A class with a single group keeps it for training.
        trained = {sample.label for sample, fold in pairs if fold != last}
        needed = {self.groups[s.path] for s, _ in pairs if s.label not in trained}
        held = {s: None for s, fold in pairs if fold == last and self.groups[s.path] not in needed}
        if not held:
            raise FoveateError("There are too few different images of each class to hold some out.")
        kept = [(sample, fold) for sample, fold in pairs if sample not in held]
        samples, folds = map(list, zip(*kept, strict=True))
        return replace(self, samples=samples, folds=folds, validation=list(held))


def empty_class(labels: Sequence[str]) -> int | None:
    """The class of pictures with nothing in them."""
    return next((n for n, name in enumerate(labels) if class_key(name) in EMPTY_LABELS), None)


def measure(paths: Sequence[Path], recalled: Mapping[str, Facts] = {}) -> dict[Path, Facts]:
    """Of every readable image. The others are named and left out."""

    def facts(path: Path) -> Facts | ImageError:
        try:
            photo = Photo(path)
            if (checksum := hashlib.sha256(photo.content).hexdigest()) in recalled:
                return recalled[checksum]
            image = photo.decode()
        except ImageError as error:
            return error
        height, width, _ = image.shape
        return Facts(
            width, height, grouping.thumbnail(image), grouping.capture_time(path), checksum
        )

    known = {}
    for path, found in zip(
        paths, track(in_parallel(facts, paths), "Checking images", len(paths)), strict=True
    ):
        if isinstance(found, ImageError):
            log.warning("Leaving out %s", found)
        else:
            known[path] = found
    return known


def _readable(found: Classes, known: dict[Path, Facts]) -> Classes:
    classes = {name: [path for path in paths if path in known] for name, paths in found.items()}
    for name in (name for name, paths in classes.items() if not paths):
        log.warning("Leaving out the class %s: none of its images can be read.", name)
    return {name: paths for name, paths in classes.items() if paths}


def _subject(path: Path, box: Annotation, facts: Facts, labels: dict[str, int]) -> Subject:
    size = box.size or (facts.width, facts.height)
    corners = np.divide(box.corners, size * 2)
    is_turned = (size[0] - size[1]) * (facts.width - facts.height) < 0
    if is_turned or np.abs(corners - corners.clip(0, 1)).max() > OVERHANG:
        raise FoveateError(
            f"A box does not fit {path}, which is {facts.width}x{facts.height} px when upright. "
            "Was the picture resized or turned after it was labelled?"
        )
    if not box.size and max(box.corners) <= 1:
        raise FoveateError(f"A box in {path} is under a pixel wide. A CSV's corners are in pixels.")
    return Subject(tuple(corners.clip(0, 1).tolist()), labels.get(class_key(box.name or "")))


def labelled(
    root: Path,
    seed: int,
    labels: Sequence[str] = (),
    label_ids: Sequence[str] = (),
    scratch: Path | None = None,
    boxes: Path | None = None,
    subfolders: str | None = None,
    recalled: Mapping[str, Facts] = {},
) -> Dataset:
    """The classes are the data's own, unless `labels` fixes them. `recalled` is by checksum."""
    found = labelling.read(root, ("train", "val"), scratch, boxes, subfolders)
    if "train" not in found.splits:
        raise folders.no_training_split(root)
    if not found.boxes and (unused := annotations.label_files(root)):
        log.info("%s is not read. To learn from its boxes, give it as --boxes.", unused[0])
    listed = {
        split: [path for paths in found.splits.get(split, {}).values() for path in paths]
        for split in ("train", "val", "test")
    }
    if not listed["test"] and (test := found.test_folder):  # which need not be labelled
        listed["test"] = list(find_files(test))
    known = measure([path for paths in listed.values() for path in paths], recalled)
    classes = _readable(found.splits["train"], known)
    if len(classes) < 2:
        raise FoveateError(f"Training needs two classes or more; {root} has {len(classes)}.")
    labels, ids = list(labels or classes), list(label_ids)
    samples = folders.label_samples(classes, labels, ids)
    validation = folders.label_samples(_readable(found.splits.get("val", {}), known), labels, ids)
    tested = [path for path in listed["test"] if path in known]  # only to find copies among them
    data = _dataset(labels, ids, samples, validation, tested, known, found.sites, seed)
    numbers = {class_key(name): number for number, name in enumerate(labels)}
    for path, label in samples:
        # A box of a class that is never a picture's largest is of no class that is trained.
        drawn = [b for b in found.boxes.get(path, ()) if class_key(b.name or labels[0]) in numbers]
        if drawn and label != empty_class(labels):
            data.subjects[path] = [_subject(path, box, known[path], numbers) for box in drawn]
    if mixed := sum(len({box.name for box in drawn}) > 1 for drawn in found.boxes.values()):
        data.notes.append(f"{mixed} pictures show several classes, and count as their largest box.")
    names = {box.name for drawn in found.boxes.values() for box in drawn if box.name}
    if lost := sorted(name for name in names if class_key(name) not in numbers):
        data.notes.append(
            f"Not trained, since never a training picture's largest box: {first_few(lost)}."
        )
    for note in data.notes:
        log.warning("%s", note)
    return data


def unlabelled_paths(source: Path, scratch: Path) -> list[Path]:
    """The images under `source`, and frames of its videos, which are saved into `scratch`."""
    if not source.exists():
        raise FoveateError(f"{source} does not exist.")
    if not source.is_dir():
        return folders.saved_frames(source, scratch, MAX_FRAMES_PER_VIDEO)
    found = folders.pictures_in(folders.training_folder(source), scratch, MAX_FRAMES_PER_VIDEO)
    paths = [path for path in found if not folders.is_our_output(path.parent)]
    folders.check_count(source, len(paths))
    return paths


def unlabelled(
    source: Path, scratch: Path, seed: int, labels: list[str], label_ids: list[str]
) -> Dataset:
    known = measure(unlabelled_paths(source, scratch))
    samples, videos = [Sample(path, None) for path in known], scratch.resolve()
    sites = {path: path.parent.name for path in known if path.resolve().is_relative_to(videos)}
    return _dataset(labels, label_ids, samples, [], [], known, sites, seed)


def first_few(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _copies_note(pairs: list[tuple[Path, Path]], across: str) -> list[str]:
    def is_copy(pair: tuple[Path, Path]) -> bool:
        one, other = (resize(read_image(path), COPY_SIDE, COPY_SIDE) for path in pair)
        return bool(np.abs(one.astype(int) - other).max() <= COPY_LEVELS)

    named = [f"{one} = {other}" for one, other in filter(is_copy, pairs[:MOST_COPIES])]
    return [f"The same picture is in two {across}: {first_few(named)}."] if named else []


def _dataset(
    labels: list[str],
    label_ids: list[str],
    samples: list[Sample],
    validation: list[Sample],
    tested: list[Path],
    known: dict[Path, Facts],
    sites: dict[Path, str],
    seed: int,
) -> Dataset:
    if (count := len(samples)) < MIN_IMAGES:
        raise FoveateError(f"Training needs {MIN_IMAGES} images or more; found {count}.")
    samples.sort(key=lambda sample: known[sample.path].time or datetime.max)
    both, empty = [*samples, *validation], empty_class(labels)
    named = [None if label == empty else label for _, label in both]
    pictures = [
        grouping.Picture(known[path].thumbnail, known[path].time, sites.get(path, ""), label)
        for (path, _), label in zip(both, named, strict=True)
    ]
    found = grouping.find_groups(pictures, count)
    groups = dict(zip((sample.path for sample in both), found.groups.tolist(), strict=True))
    own, truth = found.groups[:count].tolist(), [sample.label for sample in samples]

    paths = [*groups, *tested]
    copies = grouping.copies([known[path].thumbnail for path in paths])
    splits = [0] * count + [1] * len(validation) + [2] * len(tested)
    mixed = [(a, b) for a, b in copies if b < count and truth[a] != truth[b]]
    notes = _copies_note([(paths[a], paths[b]) for a, b in mixed], "classes")
    notes += _copies_note(
        [(paths[a], paths[b]) for a, b in copies if splits[a] != splits[b]], "splits"
    )

    trained_groups = set(own)
    apart = [sample for sample in validation if groups[sample.path] not in trained_groups]
    if related := len(validation) - len(apart):
        notes.append(
            f"{related} of the {len(validation)} validation pictures share a burst, day or site "
            "with training pictures, and are not scored."
        )
        apart = apart if 2 * len(apart) >= len(validation) else []
    sizes = Counter(truth)
    testable = grouping.spread_classes(own, truth) - found.confounded
    unjudged = {n for n in sizes if sizes[n] < FOLDS or n not in testable}
    strata = named[:count]
    if set(truth) == {None}:  # photos are often sorted by class, and no fold may take a whole one
        strata = [
            None if s.path in sites else n // UNLABELLED_STRATUM for n, s in enumerate(samples)
        ]
    folds = grouping.deal(own, strata)
    if len(set(folds)) < 3:  # the heads still need held-out answers, though these flatter
        folds, unjudged = grouping.deal(range(count), truth), set(sizes)
    pairs = list(zip(samples, folds, strict=True))
    random.Random(seed).shuffle(pairs)
    random.Random(seed).shuffle(apart)
    shapes = [known[sample.path] for sample in samples]
    return Dataset(
        labels,
        label_ids,
        [sample for sample, _ in pairs],
        [fold for _, fold in pairs],
        apart,
        statistics.median(facts.width / facts.height for facts in shapes),
        statistics.median_low(min(facts.width, facts.height) for facts in shapes),
        groups,
        found.evidence,
        set() if apart else unjudged,
        unjudged,
        {paths[index]: change for index, change in found.changes.items() if index < count},
        known,
        notes=notes,
    )

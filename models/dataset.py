"""The images of one training run: checked, measured, shuffled and dealt into folds."""

import hashlib
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import log, track
from foveate.models import folders
from foveate.models.folders import Classes, Sample

FOLDS = 5
MIN_IMAGES = 2 * FOLDS
MAX_FRAMES_PER_VIDEO = 2000
Sizes = dict[Path, tuple[int, int]]


@dataclass(frozen=True)
class Dataset:
    labels: list[str]
    label_ids: list[str]
    samples: list[Sample]
    folds: list[int]  # of each sample
    validation: list[Sample]  # the user's own; never fitted on
    aspect: float  # the median of width over height
    short_side: int  # the median, in pixels

    def fingerprint(self) -> str:
        """Changes when an image, its label or its place in the order does."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for path, label in (*self.samples, *self.validation):
            stat = path.stat()
            digest.update(repr((str(path.resolve()), label, stat.st_size, stat.st_mtime)).encode())
        return digest.hexdigest()

    def with_validation(self) -> "Dataset":
        """Holds one fold out, unless the user brought a validation split."""
        if self.validation:
            return self
        pairs = list(zip(self.samples, self.folds, strict=True))
        # A class with a single image keeps it for training.
        trained = {sample.label for sample, fold in pairs if fold != FOLDS - 1}
        held = {s: None for s, fold in pairs if fold == FOLDS - 1 and s.label in trained}
        if not held:
            raise FoveateError("There are too few images of each class to hold some out.")
        kept = [(sample, fold) for sample, fold in pairs if sample not in held]
        samples, folds = map(list, zip(*kept, strict=True))
        return replace(self, samples=samples, folds=folds, validation=list(held))


def measure(paths: Sequence[Path]) -> Sizes:
    """The width and height of every readable image. The others are named and left out."""

    def size(path: Path) -> tuple[int, int] | ImageError:
        try:
            height, width, _ = read_image(path).shape
        except ImageError as error:
            return error
        return width, height

    sizes = {}
    for path, found in zip(
        paths, track(in_parallel(size, paths), "Checking images", len(paths)), strict=True
    ):
        if isinstance(found, ImageError):
            log.warning("Leaving out %s", found)
        else:
            sizes[path] = found
    return sizes


def _readable_classes(folder: Path, sizes: Sizes, scratch: Path | None) -> Classes:
    found = folders.find_classes(folder, scratch)
    sizes.update(measure([path for paths in found.values() for path in paths]))
    classes = {name: [path for path in paths if path in sizes] for name, paths in found.items()}
    for name in (name for name, paths in classes.items() if not paths):
        log.warning("Leaving out the class %s: none of its images can be read.", folder / name)
    return {name: paths for name, paths in classes.items() if paths}


def labelled(
    root: Path,
    seed: int,
    labels: Sequence[str] = (),
    label_ids: Sequence[str] = (),
    scratch: Path | None = None,
) -> Dataset:
    """The classes are the folders' names, unless `labels` fixes them."""
    sizes: Sizes = {}
    classes = _readable_classes(folders.training_folder(root), sizes, scratch)
    if len(classes) < 2:
        raise FoveateError(f"Training needs two classes or more; {root} has {len(classes)}.")
    labels = list(labels or classes)
    held_out = folders.find_splits(root).get("val")
    validation = _readable_classes(held_out, sizes, scratch) if held_out else {}
    return _dataset(
        labels,
        list(label_ids),
        folders.label_samples(classes, labels, label_ids),
        folders.label_samples(validation, labels, label_ids),
        sizes,
        seed,
    )


def unlabelled_paths(source: Path, scratch: Path) -> list[Path]:
    """The images under `source`, and frames of its videos, which are saved into `scratch`."""
    if not source.exists():
        raise FoveateError(f"{source} does not exist.")
    if not source.is_dir():
        return folders.saved_frames(source, scratch, MAX_FRAMES_PER_VIDEO)
    found = folders.pictures_in(folders.training_folder(source), scratch, MAX_FRAMES_PER_VIDEO)
    paths = [path for path in found if not folders.is_our_output(path.parent)]
    if len(paths) > folders.MAX_IMAGES:
        raise FoveateError(f"{source} has more than the limit of {folders.MAX_IMAGES:,} images.")
    return paths


def unlabelled(
    source: Path, scratch: Path, seed: int, labels: list[str], label_ids: list[str]
) -> Dataset:
    sizes = measure(unlabelled_paths(source, scratch))
    return _dataset(labels, label_ids, [Sample(path, None) for path in sizes], [], sizes, seed)


def _dataset(
    labels: list[str],
    label_ids: list[str],
    samples: list[Sample],
    validation: list[Sample],
    sizes: Sizes,
    seed: int,
) -> Dataset:
    if len(samples) < MIN_IMAGES:
        raise FoveateError(f"Training needs {MIN_IMAGES} images or more; found {len(samples)}.")
    pairs = _deal(samples)
    random.Random(seed).shuffle(pairs)
    random.Random(seed).shuffle(validation)
    return Dataset(
        labels,
        label_ids,
        [sample for sample, _ in pairs],
        [fold for _, fold in pairs],
        validation,
        statistics.median(width / height for width, height in sizes.values()),
        statistics.median_low(map(min, sizes.values())),
    )


def _deal(samples: list[Sample]) -> list[tuple[Sample, int]]:
    """Stratified folds. Neighbours by name stay together: bursts and video frames are alike."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.path.parent if sample.label is None else sample.label].append(sample)
    return [
        (sample, (turn + rank * FOLDS // len(group)) % FOLDS)
        for turn, group in enumerate(groups.values())
        for rank, sample in enumerate(group)
    ]

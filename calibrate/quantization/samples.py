"""The images of one quantization: some to calibrate on, and others to be judged by."""

import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.calibrate.photos import sample_crops
from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import VIDEO_SUFFIXES, find_files, read_image, write_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import log, track
from foveate.edge.runtime.geometry import resize
from foveate.models import dataset, folders, footage, labelling
from foveate.models.annotations import label_files
from foveate.models.folders import Sample
from foveate.models.spec import Spec, WordsShape

FEWEST_IMAGES = 32
MOST_CALIBRATION, MOST_GATE = 128, 1000
MOST_WINDOWS, WINDOW_SIDE = 500, 512
STAND_INS_EACH = 48  # crops of each sample photograph
THUMBNAIL = 24
BLANK_LEVELS, SAME_LEVELS = 8, 3  # of 255, in a thumbnail


class Samples(NamedTuple):
    calibration: list[Sample]
    gate: list[Sample]

    @property
    def labelled(self) -> bool:
        return self.gate[0].label is not None


def _object_windows(videos: list[Path], spec: Spec, scratch: Path) -> list[Path]:
    """What the camera loop reads of a fixed camera, which is seldom its whole frame."""
    seen = footage.sightings_in(videos, spec.geometry)
    paths = []
    for number, sighting in enumerate(footage.sample(seen, MOST_WINDOWS, WINDOW_SIDE, 0)):
        paths.append(scratch / "windows" / f"{number}.png")
        write_image(paths[-1], sighting.picture)
    return paths


def _listed(data: Path, spec: Spec, scratch: Path) -> tuple[list[Sample], list[Sample]]:
    """All that may be calibrated on, and the user's validation split."""
    paths = dataset.unlabelled_paths(data, scratch)
    videos = (
        list(find_files(folders.training_folder(data), VIDEO_SUFFIXES)) if data.is_dir() else [data]
    )
    paths += _object_windows(videos, spec, scratch)
    unlabelled = [Sample(path, None) for path in paths], list[Sample]()
    if not data.is_dir() or not paths:
        return unlabelled
    top = folders.training_folder(data)
    if videos or (any(path.parent == top for path in paths) and not label_files(data)):
        return unlabelled
    try:
        names = spec.labels, spec.label_ids
        splits = labelling.read(
            data, ("train", "val"), known=[*spec.labels, *spec.label_ids]
        ).splits
        train, validation = (
            folders.label_samples(splits.get(s, {}), *names) for s in ("train", "val")
        )
        return train, validation
    except FoveateError as error:
        log.warning("Taking the images as unlabelled. %s", error)
        return unlabelled


def _thumbnail(sample: Sample) -> np.ndarray | None:
    try:
        return resize(read_image(sample.path), THUMBNAIL, THUMBNAIL).astype(np.int16)
    except ImageError as error:
        log.warning("Leaving out %s", error)
        return None


def _useful(samples: list[Sample], data: Path, fewest: int) -> list[Sample]:
    """A random choice, without what is unreadable, blank, or a copy of another."""
    tried = random.Random(0).sample(samples, min(len(samples), MOST_CALIBRATION + MOST_GATE))
    seen, kept = np.empty((len(tried), THUMBNAIL, THUMBNAIL, 3), np.int16), list[Sample]()
    faults = dict.fromkeys(("unreadable", "black or blank", "the same as another"), 0)
    thumbnails = track(in_parallel(_thumbnail, tried), "Checking images", len(tried))
    for sample, thumbnail in zip(tried, thumbnails, strict=True):
        if thumbnail is None:
            faults["unreadable"] += 1
        elif np.ptp(thumbnail, (0, 1)).max() < BLANK_LEVELS:
            faults["black or blank"] += 1
        elif (np.abs(seen[: len(kept)] - thumbnail).max((1, 2, 3)) <= SAME_LEVELS).any():
            faults["the same as another"] += 1
        else:
            seen[len(kept)] = thumbnail
            kept.append(sample)
    if len(kept) < fewest:
        causes = "".join(f", {count} {fault}" for fault, count in faults.items() if count)
        raise FoveateError(
            f"Calibration needs {fewest} different images or more, and a few hundred are better. "
            f"{data} has {len(kept)} usable{causes}. A video gives two images a second, "
            "and some of each object in it."
        )
    return kept


def _stand_ins(folder: Path) -> Path:
    for number, crop in enumerate(sample_crops(STAND_INS_EACH)):
        write_image(folder / f"{number}.png", crop)
    return folder


def choose(data: Path | None, spec: Spec, scratch: Path) -> Samples:
    """A model in words needs no `data`: it was made for any picture, so any will do."""
    if data is None and not isinstance(spec.shape, WordsShape):
        raise FoveateError("Give --data: images or video like the camera's, to calibrate on.")
    data = data or _stand_ins(scratch / "crops")
    train, validation = _listed(data, spec, scratch)
    kept = _useful(train, data, FEWEST_IMAGES)
    if len(held_out := _useful(validation, data, 0)) >= FEWEST_IMAGES:
        return Samples(kept[:MOST_CALIBRATION], held_out[:MOST_GATE])
    count = min(MOST_CALIBRATION, len(kept) // 3)
    return Samples(kept[:count], kept[count:][:MOST_GATE])

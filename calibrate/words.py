"""A checkpoint from the names of its classes, and its report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from rich.console import Console

from foveate.calibrate.photos import sample_crops
from foveate.calibrate.report import LABELLED, OUTDATED, TEXT
from foveate.calibrate.tables import table
from foveate.edge.documents import atomic_folder
from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import VIDEO_SUFFIXES, find_files, read_image, write_image
from foveate.edge.outputs.drawing import captioned, grid
from foveate.edge.progress import log, track
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.geometry import Geometry, resize, squared
from foveate.models import checkpoint, curves, footage
from foveate.models.footage import Sighting
from foveate.models.spec import DESCRIPTION
from foveate.models.training import step_costs
from foveate.models.words import site
from foveate.models.words.building import from_words
from foveate.models.words.model import WordsModel

DEFAULT_TAU = 0.75
MOST_SIGHTINGS = 768
SHEET_COLUMNS, SHEET_TILES, TILE = 8, 64, 144


def _files(source: Path) -> tuple[list[Path], list[Path]]:
    """Its videos, and its pictures."""
    if not source.is_dir():
        return [source], []
    videos, pictures = list(find_files(source, VIDEO_SUFFIXES)), list(find_files(source))
    if not videos and not pictures:
        raise FoveateError(f"{source} has no videos or images.")
    return videos, pictures


def _sightings(videos: list[Path], pictures: list[Path], geometry: Geometry) -> Iterator[Sighting]:
    yield from footage.sightings_in(videos, geometry)
    for path in track(pictures, "Reading images", len(pictures)):
        try:
            yield Sighting(squared(read_image(path)), str(path))
        except ImageError as error:
            log.warning("Leaving out %s", error)


def _site_report(model: WordsModel, lessons: site.Lessons, trace: curves.Trace) -> str:
    stops, taught = trace.exits(DEFAULT_TAU) == 0, lessons.probabilities.argmax(1).numpy()
    agreed = site.agrees(model, torch.from_numpy(trace.predictions[:, 0]), lessons).numpy()

    def row(index: int) -> tuple[object, ...]:
        ours, subjects = taught == index, lessons.subjects.numpy()
        agreement = f"{agreed[ours & stops].mean():.0%}" if (ours & stops).any() else None
        counts = len(set(subjects[ours])), int(ours.sum())
        return model.spec.labels[index], *counts, f"{stops[ours].mean():.0%}", agreement

    console = Console(width=100, markup=False)
    with console.capture() as text:
        headers = ["label", "objects", "pictures", "settled by the glance", "of those, agreeing"]
        console.print(table("What the glance was taught", headers, map(row, np.unique(taught))))
    return (
        f"The labels below are model-labelled: nobody has checked them. {LABELLED} shows some.\n"
        "Each object was left out of what its own glance knew. Agreement is with the image-text "
        f"model, so it is not accuracy.\n\n{text.get()}"
        "Whatever is unlike these pictures still gets a fixation."
    )


def _sheet(model: WordsModel, lessons: site.Lessons) -> np.ndarray:
    confidences, answers = (part.tolist() for part in lessons.probabilities.max(1))
    order = np.argsort(answers, kind="stable")
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), SHEET_TILES)).astype(int)]
    captions = (f"{model.spec.labels[answers[n]]} {confidences[n]:.0%}" for n in chosen)
    return grid(
        list(map(captioned, (resize(lessons.pictures[n], TILE, TILE) for n in chosen), captions)),
        SHEET_COLUMNS,
    )


def write_checkpoint(
    classes: Sequence[str], source: Path | None, out: Path, seed: int = 0, heads_only: bool = False
) -> str:
    """Returns the report. With a `source` of footage, the glance is taught that site."""
    files = _files(source) if source else None
    log.info("Reading the names of the classes")
    model = from_words(classes)
    spec, geometry = model.spec, model.spec.geometry
    stock = (Sighting(crop, str(number)) for number, crop in enumerate(sample_crops()))
    seen = _sightings(*files, geometry) if files else stock
    sightings = footage.sample(seen, MOST_SIGHTINGS, 2 * geometry.crop_size, seed)
    if not sightings:
        raise FoveateError(f"Nothing in {source} can be read.")
    lessons = site.read(model, sightings)
    if source:
        site.teach(model, lessons, DEFAULT_TAU)
    trace = site.trace(model, lessons)
    origin = "the footage" if source else "sample photographs"
    measured_on = f"{len(sightings)} model-labelled crops of {origin}"
    tau_table = TauTable(DEFAULT_TAU, curves.tau_rows(trace, step_costs(model)[0]), measured_on)
    lines = [f"Classes: {', '.join(spec.labels)}."]
    for name, members in spec.groups.items():
        lines.append(f"Doubt among {', '.join(spec.labels[n] for n in members)} is `{name}`.")
    unmeasured = (
        "It has seen no picture of yours, so its accuracy is unknown: `foveate eval` measures it.\n"
        "Every object costs a fixation. Give footage of the site as well to make that rare."
    )
    text = "\n".join([*lines, _site_report(model, lessons, trace) if source else unmeasured, ""])
    with atomic_folder(out, DESCRIPTION, OUTDATED) as folder:
        checkpoint.save(checkpoint.Checkpoint(model, tau_table), folder, heads_only)
        (folder / TEXT).write_text(text, encoding="utf-8")
        if source:
            write_image(folder / LABELLED, _sheet(model, lessons))
    return text

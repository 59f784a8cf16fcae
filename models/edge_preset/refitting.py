"""Training again after corrections: only the classifiers, on features that are already there."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from foveate.edge.progress import log
from foveate.models.cache import HEAD_IMAGES, Columns, concatenate, select
from foveate.models.curves import Trace
from foveate.models.dataset import Dataset, empty_class
from foveate.models.edge_preset import combining, fixating, folds, glancing, static
from foveate.models.edge_preset.examples import (
    MOST_EXAMPLES,
    Encoders,
    Examples,
    Picture,
    pictures_of,
)
from foveate.models.edge_preset.folds import FINAL, Heads, Views
from foveate.models.edge_preset.locating import OWN_CLASS
from foveate.models.edge_preset.model import EdgeModel, Looker, StaticModel
from foveate.models.edge_preset.reader import Reader
from foveate.models.edge_preset.ridge import PRESENCE_PENALTIES, Penalties, fit_without_each_fold
from foveate.models.folders import class_key
from foveate.models.targets import class_weights, label_columns


class Refit(NamedTuple):
    trace: Trace  # each is on the same pictures, out of fold
    static_trace: Trace
    earlier_trace: Trace  # with the pictures and labels from before
    is_changed: np.ndarray  # whether each of those pictures is new, or has a new label
    examples: Examples


def obstacle(earlier: Examples, data: Dataset, method: str) -> str | None:
    """Why the parts that a refit keeps would not suit `data`."""
    record, (pictures, _) = earlier.record, pictures_of(data)
    known = {picture.checksum: picture for picture in record.pictures}
    if record.method != method:
        return "its options were different"
    if len(pictures) > MOST_EXAMPLES:
        return f"a refit takes at most {MOST_EXAMPLES:,} pictures"
    if any(p.boxes != (known[p.checksum].boxes if p.checksum in known else "") for p in pictures):
        return "the boxes have changed"
    if (empty_class(record.labels) is None) != (empty_class(data.labels) is None):
        return "the class of empty pictures has come or gone"
    first = {(p.checksum, class_key(p.first_label or "")) for p in record.pictures}
    if 2 * sum((p.checksum, class_key(p.label)) in first for p in pictures) < len(pictures):
        return "most of the pictures are new to it, or have new labels"
    return None


def changes(earlier: Examples, data: Dataset) -> str:
    """In words. Empty if there are none."""
    before, after = (
        Counter((p.checksum, p.label) for p in pictures)
        for pictures in (earlier.record.pictures, pictures_of(data)[0])
    )
    came, went = (
        Counter(c for c, _ in part.elements()) for part in (after - before, before - after)
    )
    counts = {"new": came - went, "relabelled": came & went, "removed": went - came}
    return ", ".join(f"{found.total()} {kind}" for kind, found in counts.items() if found)


def _gathered(
    earlier: Examples, data: Dataset, pictures: list[Picture], encoders: Encoders
) -> Columns:
    stored = {name: column for name, column in earlier.columns.items() if name != "thumbnail"}
    rows = {picture.checksum: row for row, picture in enumerate(earlier.record.pictures)}
    pairs = zip(pictures, data.samples, strict=True)
    new: dict[str, Path] = {p.checksum: s.path for p, s in pairs if p.checksum not in rows}
    numbers = {class_key(label): number for number, label in enumerate(data.labels)}
    renumbered = [numbers.get(class_key(label), OWN_CLASS) for label in earlier.record.labels]
    stored["boxed"] = torch.tensor([*renumbered, OWN_CLASS])[stored["boxed"]]
    every = concatenate([stored, *encoders.read_all(list(new.values()), list(new), stored)])
    rows |= {checksum: row for row, checksum in enumerate(new, len(earlier.record.pictures))}
    known = select(every, torch.tensor([rows[picture.checksum] for picture in pictures]))
    # A picture that was empty, or is new, has no outline to judge its crops by.
    unjudged = ~known["fair"].any(1) & (known["astray"].all(1) | ~known["astray"].any(1))
    known["fair"][unjudged] = encoders.likely_fair(known["crops"][unjudged])
    known["astray"][unjudged] = False
    return known


def _heads(
    looker: Looker | Reader,
    parts: list[int],
    penalty: float,
    known: Columns,
    own: Tensor,
    by_class: Views,
    by_presence: Views | None = None,
) -> Heads:
    rows, presences = folds.rows_of(known, own, by_class, FINAL), []
    if by_presence:
        seen = folds.rows_of(known, own, by_presence, FINAL)
        presences = fit_without_each_fold(seen, parts, PRESENCE_PENALTIES[0])
    prototypes = looker.familiarity.fit(lambda: [rows])
    return Heads(fit_without_each_fold(rows, parts, penalty), presences, prototypes)


@torch.no_grad()
def _fit(
    model: EdgeModel, taught: Columns, asked: Columns, own: Tensor, penalties: Penalties
) -> Trace:
    glancer, focus = model.glancer, model.focus
    presence = partial(glancing.by_presence, has_empty_class=model.fusion.has_empty_class)
    heads = (
        _heads(glancer, glancer.parts, penalties.glance, taught, own, glancing.by_class, presence),
        _heads(
            focus,
            focus.parts,
            penalties.crops,
            taught,
            own,
            fixating.by_class,
            fixating.by_presence,
        ),
    )
    looks = combining.held_out_looks(model, *heads, asked, own[: len(asked["truth"])])
    return combining.replay(model.fusion, looks).trace(model.stops)


def _set_classes(model: EdgeModel | StaticModel, labels: list[str]) -> None:
    shape = msgspec.structs.replace(model.spec.shape, empty_class=empty_class(labels))
    model.set_classes(msgspec.structs.replace(model.spec, shape=shape, labels=labels))


@torch.no_grad()
def refit(earlier: Examples, data: Dataset, encoders: Encoders) -> Refit:
    """Changes the models of `encoders`. Where they look, and how they fuse and stop, is kept."""
    model, rival, record = encoders.adaptive.model, encoders.static.model, earlier.record
    assert isinstance(model, EdgeModel) and isinstance(rival, StaticModel)
    (pictures, thumbnails), own = pictures_of(data), torch.tensor(data.folds)
    known = _gathered(earlier, data, pictures, encoders)
    log.info("Fitting the classifiers")
    classes, empty = len(data.labels), empty_class(data.labels)
    truth = torch.tensor([sample.label for sample in data.samples])
    if data.labels != record.labels:
        _set_classes(model, data.labels)
        _set_classes(rival, data.labels)
        model.fusion.rarity.copy_(class_weights(truth, classes, empty))
    taught = known | label_columns(truth, classes, empty, truth >= 0)
    asked = select(taught, slice(HEAD_IMAGES))

    before = {picture.checksum: picture for picture in record.pictures}
    numbers = {class_key(label): number for number, label in enumerate(data.labels)}
    had = [before.get(picture.checksum) for picture in pictures]
    was = torch.tensor([numbers.get(class_key(old.label), -1) if old else -1 for old in had])
    untaught = known | label_columns(was.clamp(min=0), classes, empty, was >= 0)
    earlier_trace = _fit(model, untaught, asked, own, record.penalties)

    trace = _fit(model, taught, asked, own, record.penalties)
    heads = _heads(rival.reader, rival.parts, record.penalties.static, taught, own, static.by_class)
    static_trace = static.held_out_trace(rival, heads, asked, own[:HEAD_IMAGES])
    for picture, old in zip(pictures, had, strict=True):
        picture.first_label = old.first_label if old else None
    record = msgspec.structs.replace(record, labels=data.labels, pictures=pictures)
    examples = Examples(record, known | {"thumbnail": thumbnails})
    return Refit(trace, static_trace, earlier_trace, (was != truth)[:HEAD_IMAGES].numpy(), examples)

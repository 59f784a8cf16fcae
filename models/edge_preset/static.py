"""The static network: the focus encoder on the whole frame, with attention pooling.

It is the rival that the report measures against, and its attention shows where the subject is.
"""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import Geometry
from foveate.models import hub
from foveate.models.cache import Cache, Columns, Table, concatenate, span
from foveate.models.descent import best_sharpness
from foveate.models.edge_preset import folds, layout
from foveate.models.edge_preset.attention import Lessons
from foveate.models.edge_preset.backbone import Backbone
from foveate.models.edge_preset.model import StaticModel
from foveate.models.edge_preset.reader import cells_of
from foveate.models.rollout import HostFrames
from foveate.models.spec import Classifier, EdgeShape, Spec
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets


class Survey(NamedTuple):
    model: StaticModel
    probes: list[nn.Linear]  # of each fit
    attended: Table  # each fit's `features` and `where`


def columns_of(summary: Tensor, maps: list[Tensor]) -> Columns:
    return {"summary": summary.half()} | {f"map{n}": level.half() for n, level in enumerate(maps)}


def maps_of(columns: Columns) -> list[Tensor]:
    return [columns[name] for name in sorted(columns) if name.startswith("map")]


def precision(cache: Cache, encoder: Backbone) -> torch.autocast | nullcontext:
    """Mixed precision, except for small convolutional encoders, which it costs too much."""
    return nullcontext() if encoder.is_small else cache.accelerator.autocast()


def whole_frames(
    cache: Cache, encoder: Backbone, name: str, geometry: Geometry, doing: str
) -> Table:
    def compute(frames: list[Image], _: Columns) -> Columns:
        with precision(cache, encoder):
            return columns_of(*encoder.backbone(HostFrames(frames, geometry, cache.device).view()))

    made_from = name, geometry.glance_size, encoder.blocks, encoder.keeps_classifier
    return cache.table("frames", doing, made_from, compute)


def survey(
    name: str, classifier: Classifier, targets: Targets, pixels: int, guided: bool = True
) -> Survey:
    """Unless `guided`, attention learns from the labels alone."""
    cache, data = targets.cache, targets.cache.data
    aspect = data.aspect if classifier == "fitted" else 1
    geometry = Geometry(layout.view_size(pixels, aspect, hub.patch_size(name)))
    spec = Spec(
        EdgeShape(name, classifier=classifier), data.labels, geometry, label_ids=data.label_ids
    )
    model = StaticModel(spec, pretrained=True).to(cache.device).eval()
    reader = model.reader
    table = whole_frames(cache, reader, name, geometry, "Surveying whole frames")
    probes, version = folds.fit_each(
        cache,
        "Finding the subject" if guided else "Learning to attend",
        (table, targets),
        lambda: nn.Linear(reader.widths[0], 1),
        partial(Lessons(reader, table, targets).fit, guided=guided),
    )
    folds.install(reader.probe[0], probes[folds.FINAL])

    def compute(_: list[Image], known: Columns) -> Columns:
        cells = cells_of(known["map0"])
        maps = [probe(cells)[..., 0] for probe in probes]
        features = [reader.attend(known["summary"], cells, where) for where in maps]
        return {"features": torch.stack(features, 1).half(), "where": torch.stack(maps, 1).half()}

    attended = cache.table("attended", "Attending", version, compute, table, reads_frames=False)
    return Survey(model, probes, attended)


def fit_static(surveyed: Survey, targets: Targets) -> Rollouts:
    """Fits the classifier, and returns its out-of-fold answers."""
    reader, cache = surveyed.model.reader, targets.cache

    def views(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
        whole = known["features"][:, fit, None]
        return whole, torch.ones_like(whole[..., 0]), known["scores"][:, None]

    def rows(chunk: int) -> Columns:
        own = cache.folds[span(chunk)]
        features = folds.own_fit(surveyed.attended.chunk(chunk)["features"], own)
        return targets.chunk(chunk) | {"features": features, "folds": own}

    known = concatenate([rows(chunk) for chunk in targets.scored_chunks])
    logits = known["features"]
    if not reader.keeps_classifier:
        blocks, doing = [reader.summary_width, *reader.widths], "Fitting the static network"
        layers, _ = folds.fit_classifiers(
            targets, doing, (surveyed.attended,), blocks, targets.classes, views
        )
        logits = folds.out_of_fold(layers, logits, known["folds"])
        folds.install(
            reader.classifier,
            layers[folds.FINAL],
            factor := best_sharpness(logits, known["probabilities"]),
        )
        logits = factor * logits
    nothing = logits[:, None, :0]
    return Rollouts(
        known["truth"], logits[:, None], nothing, nothing[:, 0], logits.new_zeros(len(logits), 0, 4)
    )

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
from foveate.models.curves import Trace
from foveate.models.edge_preset import folds, layout
from foveate.models.edge_preset.attention import Lessons
from foveate.models.edge_preset.backbone import Backbone
from foveate.models.edge_preset.combining import install_classifier
from foveate.models.edge_preset.model import StaticModel
from foveate.models.edge_preset.reader import cells_of
from foveate.models.edge_preset.ridge import Ridge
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
    shape = EdgeShape(
        name,
        classifier=classifier,
        has_prototypes=classifier == "fitted",
        empty_class=targets.empty,
    )
    spec = Spec(shape, data.labels, geometry, label_ids=data.label_ids)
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


def by_class(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
    whole = known["static"][:, None]
    return whole, torch.ones_like(whole[..., 0]).float(), known["scores"][:, None]


def own_features(surveyed: Survey, cache: Cache, chunk: int) -> Columns:
    """As each image's own held-out fit attends."""
    each = surveyed.attended.chunk(chunk, widened=False)["features"]
    return {"static": folds.own_fit(each, cache.folds[span(chunk)])}


def held_out_trace(model: StaticModel, heads: folds.Heads, known: Columns, own: Tensor) -> Trace:
    """Installs the final classifier, where there is one."""
    logits = known["static"][:, None].float()
    if heads.classifiers:
        logits, _ = install_classifier(model.reader, heads, logits, known, own)
    nothing = logits[..., :0]
    boxes = logits.new_zeros(len(logits), 0, 4)
    return Rollouts(known["truth"], logits, nothing, nothing[:, 0], boxes).trace(None)


class Static(NamedTuple):
    survey: Survey
    trace: Trace  # out of fold
    classifiers: list[Ridge]


def fit_static(surveyed: Survey, targets: Targets) -> Static:
    model, cache, tables = surveyed.model, targets.cache, (surveyed.attended,)

    def views(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
        return by_class(known | {"static": known["features"][:, fit]}, fit)

    layers, prototypes = list[Ridge](), []
    if not model.reader.keeps_classifier:
        doing = "Fitting the static network"
        layers, _ = folds.fit_classifiers(
            targets, doing, tables, model.parts, targets.classes, views
        )
        stream = partial(folds.stream, targets, tables, views, folds.FINAL)
        prototypes = model.reader.familiarity.fit(stream)
    known = concatenate(
        [targets.chunk(n) | own_features(surveyed, cache, n) for n in targets.scored_chunks]
    )
    own = cache.folds[: len(known["truth"])]
    trace = held_out_trace(model, folds.Heads(layers, [], prototypes), known, own)
    return Static(surveyed, trace, layers)

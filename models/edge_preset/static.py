"""The static network: the focus encoder on the whole frame, with attention pooling.

It is the rival that the report measures against, and its attention shows where the subject is.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveate.edge.runtime.geometry import Geometry
from foveate.models import hub
from foveate.models.cache import Table, concatenate
from foveate.models.edge_preset import features, layout, probes
from foveate.models.edge_preset.classifiers import fit_classifier
from foveate.models.edge_preset.model import StaticModel
from foveate.models.spec import EdgeShape, Spec
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets


class Survey(NamedTuple):
    model: StaticModel
    table: Table
    layout: layout.Layout
    aspect: float
    version: str


def survey(shape: EdgeShape, targets: Targets) -> Survey:
    """Looks closely first where the frames allow it, and keeps to that if the subject is small."""
    data = targets.cache.data
    if shape.classifier == "pretrained":
        return _survey(shape, targets, layout.PRETRAINED, aspect=1)
    if data.short_side >= layout.DETAILED_SHORT_SIDE:
        close = _survey(shape, targets, layout.SMALL, data.aspect)
        if probes.attended_share(close.model.reader, close.table) < layout.SMALL_SUBJECT:
            return close
    return _survey(shape, targets, layout.LARGE, data.aspect)


def _survey(shape: EdgeShape, targets: Targets, plan: layout.Layout, aspect: float) -> Survey:
    cache, name = targets.cache, shape.focus_encoder
    assert name is not None
    geometry = Geometry(layout.view_size(plan.survey_pixels, aspect, hub.patch_size(name)))
    static = EdgeShape(name, classifier=shape.classifier)
    spec = Spec(static, cache.data.labels, geometry, label_ids=cache.data.label_ids)
    model = StaticModel(spec, pretrained=True).to(cache.device).eval()
    reader = model.reader
    table = features.whole_frames(cache, reader, name, geometry, "Surveying whole frames", True)
    attention = nn.ModuleList([reader.probe])
    attention.register_buffer("sharpness", reader.sharpness)
    version = cache.fitted(
        "attention",
        (table, targets),
        attention,
        lambda: probes.fit_attention(reader, table, targets),
    )
    return Survey(model, table, plan, aspect, version)


def fit_static(surveyed: Survey, targets: Targets, chunks: range) -> Rollouts:
    """Fits the classifier, and returns its out-of-fold answers for `chunks`."""
    reader = surveyed.model.reader

    @torch.no_grad()
    def views(chunk: int) -> tuple[Tensor, Tensor]:
        whole = reader.attend(**surveyed.table.chunk(chunk)).features[:, None]
        return whole, torch.ones_like(whole[..., 0])

    held_out = fit_classifier(reader, views, targets, surveyed.version)
    rows = concatenate(
        [{"logits": held_out(c, views(c)[0]), "truth": targets.chunk(c)["truth"]} for c in chunks]
    )
    nothing = rows["logits"][..., :0]
    return Rollouts(rows["truth"], rows["logits"], nothing, nothing[:, 0])

"""Trains the `edge` preset with frozen encoders, on cached features."""

from functools import partial
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from foveate.edge.progress import log
from foveate.models import hub, stopping
from foveate.models.cache import Columns, Table, concatenate
from foveate.models.edge_preset import features, heads, layout, probes, static
from foveate.models.edge_preset.classifiers import fit_classifier, inherit_classifier
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.spec import EdgeShape, Spec, Switches
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets

Pair = tuple[Table, Table | None]  # crops, and their detail crops


class Fitted(NamedTuple):
    """Both models, with their out-of-fold answers on the same images."""

    model: EdgeModel
    rollouts: Rollouts
    static: static.StaticModel
    static_rollouts: Rollouts
    small_subject: bool
    version: str


def fit(shape: EdgeShape, switches: Switches, targets: Targets, epochs: int) -> Fitted:
    cache = targets.cache
    survey = static.survey(shape, targets)
    model = _build(shape, switches, survey).to(cache.device).eval()
    crop_count = features.AIMED_CANDIDATES + features.RANDOM_CANDIDATES
    chunks = cache.leading_chunks(2 * crop_count * (targets.classes + model.focus.rows**2))
    static_rollouts = static.fit_static(survey, targets, chunks)
    glances, glance_rows, version = _fit_glance(model, survey, targets, chunks)
    crops = features.Crops(cache, model, glances, version)

    def replay(tables: list[Pair]) -> heads.Replay:
        return heads.Replay(model, glance_rows | _fit_focus(model, tables, targets, chunks))

    explored_crops = crops.explore()
    explored = explored_crops, crops.details(explored_crops)
    log.info("Learning where to look")
    version = cache.fitted(
        "policy",
        (explored, epochs),
        nn.ModuleList([model.policy, model.fusion]),
        partial(heads.fit_policy, replay([explored]), epochs),
    )
    followed_crops = crops.follow(version)
    followed = replay([explored, (followed_crops, crops.details(followed_crops))])
    log.info("Learning to combine looks and to stop")
    version = cache.fitted(
        "fusion", version, model.fusion, partial(heads.fit_fusion, followed, epochs)
    )
    with torch.no_grad():
        boxes, base = followed.rows["box"].unbind(1), followed.rows["base"]
        columns = stopping.rollout_columns(followed.in_order(), list(boxes), base)
    rollouts = Rollouts(followed.rows["truth"], **columns)
    if switches.early_exit:
        fit_stops = partial(stopping.fit_to_gain, model.stops, rollouts)
        version = cache.fitted("stops", version, model.stops, fit_stops)
    small = survey.layout is layout.SMALL
    return Fitted(model, rollouts, survey.model, static_rollouts, small, version)


def _build(shape: EdgeShape, switches: Switches, survey: static.Survey) -> EdgeModel:
    assert shape.focus_encoder is not None
    multiples = hub.patch_size(shape.glance_encoder), hub.patch_size(shape.focus_encoder)
    surveyor = survey.model
    spec = Spec(
        msgspec.structs.replace(shape, scales=survey.layout.scales if switches.scale else (1.0,)),
        surveyor.spec.labels,
        layout.geometry(survey.layout, survey.aspect, *multiples, switches),
        switches,
        surveyor.spec.label_ids,
    )
    model = EdgeModel(spec, pretrained=True)
    model.focus.probe.load_state_dict(surveyor.reader.probe.state_dict())
    model.focus.sharpness.copy_(surveyor.reader.sharpness)
    return model


def _fit_glance(
    model: EdgeModel, survey: static.Survey, targets: Targets, chunks: range
) -> tuple[Table, Columns, str]:
    cache, glancer, shape = targets.cache, model.glancer, model.spec.shape
    assert isinstance(shape, EdgeShape)
    glances = features.whole_frames(
        cache, glancer, shape.glance_encoder, model.spec.geometry, "Glancing", reduced=False
    )
    fit_probe = partial(
        probes.fit_glance_probe, glancer, glances, survey.model.reader, survey.table
    )
    version = cache.fitted("glance-probe", (glances, survey.version), glancer.probe, fit_probe)
    count = survey.layout.glance_views
    windows = features.glance_windows(cache, model, count, version) if count else None

    def views(chunk: int) -> tuple[Tensor, Tensor]:
        every = glancer.attend(**glances.chunk(chunk)).features[:, None]
        if windows:
            every = torch.cat([every, windows.chunk(chunk)["features"]], 1)
        return every, torch.ones_like(every[..., 0])

    held_out = fit_classifier(glancer, views, targets, (version, windows))

    @torch.no_grad()
    def rows(chunk: int) -> Columns:
        whole, where = glancer.attend(**glances.chunk(chunk))
        return {"logits": held_out(chunk, whole), "where": where} | targets.chunk(chunk)

    return glances, concatenate([rows(chunk) for chunk in chunks]), version


def _fit_focus(model: EdgeModel, tables: list[Pair], targets: Targets, chunks: range) -> Columns:
    """Fits the focus classifier on all `tables`, and returns the last one's rows for replay."""

    def views(chunk: int) -> tuple[Tensor, Tensor]:
        parts = [crops.chunk(chunk) for crops, _ in tables]
        # A crop that missed the subject says nothing of its class.
        shown = torch.cat([part["where"].flatten(2).amax(2).sigmoid() for part in parts], 1)
        return torch.cat([part["features"] for part in parts], 1), shown + 1e-4

    inherited = inherit_classifier(model.focus, targets)
    held_out = inherited or fit_classifier(model.focus, views, targets, tables)

    def tokens(table: Table, chunk: int) -> Tensor:
        read = table.chunk(chunk)
        return torch.cat([held_out(chunk, read["features"]), read["where"].flatten(2)], 2)

    def rows(chunk: int) -> Columns:
        crops, details = tables[-1]
        read = crops.chunk(chunk)
        found = {name: read[name] for name in ("candidate", "box", "base")}
        found["tokens"] = tokens(crops, chunk)
        return found | ({"detail": tokens(details, chunk)} if details else {})

    return concatenate([rows(chunk) for chunk in chunks])

"""Fits fusion and the stop heads, on each image's looks as its own held-out fit read them."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models import stopping
from foveate.models.cache import Columns, concatenate, select, span
from foveate.models.crops import scale_of
from foveate.models.curves import Trace
from foveate.models.descent import best_sharpness, minimise
from foveate.models.edge_preset import folds
from foveate.models.edge_preset.folds import Looks
from foveate.models.edge_preset.fusion import Fusion
from foveate.models.edge_preset.model import EdgeModel, Looker, occupancy
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets

BATCH, STEPS_PER_EPOCH = 256, 20


def _tokens(looker: Looker, looks: Looks, features: Tensor, own: Tensor) -> Tensor:
    """By each image's own held-out fit."""
    presence = folds.out_of_fold(looks.presences, features, own)
    if looker.keeps_classifier:
        return torch.cat([looker.logits(features), presence], -1)
    return torch.cat([folds.out_of_fold(looks.classifiers, features, own), presence], -1)


def _held_out_looks(
    model: EdgeModel, glances: Looks, fixations: Looks, targets: Targets
) -> Columns:
    """Installs the final heads, at the temperature that suits the held-out answers."""
    count = model.spec.geometry.max_fixations

    def rows(chunk: int) -> Columns:
        own, read = targets.cache.folds[span(chunk)], fixations.table.chunk(chunk)
        glanced, found = glances.table.chunk(chunk), targets.chunk(chunk)
        whole = folds.own_fit(glanced["glance"], own)[:, :1]
        found["glance"] = _tokens(model.glancer, glances, whole, own)
        found["occupancy"] = occupancy(glanced["found"])
        for name in {"crops", "details"} & set(read):
            found[name] = _tokens(model.focus, fixations, read[name][:, :count], own)
        return (
            found
            | {name: read[name][:, :count] for name in ("boxes", "places")}
            | {"base": read["base"]}
        )

    found = concatenate([rows(chunk) for chunk in targets.scored_chunks])
    shown = ~found["is_empty"]
    for looker, looks, names in (
        (model.glancer, glances, ["glance"]),
        (model.focus, fixations, ["crops", "details"]),
    ):
        folds.install(looker.presence, looks.presences[folds.FINAL])
        if not looker.keeps_classifier:
            factor = best_sharpness(found[names[0]][shown, 0, :-1], found["probabilities"][shown])
            folds.install(looker.classifier, looks.classifiers[folds.FINAL], factor)
            for name in set(names) & set(found):
                found[name][..., :-1] *= factor
    return found


def replay(fusion: Fusion, looks: Columns) -> Rollouts:
    steps = [fusion.start(looks["glance"][:, 0], looks["occupancy"])]
    for index, place in enumerate(looks["places"].unbind(1)):
        detail = looks["details"][:, index] if "details" in looks else None
        steps.append(
            fusion.add(index + 1, steps[-1].evidence, looks["crops"][:, index], detail, place)
        )
    logits, cues = (
        torch.stack([getattr(s, name) for s in steps], 1) for name in ("logits", "cues")
    )
    scales = torch.cat([scale_of(box, looks["base"]) for box in looks["boxes"].unbind(1)], 1)
    return Rollouts(looks["truth"], logits, cues, scales, looks["boxes"])


def _fit_fusion(fusion: Fusion, looks: Columns, epochs: int) -> None:
    count = len(looks["truth"])

    def loss() -> Tensor:
        batch = select(looks, torch.randperm(count)[:BATCH])
        logits = replay(fusion, batch).logits
        losses = -(F.log_softmax(logits, 2) * batch["probabilities"][:, None]).sum(2).mean(1)
        gates = fusion.glance_gate, fusion.focus_gate, fusion.glance_occupied, fusion.focus_occupied
        size = torch.cat([gate.weight for gate in gates], 1).square().sum()
        return (losses * batch["weight"]).mean() + 0.2 * size / count

    minimise(fusion.parameters(), loss, epochs * STEPS_PER_EPOCH, rate=0.08)


def fit_combination(
    model: EdgeModel,
    glances: Looks,
    fixations: Looks,
    targets: Targets,
    epochs: int,
) -> tuple[Trace, str]:
    """Returns what each image is answered by heads that have not met its fold, and a version."""
    cache, looks = targets.cache, _held_out_looks(model, glances, fixations, targets)

    model.fusion.rarity.copy_(targets.class_weights)
    made_from = glances.version, fixations.version, epochs, model.spec.switches

    def fit(heads: nn.ModuleDict, rows: Tensor) -> None:
        own = select(looks, rows)
        _fit_fusion(heads.fusion, own, epochs)  # type: ignore[arg-type]
        if model.spec.switches.early_exit:
            with torch.no_grad():
                rollouts = replay(heads.fusion, own)  # type: ignore[arg-type]
            stopping.fit_to_gain(heads.stops, rollouts, targets.class_weights)  # type: ignore[arg-type]

    final = nn.ModuleDict({"fusion": model.fusion, "stops": model.stops})

    def answer(taught: Tensor, asked: Tensor) -> Trace:
        heads = copy.deepcopy(final)
        cache.fitted(
            "combination", (made_from, taught.tolist()), heads, partial(fit, heads, taught)
        )
        with torch.no_grad():
            return replay(heads.fusion, select(looks, asked)).trace(heads.stops)  # type: ignore[arg-type]

    count = len(looks["truth"])
    trace = stopping.cross_fitted(cache.folds[:count], answer)
    version = cache.fitted(
        "combination", made_from, final, partial(fit, final, torch.arange(count))
    )
    return trace, version

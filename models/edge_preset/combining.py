"""Fits fusion and the stop heads, on each image's looks as its own held-out fit read them."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models import stopping
from foveate.models.cache import Cache, Columns, concatenate, select, span
from foveate.models.crops import scale_of
from foveate.models.curves import Trace
from foveate.models.descent import best_sharpness, minimise
from foveate.models.edge_preset import folds
from foveate.models.edge_preset.folds import Heads, Looks
from foveate.models.edge_preset.fusion import Fusion
from foveate.models.edge_preset.model import EdgeModel, Looker, occupancy
from foveate.models.edge_preset.reader import Reader
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets

BATCH, STEPS_PER_EPOCH = 256, 20


def gathered(glances: Looks, fixations: Looks, cache: Cache, chunk: int) -> Columns:
    """What each image's own held-out fit has read in it."""
    own, glanced = cache.folds[span(chunk)], glances.table.chunk(chunk, widened=False)
    read = {
        "glance": folds.own_fit(glanced["glance"], own),
        "occupancy": occupancy(glanced["found"]),
    }
    return read | fixations.table.chunk(chunk, widened=False)


@torch.no_grad()
def install_classifier(
    looker: Looker | Reader, heads: Heads, features: Tensor, wanted: Columns, own: Tensor
) -> tuple[Tensor, Tensor]:
    """At the temperature that suits the held-out logits of the images' first looks.

    Gives those logits for every look, and their familiarity.
    """
    logits, familiarity = folds.out_of_fold(heads.classifiers, features, own), looker.familiarity
    shown = ~wanted["is_empty"]
    judged = shown if heads.presences else torch.ones_like(shown)  # it tells what is empty too
    factor = best_sharpness(logits[judged, 0], wanted["probabilities"][judged])
    folds.install(looker.classifier, heads.classifiers[folds.FINAL], factor)
    likeness = familiarity.held_out(heads.prototypes, features, logits := factor * logits, own)
    familiarity.calibrate(likeness[shown, 0, 0], logits[shown, 0])
    return logits, familiarity.gain * likeness + familiarity.offset


@torch.no_grad()
def _tokens(looker: Looker, heads: Heads, features: Tensor, wanted: Columns, own: Tensor) -> Tensor:
    presence = folds.out_of_fold(heads.presences, features := features.float(), own)
    folds.install(looker.presence, heads.presences[folds.FINAL])
    if looker.keeps_classifier:
        familiarity = looker.familiarity(features, logits := looker.logits(features))
    else:
        logits, familiarity = install_classifier(looker, heads, features, wanted, own)
    return torch.cat([logits, presence, familiarity], -1)


def held_out_looks(
    model: EdgeModel, glances: Heads, fixations: Heads, known: Columns, own: Tensor
) -> Columns:
    """Installs the final heads, and turns the `known` features into held-out tokens."""
    count = model.spec.geometry.max_fixations
    looks = known | {"boxes": known["boxes"][:, :count]}
    looks["glance"] = _tokens(model.glancer, glances, known["glance"][:, :1], known, own)
    crops = [known[name][:, :count] for name in ("crops", "details") if name in known]
    tokens = _tokens(model.focus, fixations, torch.cat(crops, 1), known, own)
    return looks | dict(zip(("crops", "details"), tokens.split(count, 1), strict=False))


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
    cache = targets.cache
    known = concatenate(
        [gathered(glances, fixations, cache, n) | targets.chunk(n) for n in targets.scored_chunks]
    )
    count = len(known["truth"])
    looks = held_out_looks(model, glances.heads, fixations.heads, known, cache.folds[:count])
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

    trace = stopping.cross_fitted(cache.folds[:count], answer)
    version = cache.fitted(
        "combination", made_from, final, partial(fit, final, torch.arange(count))
    )
    return trace, version

"""A model from nothing but the names of its classes."""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from foveate.edge.runtime.geometry import Geometry
from foveate.models import words
from foveate.models.spec import Spec, Switches, WordsShape
from foveate.models.words import vocabulary
from foveate.models.words.model import SCALES, WordsModel
from foveate.models.words.towers import TextTower
from foveate.models.words.vocabulary import (
    BACKGROUND,
    KINDS,
    PLACED,
    PLACES,
    STRANGERS,
    TEMPLATES,
    THINGS,
)

FULL_WEIGHT_PHRASES = 6


def _embed(tower: TextTower, phrases: Sequence[str]) -> Tensor:
    """Each phrase is the mean of its templates, as a unit vector."""
    each = tower([template.format(phrase) for phrase in phrases for template in TEMPLATES])
    return F.normalize(each.unflatten(0, (len(phrases), -1)).mean(1))


def _in_every_place(tower: TextTower, phrases: Tensor) -> Tensor:
    placed = (_embed(tower, [f"{thing} {place}" for thing in PLACED]) for place in PLACES)
    directions = [(there - _embed(tower, PLACED)).mean(0) for there in placed]
    return torch.cat([phrases, *(F.normalize(phrases + direction) for direction in directions)])


def _kinds(anchors: dict[str, Tensor], classes: list[Tensor]) -> dict[str, list[int]]:
    """The classes of each kind that has any."""
    found: dict[str, list[int]] = {}
    for index, phrases in enumerate(classes):
        kind = max(anchors, key=lambda kind: float((anchors[kind] @ phrases[0]).max()))
        if kind in KINDS:
            found.setdefault(kind, []).append(index)
    return found


def _strangers(
    tower: TextTower, labels: list[str], classes: list[Tensor], kinds: dict[str, list[int]]
) -> list[Tensor]:
    """Each of a class's phrases claims the nearest of them, as a sparrow does `a bird`."""
    found = []
    for kind in filter(kinds.__contains__, STRANGERS):
        phrases, own = STRANGERS[kind], torch.cat([classes[index] for index in kinds[kind]])
        claimed = {phrases[n] for n in (own @ _embed(tower, phrases).T).argmax(1)}
        if left := [
            phrase for phrase in vocabulary.unclaimed(phrases, labels) if phrase not in claimed
        ]:
            found.append(_in_every_place(tower, _embed(tower, left)))
    return found


def from_words(classes: str | Sequence[str]) -> WordsModel:
    labels, tower = vocabulary.class_names(classes), TextTower(words.IMAGE_TEXT_MODEL)
    embedded = [_embed(tower, vocabulary.phrases_for(label)) for label in labels[:-1]]
    anchors = {kind: _embed(tower, phrases) for kind, phrases in {**KINDS, "": THINGS}.items()}
    kinds = _kinds(anchors, embedded)
    # To someone who only asks about birds, a passing car is nothing, and no kind of bird.
    unasked = [_in_every_place(tower, anchors[kind]) for kind in KINDS if kind not in kinds]
    strangers = _strangers(tower, labels[:-1], embedded, kinds)
    embedded = [_in_every_place(tower, phrases) for phrases in embedded]
    background = _embed(tower, vocabulary.unclaimed(BACKGROUND, labels[:-1]))
    embedded.append(torch.cat([background, *unasked]))
    phrases = torch.cat([*embedded, *strangers])
    counts = torch.tensor([len(rows) for rows in embedded])
    spec = Spec(
        WordsShape(words.GLANCE_ENCODER, words.IMAGE_TEXT_MODEL, len(phrases)),
        labels,
        Geometry(
            (words.GLANCE_SIDE,) * 2, len(SCALES), words.CROP_SIDE, base_side=1.0, isolates=True
        ),
        Switches(scale=True, early_exit=True),
        groups={kind: members for kind, members in kinds.items() if len(members) > 1},
    )
    model = WordsModel(spec, pretrained=True).eval()
    model.phrases.copy_(tower.logit_scale * phrases)
    # A catch-all such as "other animal" must not win just by having many phrases.
    weights = (FULL_WEIGHT_PHRASES * (1 + len(PLACES)) / counts).clamp(max=1)
    weights[-1] = 1
    model.classes[: int(counts.sum())] = weights.diag().repeat_interleave(counts, 0)
    model.glancer.load_state_dict(load_file(words.PROJECTION), strict=False)
    return model

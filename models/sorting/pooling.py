"""One answer for each frame of a burst, from the looks at all of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveate.models.sorting.looking import Look

# A frame's log-odds of showing something come from its change, and in part from the model's own.
EVEN_STRENGTH, CHANGE_WEIGHT, MODEL_WEIGHT, SUREST = 1.8, 3.0, 0.3, 5.0
# An animal may stand still, so no lack of change overrules a model that is surer than this.
STILLEST, CONVINCED = -2.0, 2.0
ROUNDS, STRAY_SHARE = 8, 0.02  # of expectation-maximisation; of a burst that is of another class
AGREEMENT = 0.2  # how far that may raise the confidence
TINY = 1e-4


class Sighting(NamedTuple):
    whole: Look
    closer: Look | None
    strength: float | None  # of its change


class _Parts(NamedTuple):
    """A look, taken apart."""

    presence: float
    familiarity: float  # given that something is there, as are the classes' chances
    chances: np.ndarray


def _parts(look: Look, empty: int | None) -> _Parts:
    named = np.where(np.arange(len(look.probabilities)) == empty, 0, look.probabilities + 1e-9)
    unknown = max(1 - float(look.probabilities.sum()), 0)
    presence = float(named.sum()) + unknown
    return _Parts(presence, float(named.sum()) / presence, named / named.sum())


def _presence(looks: list[_Parts], strength: float | None) -> float:
    presence = min(max(look.presence for look in looks), 1)
    if strength is None:
        return presence
    said = np.clip(np.log((presence + TINY) / (1 + TINY - presence)), -SUREST, SUREST)
    moved = max(CHANGE_WEIGHT * (strength - EVEN_STRENGTH), STILLEST)
    return 1 / (1 + np.exp(-(moved + MODEL_WEIGHT * said + max(said - CONVINCED, 0))))


def _shared(chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each frame's chances, given the mix of classes in its burst's other frames.

    Frames that are unsure follow the rest, and frames that surely differ do not.
    """
    found = chances
    for _ in range(ROUNDS):
        others = weights @ found - weights[:, None] * found
        found = chances * (others + (STRAY_SHARE * weights.sum() + 0.5) / chances.shape[1])
        found = found / found.sum(1, keepdims=True)
    return found


def pooled(sightings: Sequence[Sighting], empty: int | None) -> list[Look]:
    looks = [[_parts(look, empty) for look in one[:2] if look] for one in sightings]
    seen = [np.array([part.presence + TINY for part in parts]) for parts in looks]

    def mean(field: str) -> np.ndarray:
        each = ([getattr(part, field) for part in parts] for parts in looks)
        return np.array([np.average(v, 0, shown) for v, shown in zip(each, seen, strict=True)])

    strengths = [None if empty is None else one.strength for one in sightings]
    presence = np.array(list(map(_presence, looks, strengths)))
    weights = presence * [shown.max() for shown in seen]
    shared = _shared(own := mean("chances"), weights)
    alike = (shared @ shared.T + TINY * np.eye(len(shared))) * (weights + TINY)
    alike /= alike.sum(1, keepdims=True)
    # A burst's frames err together, so that they agree says less than it seems to.
    chances = AGREEMENT * shared + (1 - AGREEMENT) * alike @ own
    familiarity = alike @ mean("familiarity")
    probabilities = chances * (presence * familiarity)[:, None]
    if empty is not None:
        probabilities[:, empty] = 1 - presence
    features = [(one.closer or one.whole).features for one in sightings]
    return list(map(Look, probabilities, features))

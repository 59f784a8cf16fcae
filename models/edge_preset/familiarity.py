"""Whether a look shows one of the classes at all: open-set recognition by class prototypes.

A classifier only says which class is nearest. This says whether the look is as near to that class
as the class's own pictures are.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.edge.records import MIN_CONFIDENCE
from foveate.models.edge_preset.ridge import Rows
from foveate.models.grouping import FOLDS

# Of held-out pictures, so many may be uncertain in all, or so many more than are anyway.
UNCERTAIN_SHARE, LEAST_ALARMS = 0.085, 0.02
SHARPNESS = 6.0  # logits for each standard deviation of likeness
LEAST_SPREAD = 0.02  # of likeness, so that noise never makes a picture unfamiliar
NUISANCE_RATIO, WIDEST_WHITENED = 8, 512  # features for each direction; wider ones take seconds
TAUGHT_BY = [[fold for fold in range(FOLDS) if fold != fit] for fit in range(FOLDS + 1)]
FAMILIAR = 30.0
GLANCE_MARGIN = 3.6  # logits, within which a glance is worth checking by a fixation


class Prototypes(NamedTuple):
    nuisance: Tensor  # [directions, width]: how a class's own pictures vary, as by pose and light
    prototypes: Tensor  # [classes, width], of unit length
    usual: Tensor  # each class's own pictures' cosine to it

    def likeness(self, unit: Tensor, logits: Tensor) -> Tensor:
        nearness = _whitened(unit, self.nuisance) @ self.prototypes.T - self.usual
        return (nearness * logits.float().softmax(-1)).sum(-1, keepdim=True)


class Familiarity(nn.Module):
    nuisance: Tensor
    prototypes: Tensor
    usual: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, parts: list[int], has_summary: bool, classes: int) -> None:
        """It reads the encoder's summary, or else its deepest map. With no classes it is idle."""
        super().__init__()
        self.span = slice(parts[0]) if has_summary else slice(-parts[-1], None)
        self.is_fitted, width = classes > 0, parts[has_summary - 1]
        directions = width // NUISANCE_RATIO if width <= WIDEST_WHITENED else 0
        shapes = (directions, width), (classes, width), (classes,), (), ()
        for name, shape in zip((*Prototypes._fields, "gain", "offset"), shapes, strict=True):
            self.register_buffer(name, torch.zeros(shape), persistent=self.is_fitted)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """A logit."""
        if not self.is_fitted:
            return torch.full_like(logits[..., :1], FAMILIAR)
        own = Prototypes(self.nuisance, self.prototypes, self.usual)
        return self.gain * own.likeness(_unit(features[..., self.span]), logits) + self.offset

    def _flattened(self, stream: Iterable[Rows]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each view's unit features, its weight, and its slot among folds and classes."""
        for rows in stream:
            slots = rows.folds[:, None] * len(self.usual) + rows.targets.argmax(2)
            unit = _unit(rows.features[..., self.span]).flatten(0, 1)
            yield unit, rows.weights.flatten()[:, None], slots.flatten()

    def _nuisances(self, stream: Iterable[Rows]) -> list[Tensor]:
        """For each fit, the first principal components of the scatter within classes."""
        (directions, width), classes = self.nuisance.shape, len(self.usual)
        if not directions:
            return [self.nuisance] * len(TAUGHT_BY)
        sums, squares = (self.usual.new_zeros(FOLDS, n, width + 1) for n in (classes, width + 1))
        for unit, weights, slots in self._flattened(stream):
            padded = F.pad(unit, (0, 1), value=1.0)
            sums.flatten(0, 1).index_add_(0, slots, padded * weights)
            for fold, square in enumerate(squares):
                own = slots // classes == fold
                square.addmm_((padded * weights)[own].T, padded[own])
        found = []
        for taught in TAUGHT_BY:
            total = sums[taught].sum(0)
            scatter = squares[taught].sum(0) - total.T @ (total / total[:, -1:].clamp(min=1e-6))
            values, vectors = torch.linalg.eigh(scatter[:-1, :-1])
            values = values[-directions:].clamp(min=1e-9) + values.mean().abs() / 10
            found.append((vectors[:, -directions:] * (1 - (values[0] / values).sqrt()).sqrt()).T)
        return found

    @torch.no_grad()
    def fit(self, stream: Callable[[], Iterable[Rows]]) -> list[Prototypes]:
        """Gives those that are fitted without each fold."""
        nuisances, (classes, width) = self._nuisances(stream()), self.prototypes.shape
        sums = self.usual.new_zeros(len(nuisances), FOLDS * classes, width + 1)
        for unit, weights, slots in self._flattened(stream()):
            for total, nuisance in zip(sums, nuisances, strict=True):
                padded = F.pad(_whitened(unit, nuisance), (0, 1), value=1.0)
                total.index_add_(0, slots, padded * weights)
        each = zip(nuisances, sums.unflatten(1, (FOLDS, classes)), TAUGHT_BY, strict=True)
        *held_out, final = (Prototypes(n, *_means(total[taught])) for n, total, taught in each)
        self.nuisance, self.prototypes, self.usual = final
        return held_out

    @torch.no_grad()
    def held_out(
        self, each: Sequence[Prototypes], features: Tensor, logits: Tensor, folds: Tensor
    ) -> Tensor:
        """The likeness of features [images, looks, width], by what `fit` gave."""
        unit, likeness = _unit(features[..., self.span]), torch.empty_like(logits[..., :1])
        for fold, prototypes in enumerate(each):
            own = folds == fold
            likeness[own] = prototypes.likeness(unit[own], logits[own])
        return likeness

    @torch.no_grad()
    def calibrate(self, likeness: Tensor, logits: Tensor) -> None:
        """On held-out pictures of the classes, one look at each."""
        confidence, spread = (
            logits.softmax(1).amax(1),
            likeness.std(correction=0).clamp(min=LEAST_SPREAD),
        )
        unsure = (confidence < MIN_CONFIDENCE).float().mean()
        # A few pictures that are all alike say little of how far the next may stray.
        lines = likeness.median() - spread * torch.linspace(1, 6, 101).to(spread)
        kept = confidence * (SHARPNESS * (likeness - lines[:, None]) / spread).sigmoid()
        allowed = (unsure + LEAST_ALARMS).clamp(min=UNCERTAIN_SHARE)
        too_strict = int(((kept < MIN_CONFIDENCE).float().mean(1) > allowed).sum())
        least = lines[min(too_strict, len(lines) - 1)]
        self.gain, self.offset = SHARPNESS / spread, -SHARPNESS * least / spread

    def recalibrate(self, familiarities: Tensor, logits: Tensor) -> None:
        """From what it gave after its encoder was fine-tuned."""
        self.calibrate((familiarities - self.offset) / self.gain, logits)


def _unit(features: Tensor) -> Tensor:
    return features.float() / (features.float().square().sum(-1, keepdim=True) + 1e-9).sqrt()


def _whitened(unit: Tensor, nuisance: Tensor) -> Tensor:
    return _unit(unit - unit @ nuisance.T @ nuisance) if len(nuisance) else unit


def _means(sums: Tensor) -> tuple[Tensor, Tensor]:
    """From [folds, classes, features and a count]. `usual` is measured across the folds."""
    vectors, counts = sums[..., :-1], sums[..., -1]
    counts = counts * (counts.sum(0) - counts > 1e-3 * counts)  # with no other fold, it cannot be
    cosines = (vectors * F.normalize(vectors.sum(0) - vectors, dim=2)).sum(2) * (counts > 0)
    overall = cosines.sum() / counts.sum().clamp(min=1e-6)
    folds = (counts > 0).sum(0)
    usual = (folds * cosines.sum(0) / counts.sum(0).clamp(min=1e-6) + overall) / (folds + 1)
    prototypes = F.normalize(vectors.sum(0))
    return prototypes, usual * prototypes.any(1)


def doubted(familiarity: Tensor, logits: Tensor, is_empty: Tensor) -> Tensor:
    """The probability of a subject that is of no class, from the logit of `familiarity`."""
    emptiness = (logits.softmax(1) * is_empty).sum(1, keepdim=True)
    return (-familiarity).sigmoid() * (1 - emptiness)

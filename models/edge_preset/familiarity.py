"""Whether a look shows one of the classes at all: open-set recognition by class prototypes.

A classifier only says which class is nearest. This says whether the look is as near to that class
as the class's own pictures are.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.edge.records import MIN_CONFIDENCE
from foveate.models.edge_preset.ridge import Rows
from foveate.models.grouping import FOLDS

# Of held-out pictures, so many may be uncertain in all, or so many more than are anyway.
UNCERTAIN_SHARE, LEAST_ALARMS = 0.08, 0.02
SHARPNESS = 6.0  # logits for each standard deviation of likeness
LEAST_SPREAD = 0.02  # of likeness, so that noise never makes a picture unfamiliar
FAMILIAR = 30.0
GLANCE_MARGIN = 3.6  # logits, within which a glance is worth checking by a fixation


class Familiarity(nn.Module):
    prototypes: Tensor  # [classes, width], of unit length
    usual: Tensor  # each class's own pictures' cosine to it
    gain: Tensor
    offset: Tensor

    def __init__(self, parts: list[int], has_summary: bool, classes: int) -> None:
        """It reads the encoder's summary, or else its deepest map. With no classes it is idle."""
        super().__init__()
        self.span = slice(parts[0]) if has_summary else slice(-parts[-1], None)
        self.is_fitted = classes > 0
        shapes = {"prototypes": (classes, parts[has_summary - 1]), "usual": (classes,)}
        for name, shape in {**shapes, "gain": (), "offset": ()}.items():
            self.register_buffer(name, torch.zeros(shape), persistent=self.is_fitted)

    def unit(self, features: Tensor) -> Tensor:
        part = features[..., self.span].float()
        return part / (part.square().sum(-1, keepdim=True) + 1e-9).sqrt()

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """A logit."""
        if not self.is_fitted:
            return torch.full_like(logits[..., :1], FAMILIAR)
        nearness = self.unit(features) @ self.prototypes.T - self.usual
        return self.gain * _of_likely_class(nearness, logits) + self.offset

    @torch.no_grad()
    def fit(self, stream: Iterable[Rows]) -> Tensor:
        """Gives each fold's prototypes from the other folds, with `usual` as a last column."""
        classes = len(self.prototypes)
        sums = self.prototypes.new_zeros(FOLDS * classes, self.prototypes.shape[1] + 1)
        for rows in stream:
            weighted = F.pad(self.unit(rows.features), (0, 1), value=1.0) * rows.weights[..., None]
            slots = rows.folds[:, None] * classes + rows.targets.argmax(2)
            sums.index_add_(0, slots.flatten(), weighted.flatten(0, 1))
        sums = sums.unflatten(0, (FOLDS, classes))
        self.prototypes, self.usual = _prototypes(sums)
        others = (_prototypes(sums[torch.arange(FOLDS) != fold]) for fold in range(FOLDS))
        return torch.stack([torch.cat([found, usual[:, None]], 1) for found, usual in others])

    @torch.no_grad()
    def held_out(self, each: Tensor, features: Tensor, logits: Tensor, folds: Tensor) -> Tensor:
        """The likeness of features [images, looks, width], by what `fit` gave."""
        padded, nearness = F.pad(self.unit(features), (0, 1), value=-1.0), torch.empty_like(logits)
        for fold, prototypes in enumerate(each):
            nearness[folds == fold] = padded[folds == fold] @ prototypes.T
        return _of_likely_class(nearness, logits)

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


def _of_likely_class(nearness: Tensor, logits: Tensor) -> Tensor:
    return (nearness * logits.float().softmax(-1)).sum(-1, keepdim=True)


def _prototypes(sums: Tensor) -> tuple[Tensor, Tensor]:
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

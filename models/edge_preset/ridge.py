"""Linear classifiers in closed form, from sums that take the same memory for any number of images.

The sums are kept for each fold, so every training image also gets an answer from a classifier
that never saw it. Fusion, the stop heads and tau are fitted on those answers.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveate.models.dataset import FOLDS

PENALTIES = [0.01 * 2**power for power in range(15)]


class Rows(NamedTuple):
    features: Tensor  # [images, views, features]
    weights: Tensor  # [images, views]
    targets: Tensor  # [images, classes]
    folds: Tensor  # [images]


class FoldClassifiers(nn.Module):
    """One classifier without each fold, and a last one from all images."""

    weight: Tensor
    bias: Tensor

    def __init__(self, blocks: list[int], classes: int) -> None:
        """`blocks` are the widths of the groups of features that are scaled alike."""
        super().__init__()
        self.blocks = blocks
        self.register_buffer("weight", torch.zeros(FOLDS + 1, sum(blocks), classes))
        self.register_buffer("bias", torch.zeros(FOLDS + 1, classes))

    def out_of_fold(self, features: Tensor, folds: Tensor) -> Tensor:
        logits = features.new_empty(*features.shape[:-1], self.bias.shape[1])
        for fold in range(FOLDS):
            logits[folds == fold] = features[folds == fold] @ self.weight[fold] + self.bias[fold]
        return logits

    def sharpen(self, factor: Tensor) -> None:
        self.weight *= factor
        self.bias *= factor

    def install(self, classifier: nn.Linear) -> None:
        classifier.load_state_dict({"weight": self.weight[-1].T, "bias": self.bias[-1]})

    def fit(self, stream: Iterable[Rows]) -> None:
        gram, moment = self._sums(stream)
        total_gram, total_moment = gram.sum(0), moment.sum(0)
        scale = self._scale(total_gram)
        paths = [_Path(total_gram - gram[f], total_moment - moment[f], scale) for f in range(FOLDS)]

        def held_out_error(penalty: float) -> float:
            solutions = (path.solve(penalty) for path in paths)
            errors = ((s * (gram[f] @ s - 2 * moment[f])).sum() for f, s in enumerate(solutions))
            return float(sum(errors))

        best = min(PENALTIES, key=held_out_error)
        for index, path in enumerate([*paths, _Path(total_gram, total_moment, scale)]):
            solution = path.solve(best)
            self.weight[index], self.bias[index] = solution[:-1], solution[-1]

    def _sums(self, stream: Iterable[Rows]) -> tuple[Tensor, Tensor]:
        _, width, classes = self.weight.shape
        gram = self.weight.new_zeros(FOLDS, width + 1, width + 1)
        moment = self.weight.new_zeros(FOLDS, width + 1, classes)
        for rows in stream:
            padded = nn.functional.pad(rows.features, (0, 1), value=1.0)
            weighted = padded * rows.weights[..., None]
            for fold in range(FOLDS):
                chosen = rows.folds == fold
                gram[fold].addmm_(weighted[chosen].flatten(0, 1).T, padded[chosen].flatten(0, 1))
                moment[fold].addmm_(weighted[chosen].sum(1).T, rows.targets[chosen])
        return gram, moment

    def _scale(self, gram: Tensor) -> Tensor:
        """Gives every block a total variance of one."""
        count = gram[-1, -1]
        variance = gram.diagonal()[:-1] / count - (gram[-1, :-1] / count).square()
        parts = variance.split(self.blocks)
        return torch.cat([part.sum().clamp(min=1e-6).rsqrt().expand(len(part)) for part in parts])


class _Path:
    """The ridge solution for any penalty, after one eigendecomposition."""

    def __init__(self, gram: Tensor, moment: Tensor, scale: Tensor) -> None:
        count = gram[-1, -1].clamp(min=1e-6)
        self.mean, self.target_mean = gram[-1, :-1] / count, moment[-1] / count
        covariance = gram[:-1, :-1] - count * torch.outer(self.mean, self.mean)
        values, vectors = torch.linalg.eigh(covariance * torch.outer(scale, scale))
        self.values, self.vectors = values.clamp(min=0), scale[:, None] * vectors
        self.projected = self.vectors.T @ (moment[:-1] - torch.outer(self.mean, moment[-1]))

    def solve(self, penalty: float) -> Tensor:
        """The weights, with the bias as a last row."""
        weight = self.vectors @ (self.projected / (self.values + penalty)[:, None])
        return torch.cat([weight, (self.target_mean - self.mean @ weight)[None]])

"""Linear classifiers in closed form, from sums whose size does not grow with the images."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveate.models.grouping import FOLDS

# Squared error would choose higher ones on hard data, where they only favour the common classes.
PENALTIES = (0.05, 0.2, 0.8)
PRESENCE_PENALTIES = (3.0,)  # with less, it learns by heart the few backgrounds that it has seen
PARTS = 3  # each is held out in turn, to choose the penalty


class Penalties(NamedTuple):
    """Those that training chose for each classifier."""

    glance: float
    crops: float
    static: float


class Rows(NamedTuple):
    features: Tensor  # [images, views, features]
    weights: Tensor  # [images, views]
    targets: Tensor  # [images, views, outputs]
    folds: Tensor  # [images]


class Ridge(nn.Linear):
    penalty: Tensor
    without_part: Tensor  # the solutions that chose the penalty, with the bias as a last row

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.register_buffer("penalty", torch.ones(()))
        self.register_buffer("without_part", torch.zeros(PARTS, width + 1, outputs))

    def held_out(self, features: Tensor, folds: Tensor) -> Tensor:
        """For its own training images [images, views, width], by the solution that lacked each."""
        each = nn.functional.pad(features, (0, 1), value=1.0) @ self.without_part[:, None]
        return each[folds % PARTS, torch.arange(len(folds))]


@torch.no_grad()
def fit_ridge(
    layer: Ridge,
    blocks: list[int],
    stream: Iterable[Rows],
    penalties: tuple[float, ...] = PENALTIES,
) -> None:
    """`blocks` are the widths of the groups of features that are scaled alike."""
    gram, moment = _sums(layer, stream, PARTS)
    total_gram, total_moment = gram.sum(0), moment.sum(0)
    if not total_gram[-1, -1]:
        for parameter in layer.parameters():
            parameter.zero_()
        return
    variances = _block_variances(total_gram, blocks)

    def tried(penalty: float) -> tuple[float, float, Tensor]:
        rest = zip(total_gram - gram, total_moment - moment, strict=True)
        found = torch.stack([_solve(*sums, penalty * variances) for sums in rest])
        return float((found * (gram @ found - 2 * moment)).sum()), penalty, found

    _error, penalty, layer.without_part = min(map(tried, penalties), key=lambda trial: trial[0])
    layer.penalty.fill_(penalty)
    _set(layer, _solve(total_gram, total_moment, penalty * variances))


@torch.no_grad()
def fit_without_each_fold(rows: Rows, blocks: list[int], penalty: float) -> list[nn.Linear]:
    """And last with all folds. One pass over the features serves every fit."""
    layers = [nn.Linear(sum(blocks), rows.targets.shape[2]) for _ in range(FOLDS + 1)]
    grams, moments = _sums(layers[0], [rows], FOLDS)
    total_gram, total_moment = grams.sum(0), moments.sum(0)
    for layer, gram, moment in zip(layers, [*grams, 0], [*moments, 0], strict=True):
        gram, moment = total_gram - gram, total_moment - moment
        is_taught = gram[-1, -1] > 1e-3
        penalties = penalty * _block_variances(gram, blocks)
        _set(layer, _solve(gram, moment, penalties) if is_taught else 0 * moment)
    return layers


def _set(layer: nn.Linear, solution: Tensor) -> None:
    layer.weight.copy_(solution[:-1].T)
    layer.bias.copy_(solution[-1])


def _sums(layer: nn.Linear, stream: Iterable[Rows], parts: int) -> tuple[Tensor, Tensor]:
    outputs, width = layer.weight.shape
    gram = layer.weight.new_zeros(parts, width + 1, width + 1)
    moment = layer.weight.new_zeros(parts, width + 1, outputs)
    for rows in stream:
        for part in range(parts):
            chosen = (rows.folds % parts == part)[:, None] & (rows.weights > 0)
            padded = nn.functional.pad(rows.features[chosen].float(), (0, 1), value=1.0)
            weighted = (padded * rows.weights[chosen][:, None]).T
            gram[part].addmm_(weighted, padded)
            moment[part].addmm_(weighted, rows.targets[chosen])
    return gram, moment


def _block_variances(gram: Tensor, blocks: list[int]) -> Tensor:
    """For each feature, the total variance of its block."""
    count = gram[-1, -1].clamp(min=1e-6)
    squares = gram.diagonal()[:-1] / count
    # The floor keeps the solution finite where rounding is all that varies.
    variance = (squares - (gram[-1, :-1] / count).square()).maximum(1e-4 * squares + 1e-9)
    return torch.cat([part.sum().expand(len(part)) for part in variance.split(blocks)])


def _solve(gram: Tensor, moment: Tensor, penalties: Tensor) -> Tensor:
    """The weights, with the bias as a last row."""
    count = gram[-1, -1].clamp(min=1e-6)
    mean, target_mean = gram[-1, :-1] / count, moment[-1] / count
    covariance = torch.addr(gram[:-1, :-1], mean, -count * mean)
    covariance.diagonal().add_(penalties)
    weight = torch.linalg.solve(covariance, moment[:-1] - torch.outer(mean, moment[-1]))
    return torch.cat([weight, (target_mean - mean @ weight)[None]])

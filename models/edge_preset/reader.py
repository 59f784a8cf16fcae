"""The static network's parts: an encoder, attention over its cells, and a classifier."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.edge_preset.backbone import Backbone
from foveate.models.edge_preset.familiarity import Familiarity

PROBE_WIDTH = 32


class Reading(NamedTuple):
    features: Tensor  # what the classifier takes
    where: Tensor  # [batch, rows, columns] logits: does this cell show the subject?


class Reader(Backbone):
    sharpness: Tensor  # turns the map's logits into attention
    familiarity: Familiarity

    def __init__(
        self,
        name: str,
        size: tuple[int, int],
        classes: int | None,
        pretrained: bool,
        deep_probe: bool = False,
    ) -> None:
        """With `classes` None, the encoder's own classifier is kept."""
        super().__init__(name, size, "last", pretrained, classes is None)
        (width,) = self.widths
        self.probe = (
            nn.Sequential(nn.Linear(width, PROBE_WIDTH), nn.ReLU(), nn.Linear(PROBE_WIDTH, 1))
            if deep_probe
            else nn.Sequential(nn.Linear(width, 1))
        )
        self.register_buffer("sharpness", torch.ones(()))
        if classes is not None:
            self.classifier = nn.Linear(self.summary_width + width, classes)

    def attend(self, summary: Tensor, cells: Tensor, where: Tensor) -> Tensor:
        if self.keeps_classifier:
            return summary
        return torch.cat([summary, attention_pool(cells, where * self.sharpness)], 1)

    def forward(self, pictures: Tensor) -> Reading:
        summary, (last,) = self.backbone(pictures)
        where = self.probe(cells := cells_of(last)).squeeze(-1)
        return Reading(self.attend(summary, cells, where), where)

    def logits(self, features: Tensor) -> Tensor:
        return features if self.keeps_classifier else self.classifier(features)


def cells_of(level: Tensor) -> Tensor:
    """[batch, rows, columns, channels], each cell normalised."""
    return F.layer_norm(level.permute(0, 2, 3, 1), level.shape[1:2])


def attention_pool(cells: Tensor, where: Tensor) -> Tensor:
    return (where.flatten(1).softmax(1)[:, None] @ cells.flatten(1, 2))[:, 0]

"""A timm encoder that says what it sees, and where in the picture the subject is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.edge.errors import FoveateError
from foveate.models import hub
from foveate.models.layers import Normalize

PROBE_WIDTH = 32


class Reading(NamedTuple):
    features: Tensor  # what the classifier takes
    where: Tensor  # [batch, rows, columns] logits: does this cell show the subject?


class Reader(nn.Module):
    sharpness: Tensor  # turns the map's logits into attention

    def __init__(
        self,
        name: str,
        size: tuple[int, int],
        classes: int | None,
        pretrained: bool,
        deep_probe: bool = False,
    ) -> None:
        """With `classes` None, the encoder's own classifier is kept."""
        super().__init__()
        self.encoder = hub.create(name, size, pretrained)
        configuration = self.encoder.pretrained_cfg
        self.normalize = Normalize(configuration["mean"], configuration["std"])
        self.keeps_classifier = classes is None
        try:
            with torch.no_grad():
                pooled, cells = self.backbone(torch.zeros(1, size[1], size[0], 3))
        except (AssertionError, AttributeError, RuntimeError) as error:
            raise FoveateError(
                f"{name} gives no map of features at {size[0]}x{size[1]} px: {error}"
            ) from error
        _, self.rows, self.columns, width = cells.shape
        self.probe = (
            nn.Sequential(nn.Linear(width, PROBE_WIDTH), nn.ReLU(), nn.Linear(PROBE_WIDTH, 1))
            if deep_probe
            else nn.Sequential(nn.Linear(width, 1))
        )
        self.register_buffer("sharpness", torch.ones(()))
        self.blocks = [pooled.shape[1], width]
        if classes is not None:
            self.encoder.reset_classifier(0)
            self.classifier = nn.Linear(sum(self.blocks), classes)

    def backbone(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled features (logits, under a kept classifier) and each cell's features."""
        maps = self.encoder.forward_features(self.normalize(pictures))
        pooled = self.encoder.forward_head(maps, pre_logits=not self.keeps_classifier)
        if maps.ndim == 3:
            rows, columns = self.encoder.patch_embed.grid_size
            cells = maps[:, -rows * columns :].unflatten(1, (rows, columns))
        elif getattr(self.encoder, "output_fmt", "NCHW") == "NHWC":
            cells = maps
        else:
            cells = maps.permute(0, 2, 3, 1)
        return pooled, F.layer_norm(cells, cells.shape[-1:])

    def attend(self, pooled: Tensor, cells: Tensor) -> Reading:
        where = self.probe(cells).squeeze(-1)
        if self.keeps_classifier:
            return Reading(pooled, where)
        attended = attention_pool(cells, where * self.sharpness)
        return Reading(torch.cat([pooled, attended], 1), where)

    def forward(self, pictures: Tensor) -> Reading:
        return self.attend(*self.backbone(pictures))

    def logits(self, features: Tensor) -> Tensor:
        return features if self.keeps_classifier else self.classifier(features)


def attention_pool(cells: Tensor, where: Tensor) -> Tensor:
    return (where.flatten(1).softmax(1)[:, None] @ cells.flatten(1, 2))[:, 0]

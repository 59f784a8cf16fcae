"""The glance's map: a small detector in the manner of CenterNet, on frozen features.

Each cell says how likely it is to hold the subject, and where and how large that is. Places are
shares of the frame, and sides are shares of its shorter side.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.crops import centres
from foveate.models.descent import minimise

WIDTH, BATCH, DROPOUT = 32, 16, 0.1
SPREAD_SHARE = 0.3  # of the loss that asks for all of a subject's cells, and not just for one


class Detector(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(DROPOUT), nn.Conv2d(w, WIDTH, 1), nn.BatchNorm2d(WIDTH))
            for w in widths
        )
        self.mix = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.out = nn.Conv2d(WIDTH, 4, 1)
        self.out.weight.data *= 0.1
        assert self.out.bias is not None
        self.out.bias.data = torch.tensor([-5.0, 0, 0, 0])

    def forward(self, maps: list[Tensor]) -> Tensor:
        """[batch, 4, rows, columns]: a logit, x and y to the subject in its sides, its log size."""
        merged, *coarser = (layer(level) for layer, level in zip(self.lateral, maps, strict=True))
        for level in coarser:
            merged = merged + F.interpolate(level, merged.shape[2:], mode="bilinear")
        merged = merged.relu()
        return self.out(merged + self.mix(merged).relu())


def cell_centres(rows: int, columns: int, like: Tensor) -> Tensor:
    """[2, cells]"""
    return torch.stack(
        torch.meshgrid(centres(columns, like), centres(rows, like), indexing="xy")
    ).flatten(1)


def cell_targets(
    boxes: Tensor, shorter: Tensor, usual_side: float, grid: tuple[int, int]
) -> Tensor:
    """[images, 5, cells]: each cell's nearness to a subject, its share of it, and what to say.

    `boxes` are [images, boxes, (x, y, side)], with no side where there is none. `shorter` is the
    shorter side as a share of the frame's width and height.
    """
    rows, columns = grid
    side = boxes[..., 2, None, None].clamp(min=1e-3)
    extent = side * shorter[:, None, :, None]
    offset = boxes[..., :2, None] - cell_centres(rows, columns, boxes)
    spread = torch.maximum(extent / 5, boxes.new_tensor([[0.5 / columns], [0.5 / rows]]))
    nearness = (-0.5 * (offset / spread).square().sum(2, keepdim=True)).exp()
    nearness = nearness / nearness.amax(3, keepdim=True) * (boxes[..., 2, None, None] > 0)
    share = nearness / nearness.sum(3, keepdim=True).clamp(min=1)
    size = (side / usual_side).log().expand_as(share)
    each = torch.cat([nearness, share, offset / extent, size], 2)
    return each.take_along_dim(nearness.argmax(1, keepdim=True), 1)[:, 0]


def fit_detector(
    detector: Detector,
    maps: list[Tensor],
    wanted: Tensor,
    rows: Tensor,
    steps: int,
    precision: Callable[[], AbstractContextManager],
) -> None:
    """The cells of a frame compete with each other, and with the answer that it is empty."""

    def loss() -> Tensor:
        batch = rows[torch.randint(len(rows), (BATCH,))]
        with precision():
            found = detector([level[batch].float() for level in maps])
        found, target = found.float().flatten(2), wanted[batch]
        nearness, share = target[:, 0], target[:, 1]
        is_empty = (share.sum(1, keepdim=True) == 0).float()
        chances = F.pad(found[:, 0], (0, 1)).log_softmax(1)
        spread = -(F.normalize(torch.cat([share, is_empty], 1), p=1) * chances).sum(1)
        # Bounded, since a box that was found from labels alone may be wrong.
        hit = -((chances.exp() * torch.cat([nearness, is_empty], 1)).sum(1) + 0.02).log()
        error = ((found[:, 1:] - target[:, 2:]).abs().sum(1) * share).sum()
        return (SPREAD_SHARE * spread + hit).mean() + error / share.sum().clamp(min=1)

    if len(rows):
        detector.train()
        minimise(
            detector.parameters(), loss, steps, rate=0.01, decay=0.2, warm_up=math.ceil(steps / 10)
        )
    detector.eval()

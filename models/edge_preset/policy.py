"""Where to look next: at the likeliest place on the glance's map, less likely after each look.

So a sure glance has its subject read again at another zoom, and an unsure one moves on.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from foveate.models.edge_preset.detector import cell_centres

DISCOUNT = 0.07  # on a place's chance, for each look at it
ZOOMS = (1.0, 1.45, 0.7, 1.15, 1.45, 0.85, 1.7, 0.7)  # of each fixation, if its place was seen
SIZE_RANGE = 2.5  # of a subject's log size, around the usual
PLACE_CUES = 3


class Places(NamedTuple):
    """[batch, cells] each: the subject that every cell points to."""

    chance: Tensor
    x: Tensor
    y: Tensor
    scale: Tensor
    unseen: Tensor  # 1, discounted for each look

    @classmethod
    def of(cls, found: Tensor, base: Tensor, usual_scale: float) -> "Places":
        logit, across, down, size = found.flatten(2).unbind(1)
        scale = usual_scale * size.clamp(-SIZE_RANGE, SIZE_RANGE).exp()
        x, y = cell_centres(found.shape[2], found.shape[3], found)
        x, y = x + across * scale * base[:, :1], y + down * scale * base[:, 1:]
        return cls(
            logit.softmax(1), x.clamp(0.01, 0.99), y.clamp(0.01, 0.99), scale, torch.ones_like(x)
        )

    def _within(self, middle: Tensor, reach: Tensor) -> Tensor:
        across = (self.x - middle[:, :1]).abs() <= reach[:, :1]
        return (across & ((self.y - middle[:, 1:]).abs() <= reach[:, 1:])).float()

    def aim(self, fixation: int, base: Tensor, zooms: bool) -> Tensor:
        """(u, v, s), averaged over the cells that agree with the best one."""
        score = self.chance * self.unseen
        best = score.argmax(1, keepdim=True)
        x, y, scale, unseen = (part.gather(1, best) for part in self[1:])
        weight = score * self._within(torch.cat([x, y], 1), scale * base / 4)
        x, y, scale = (
            (weight * part).sum(1, keepdim=True) / weight.sum(1, keepdim=True) for part in self[1:4]
        )
        scale = (
            scale.where(unseen == 1, scale * ZOOMS[fixation]) if zooms else torch.ones_like(scale)
        )
        return aim_at(torch.cat([x, y], 1), scale, base)

    def after(self, box: Tensor) -> tuple["Places", Tensor]:
        """With the cues: this box's chance by the glance, its novelty, and the chance left."""
        inside = self._within((box[:, :2] + box[:, 2:]) / 2, (box[:, 2:] - box[:, :2]) / 2)
        chance = self.chance * inside
        unseen = self.unseen * (1 - (1 - DISCOUNT) * inside)
        left = self.chance * (unseen == 1)
        given, novel, left = (
            p.sum(1, keepdim=True) + 1e-4 for p in (chance, chance * self.unseen, left)
        )
        return self._replace(unseen=unseen), torch.cat(
            [given.log() / 4, novel / given, left.sqrt()], 1
        )


def aim_at(middle: Tensor, scale: Tensor, base: Tensor) -> Tensor:
    side = scale * base
    return torch.cat([((middle - side / 2) / (1 - side).clamp(min=1e-3)).clamp(0, 1), scale], 1)

"""Combines the looks at one frame, with no parameter that belongs to a class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveate.models.grid_model.policy import MAP_CUES, presence
from foveate.models.layers import CERTAINTY_CUES, certainty

LOOK_CUES = CERTAINTY_CUES + MAP_CUES + 1


class Look(NamedTuple):
    log_probabilities: Tensor
    cues: Tensor

    @classmethod
    def of(cls, logits: Tensor, where: Tensor, scale: Tensor) -> "Look":
        log_probabilities = logits.log_softmax(1)
        cues = [certainty(log_probabilities), presence(where), scale.log()]
        return cls(log_probabilities, torch.cat(cues, 1))


class Pool(NamedTuple):
    """A weighted sum of the looks' log-probabilities, and the sum of the weights."""

    total: Tensor
    weight: Tensor


class Fusion(nn.Module):
    def __init__(self, fixations: int) -> None:
        super().__init__()
        self.glance_gate = nn.Linear(LOOK_CUES, 1)
        self.focus_gate = nn.Linear(LOOK_CUES, 1)
        self.log_sharpness = nn.Parameter(torch.zeros(fixations + 1))
        self.detail_gate = nn.Parameter(torch.zeros(()))
        for parameter in (*self.glance_gate.parameters(), *self.focus_gate.parameters()):
            nn.init.zeros_(parameter)

    def start(self, look: Look) -> Pool:
        weight = self.glance_gate(look.cues).exp()
        return Pool(weight * look.log_probabilities, weight)

    def add(self, pool: Pool, look: Look) -> Pool:
        weight = self.focus_gate(look.cues).exp()
        return Pool(pool.total + weight * look.log_probabilities, pool.weight + weight)

    def with_detail(self, logits: Tensor, detail: Tensor) -> Tensor:
        return logits + self.detail_gate * (detail - logits)

    def logits(self, step: int, pool: Pool) -> Tensor:
        return pool.total * (self.log_sharpness[step].exp() / pool.weight)

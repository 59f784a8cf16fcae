"""Combines the looks at one frame. A crop with nothing in it counts for little."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.edge_preset.familiarity import FAMILIAR, GLANCE_MARGIN, doubted
from foveate.models.edge_preset.policy import PLACE_CUES
from foveate.models.layers import CERTAINTY_CUES, StopHeads, certainty, one_hot

LOOK_CUES = CERTAINTY_CUES + 1 + PLACE_CUES + 1
SIGNS = 2  # that a frame is not empty
STOP_CUES = CERTAINTY_CUES + LOOK_CUES + SIGNS + 3
MOST_DOUBT = 0.95  # so that the lowest taus still stop at the glance
MARGIN_SHARPNESS = 4.0  # so that a high tau does not widen the margin
RULED_OUT, LEAST_PROBABILITY = 30.0, 1e-3  # no one look can veto a class


class Evidence(NamedTuple):
    total: Tensor  # the weighted sum of the looks' log-probabilities
    weight: Tensor
    signs: Tensor  # the glance's occupancy and presence, then the crops' highest and mean presence
    familiar: Tensor  # the logit of the glance's familiarity, and then the crops' highest


class Fused(NamedTuple):
    evidence: Evidence
    logits: Tensor
    cues: Tensor  # for the stop heads
    familiarity: Tensor


class CappedStops(StopHeads):
    """Two more cues follow its own: the familiarity's logit, and the highest stop logit."""

    def forward(self, step: int, cues: Tensor) -> Tensor:
        return torch.minimum(super().forward(step, cues[:, :-2]), cues[:, -1:])


class Fusion(nn.Module):
    is_empty: Tensor
    rarity: Tensor  # each class's weight in training

    def __init__(self, classes: int, empty_class: int | None, fixations: int) -> None:
        super().__init__()
        self.glance_gate, self.focus_gate = nn.Linear(LOOK_CUES, 1), nn.Linear(LOOK_CUES, 1)
        self.glance_occupied, self.focus_occupied = nn.Linear(SIGNS, 1), nn.Linear(SIGNS, 1)
        self.occupied_bias = nn.Parameter(torch.zeros(fixations + 1))
        self.log_sharpness = nn.Parameter(torch.zeros(fixations + 1))
        self.detail_gate = nn.Parameter(torch.zeros(()))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.presence_power = nn.Parameter(torch.tensor(2.0))
        self.set_classes(classes, empty_class)

    def set_classes(self, classes: int, empty_class: int | None) -> None:
        self.has_empty_class = empty_class is not None
        self.register_buffer("is_empty", one_hot(empty_class, classes), persistent=False)
        self.register_buffer("rarity", torch.ones(classes))

    def start(self, tokens: Tensor, occupancy: Tensor) -> Fused:
        """`tokens` are logits, a presence and a familiarity. `occupancy` is the map's logit."""
        (log_chances, presence), occupancy = self._read(tokens), (occupancy / 8).tanh() * 2
        cues = F.pad(torch.cat([certainty(log_chances), occupancy], 1), (0, PLACE_CUES + 1))
        weight = self.glance_gate(cues).exp()
        signs = torch.cat([occupancy, presence], 1)
        evidence = Evidence(weight * log_chances, weight, signs, tokens[:, -1:])
        return self._fused(0, evidence, cues, 0 * weight)

    def add(
        self, step: int, before: Evidence, tokens: Tensor, detail: Tensor | None, place: Tensor
    ) -> Fused:
        """`place` has the policy's cues for this crop, and its log scale."""
        if detail is not None:
            tokens = tokens + self.detail_gate * (detail - tokens)
        log_chances, presence = self._read(tokens)
        cues = torch.cat([certainty(log_chances), presence, place], 1)
        weight = (self.focus_gate(cues) + self.presence_power * (presence + 0.1).log()).exp()
        # The glance tells empty frames only at sites that it knows, so the crops overrule it.
        highest, mean = before.signs.split(1, 1) if step > 1 else (presence, presence)
        signs = torch.cat([torch.maximum(highest, presence), mean + (presence - mean) / step], 1)
        earlier = (before.total / before.weight).softmax(1)
        agreement = (earlier * log_chances.exp()).sum(1, keepdim=True)
        familiar = torch.maximum(before.familiar, tokens[:, -1:]) if step > 1 else tokens[:, -1:]
        after = Evidence(
            before.total + weight * log_chances, before.weight + weight, signs, familiar
        )
        return self._fused(step, after, cues, agreement)

    def _read(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's log-probability given that there is a subject, and the presence as a cue."""
        chances = (tokens[:, :-2] - RULED_OUT * self.is_empty).softmax(1)
        presence = 2 * tokens[:, -2:-1].clamp(0, 1)
        return (chances + LEAST_PROBABILITY / chances.shape[1]).log(), presence

    def _fused(self, step: int, evidence: Evidence, look: Tensor, agreement: Tensor) -> Fused:
        # The added weight is a look that says nothing, and keeps weak evidence from seeming sure.
        logits = evidence.total * (self.log_sharpness[step].exp() / (evidence.weight + 0.25))
        logits = (logits - RULED_OUT * self.is_empty).log_softmax(1)
        if self.has_empty_class:
            head = self.focus_occupied if step else self.glance_occupied
            occupied = head(evidence.signs) + self.occupied_bias[step]
            named = (logits - F.softplus(-occupied)) * (1 - self.is_empty)
            logits = named - F.softplus(occupied) * self.is_empty
        chances, familiar = logits.exp(), evidence.familiar
        # Doubt that leans towards a rare class is worth more looks.
        doubt = ((chances * (1 - chances) * self.rarity).sum(1, keepdim=True) + 1e-6).sqrt()
        # The glance is a poor judge of what is unfamiliar, so it leaves close calls to a fixation.
        clear = MARGIN_SHARPNESS * (familiar - GLANCE_MARGIN)
        unsure = MOST_DOUBT * doubted(clear, logits, self.is_empty) + 1e-9
        highest_stop = 0 * familiar + FAMILIAR if step else (1 - unsure).log() - unsure.log()
        cues = [
            certainty(logits),
            look,
            evidence.signs,
            agreement,
            doubt,
            evidence.weight.log1p() / 2,
            familiar,
            highest_stop,
        ]
        familiarity = 1 - doubted(familiar, logits, self.is_empty)
        return Fused(evidence, logits, torch.cat(cues, 1).detach(), familiarity)

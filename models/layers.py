"""Small layers that both presets use."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.contract import NEVER_STOP
from foveate.models.crops import centres

CERTAINTY_CUES = 3


class Normalize(nn.Module):
    """From the contract's pictures to an encoder's input."""

    gain: Tensor
    offset: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        centre, spread = torch.tensor(mean).view(3, 1, 1), torch.tensor(std).view(3, 1, 1)
        self.register_buffer("gain", 1 / (255 * spread))
        self.register_buffer("offset", -centre / spread)

    def forward(self, pictures: Tensor) -> Tensor:
        # By whole rows: ONNX Runtime broadcasts slowly over an axis of three.
        gain, offset = (
            part.flatten().repeat(pictures.shape[2]) for part in (self.gain, self.offset)
        )
        return (
            (pictures.float().flatten(2) * gain + offset)
            .reshape(pictures.shape)
            .permute(0, 3, 1, 2)
        )


class Foveation(nn.Module):
    """Keeps a sharp core and blends the periphery with a low-passed copy, more as s grows."""

    periphery: Tensor
    SHARP_RADIUS, SOFT_RADIUS = 0.5, 1.0  # in half sides
    BLUR = 5

    def __init__(self, size: int, least_scale: float, most_scale: float) -> None:
        super().__init__()
        self.least_scale, self.span = least_scale, most_scale - least_scale
        axis = centres(size, torch.empty(0)) * 2 - 1
        radius = torch.hypot(axis[:, None], axis[None, :])
        ramp = (radius - self.SHARP_RADIUS) / (self.SOFT_RADIUS - self.SHARP_RADIUS)
        self.register_buffer("periphery", ramp.clamp(0, 1)[..., None], persistent=False)

    def forward(self, crop: Tensor, scale: Tensor) -> Tensor:
        sharp = crop.float()
        soft = F.avg_pool2d(
            sharp.permute(0, 3, 1, 2), self.BLUR, 1, self.BLUR // 2, count_include_pad=False
        ).permute(0, 2, 3, 1)
        gate = ((scale - self.least_scale) / self.span).clamp(0, 1)[:, :, None, None]
        return sharp + gate * self.periphery * (soft - sharp)


def certainty(log_probabilities: Tensor) -> Tensor:
    """The two highest probabilities and the entropy: nothing that depends on the class."""
    probabilities = log_probabilities.exp()
    entropy = -(probabilities * log_probabilities).sum(-1, keepdim=True)
    return torch.cat([probabilities.topk(2).values, entropy.log1p()], -1)


def one_hot(index: int | None, length: int) -> Tensor:
    return torch.tensor([float(number == index) for number in range(length)])


def pack(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten(1) for part in parts], 1)


def unpack(packed: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = packed.split([math.prod(shape) for shape in shapes], 1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


class StopHeads(nn.Module):
    """A stop logit for each step: its own linear head, plus a hidden layer that steps share."""

    HIDDEN = 16

    def __init__(self, steps: int, cues: int, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.hidden = nn.Linear(cues, self.HIDDEN)
        self.shared = nn.Linear(self.HIDDEN + cues, 1)
        self.own = nn.ModuleList(nn.Linear(self.HIDDEN + cues, 1) for _ in range(steps))

    def forward(self, step: int, cues: Tensor) -> Tensor:
        if not self.enabled or step >= len(self.own):
            return torch.full_like(cues[:, :1], NEVER_STOP)
        features = torch.cat([self.hidden(cues).tanh(), cues], 1)
        return self.shared(features) + self.own[step](features)

"""The parts of AdaptiveNN: encoders, the policy's trunk, context reuse and write-back.

Sampling and scattering are products with small bilinear matrices, which every runtime supports.
"""

import torch
from timm.layers import Mlp, PatchEmbed, trunc_normal_
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.crops import spread
from foveate.models.spec import PaperShape

WRITE_REACH = 5  # each focus token is written to this many state cells along each axis


def blocks(shape: PaperShape, count: int) -> nn.Sequential:
    return nn.Sequential(
        *(Block(shape.width, shape.attention_heads, qkv_bias=True) for _ in range(count))
    )


def as_map(tokens: Tensor) -> Tensor:
    """[batch, cells, width] to [batch, width, rows, columns]"""
    side = round(tokens.shape[1] ** 0.5)
    return tokens.mT.unflatten(2, (side, side))


def bilinear(positions: Tensor, cells: int) -> Tensor:
    """For positions in units of cells, their weights on each cell, along a new last axis."""
    return (1 - (positions[..., None] - torch.arange(cells, device=positions.device)).abs()).relu()


class Encoder(nn.Module):
    """A DeiT without a class token."""

    def __init__(self, shape: PaperShape, size: int) -> None:
        super().__init__()
        self.patch_embed = PatchEmbed(None, shape.patch, 3, shape.width)
        cells = (size // shape.patch) ** 2
        self.pos_embed = nn.Parameter(trunc_normal_(torch.empty(1, cells, shape.width), std=0.02))
        self.blocks = blocks(shape, shape.depth)
        self.norm = nn.LayerNorm(shape.width, eps=1e-6)

    def embed(self, pictures: Tensor) -> Tensor:
        tokens = self.patch_embed(pictures)
        positions: Tensor = self.pos_embed
        if tokens.shape[1] != positions.shape[1]:
            size = as_map(tokens).shape[2:]
            positions = F.interpolate(as_map(positions), size, mode="bicubic").flatten(2).mT
        return tokens + positions

    def forward(self, pictures: Tensor, context: Tensor | None = None) -> Tensor:
        tokens = self.embed(pictures)
        return self.norm(self.blocks(tokens if context is None else tokens + context))


class Readout(nn.Module):
    def __init__(self, shape: PaperShape, classes: int, depth: int) -> None:
        super().__init__()
        self.blocks = blocks(shape, depth)
        self.norm = nn.LayerNorm(shape.width, eps=1e-6)
        self.classifier = nn.Linear(shape.width, classes)

    def forward(self, state: Tensor) -> Tensor:
        return self.classifier(self.norm(self.blocks(state)).mean(1))


class Trunk(nn.Module):
    """The shape of both the policy and the value network. Only its norms differ by step."""

    def __init__(self, shape: PaperShape, cells: int, steps: int, outputs: int) -> None:
        super().__init__()
        narrow, first, second = shape.policy_widths
        self.depthwise = nn.Conv2d(shape.width, shape.width, 3, padding=1, groups=shape.width)
        self.pointwise = nn.Linear(shape.width, narrow)
        self.first, self.second = nn.Linear(narrow * cells, first), nn.Linear(first, second)
        self.output = nn.Linear(second, outputs)
        self.norms = nn.ModuleList(
            nn.ModuleList(map(nn.LayerNorm, (shape.width, narrow, first, second)))
            for _ in range(steps)
        )
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, step: int, state: Tensor) -> Tensor:
        incoming, narrow, first, second = self.norms[step].children()
        mixed = F.gelu(self.depthwise(as_map(incoming(state.detach())))).flatten(2).mT
        hidden = F.gelu(narrow(self.pointwise(mixed))).flatten(1)
        hidden = F.gelu(second(self.second(F.gelu(first(self.first(hidden))))))
        return self.output(hidden).float()


class Context(nn.Module):
    """What the state already holds under a crop, to add to the crop's patch embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = Mlp(width, width)
        # A warm-started focus encoder begins undisturbed.
        nn.init.zeros_(self.mlp.fc2.weight)
        nn.init.zeros_(self.mlp.fc2.bias)

    def forward(self, state: Tensor, boxes: list[Tensor]) -> list[Tensor]:
        mixed = self.depthwise(as_map(self.norm(state)))
        side = mixed.shape[-1]

        def under(box: Tensor) -> Tensor:
            places = (spread(box, axis, side) * side - 0.5 for axis in (0, 1))
            across, down = (bilinear(place.clamp(0, side - 1), side) for place in places)
            sampler = down[:, :, None, :, None] * across[:, None, :, None, :]
            return self.mlp(sampler.flatten(3).flatten(1, 2) @ mixed.flatten(2).mT)

        return [under(box) for box in boxes]


class WriteBack(nn.Module):
    """Adds each focus token to the state cells around its place, with weights of its choosing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = Mlp(width, width, WRITE_REACH**2)
        nn.init.zeros_(self.mlp.fc2.weight)
        offsets = torch.arange(WRITE_REACH) - WRITE_REACH // 2
        nearness = (-(offsets[:, None].square() + offsets.square()) / 2).exp().flatten()
        self.mlp.fc2.bias.data = 0.5 * nearness / nearness.sum()

    def forward(self, tokens: Tensor, box: Tensor) -> Tensor:
        side = as_map(tokens).shape[-1]
        offsets = torch.arange(WRITE_REACH, device=box.device) - WRITE_REACH // 2
        across, down = (
            bilinear(spread(box, axis, side)[..., None] * side - 0.5 + offsets, side)
            for axis in (0, 1)
        )
        weights = self.mlp(tokens).unflatten(2, (WRITE_REACH, -1)).unflatten(1, (side, side))
        to_cells = down.mT[:, :, None] @ weights @ across[:, None]
        return to_cells.flatten(3).flatten(1, 2).mT @ tokens

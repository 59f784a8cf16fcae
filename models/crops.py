"""The batched torch twin of `foveate.edge.runtime.geometry`, held to it by a test."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def place(aim: Tensor, base: Tensor, base_side: float) -> Tensor:
    """Boxes as shares of the frame, from (u, v, s)."""
    side = aim[:, 2:].clamp(max=1 / base_side) * base
    corner = aim[:, :2].clamp(0, 1) * (1 - side)
    return torch.cat([corner, corner + side], 1)


def inner(box: Tensor, ratio: float) -> Tensor:
    margin = (box[:, 2:] - box[:, :2]) * (1 - ratio) / 2
    return torch.cat([box[:, :2] + margin, box[:, 2:] - margin], 1)


def scale_of(box: Tensor, base: Tensor) -> Tensor:
    return (box[:, 2:3] - box[:, :1]) / base[:, :1]


def centres(count: int, like: Tensor) -> Tensor:
    """The middles of `count` equal cells between 0 and 1."""
    return (torch.arange(count, device=like.device, dtype=torch.float32) + 0.5) / count


def spread(box: Tensor, axis: int, count: int) -> Tensor:
    """Where a crop's `count` cells lie in the frame, along x (0) or y (1): [batch, count]."""
    low, high = box[:, axis, None], box[:, axis + 2, None]
    return low + (high - low) * centres(count, box)


def cut(frames: Tensor, box: Tensor, width: int, height: int) -> Tensor:
    """Antialiased crops from float frames [batch, 3, rows, columns], as [batch, h, w, 3]."""
    shares = (box[:, 2:] - box[:, :2]).amax(0).tolist()
    shrink = max(shares[0] * frames.shape[3] / width, shares[1] * frames.shape[2] / height)
    samples = max(1, math.ceil(shrink - 1e-3))
    x, y = spread(box, 0, width * samples), spread(box, 1, height * samples)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1) * 2 - 1
    fine = F.grid_sample(frames, grid, padding_mode="border", align_corners=False)
    return F.avg_pool2d(fine, samples).permute(0, 2, 3, 1)

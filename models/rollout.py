"""The step loop for batches: every step runs, and exits are simulated afterwards."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import Aim, Box, Geometry
from foveate.models import crops
from foveate.models.contract import Step, StepModel


class Fixation(NamedTuple):
    box: Tensor
    crop: Tensor
    detail: Tensor | None


class Frames(Protocol):
    base: Tensor

    def view(self) -> Tensor: ...

    def fixate(self, aim: Tensor) -> Fixation: ...


class HostFrames:
    """Full-resolution frames of any sizes, cut exactly as the camera loop cuts them."""

    def __init__(self, frames: Sequence[Image], geometry: Geometry, device: torch.device) -> None:
        self.frames, self.geometry, self.device = frames, geometry, device
        self.base = torch.tensor([geometry.base(frame) for frame in frames], device=device)

    def view(self) -> Tensor:
        return self._stack([self.geometry.view(frame) for frame in self.frames])

    def fixate(self, aim: Tensor) -> Fixation:
        pairs = zip(self.frames, aim.tolist(), strict=True)
        boxes = [self.geometry.place(frame, Aim(*target)) for frame, target in pairs]
        shares = [box.fractions(frame) for box, frame in zip(boxes, self.frames, strict=True)]
        ratio = self.geometry.detail_ratio
        detail = self._cut([box.inner(ratio) for box in boxes]) if ratio else None
        return Fixation(torch.tensor(shares, device=self.device), self._cut(boxes), detail)

    def _cut(self, boxes: list[Box]) -> Tensor:
        return self._stack(list(map(self.geometry.cut, self.frames, boxes)))

    def _stack(self, pictures: list[Image]) -> Tensor:
        return torch.from_numpy(np.stack(pictures)).to(self.device)


class DeviceFrames:
    """Frames stretched to one size and cut where they are, for training on a GPU."""

    def __init__(self, frames: Tensor, base: Tensor, geometry: Geometry) -> None:
        self.frames, self.base, self.geometry = frames.permute(0, 3, 1, 2).float(), base, geometry

    def whole(self, width: int, height: int) -> Tensor:
        everything = self.base.new_tensor([0, 0, 1, 1]).expand(len(self.base), 4)
        return crops.cut(self.frames, everything, width, height)

    def view(self) -> Tensor:
        return self.whole(*self.geometry.glance_size)

    def fixate(self, aim: Tensor) -> Fixation:
        size, ratio = self.geometry.crop_size, self.geometry.detail_ratio
        box = crops.place(aim.float(), self.base, self.geometry.base_side)
        detail = crops.cut(self.frames, crops.inner(box, ratio), size, size) if ratio else None
        return Fixation(box, crops.cut(self.frames, box, size, size), detail)


# Given the fixation's index and the step before it, an aim in place of the policy's own.
Choose = Callable[[int, Step], Tensor]


def rollout(
    model: StepModel, frames: Frames, choose: Choose | None = None
) -> tuple[list[Step], list[Tensor]]:
    """Every step's outputs, and each fixation's box."""
    steps = [model.glance(frames.view(), frames.base)]
    boxes: list[Tensor] = []
    while (last := steps[-1]).aim is not None:
        index = len(boxes)
        aim = (choose(index, last) if choose else last.aim).detach()
        if choose:
            last = model.redirect(last, aim, frames.base)
        fixation = frames.fixate(aim)
        scale = crops.scale_of(fixation.box, frames.base)
        tokens, detail = model.encode(fixation.crop, scale, last.context), None
        if ratio := model.spec.geometry.detail_ratio:
            assert fixation.detail is not None
            detail = model.encode(fixation.detail, scale * ratio, last.detail_context)
        steps.append(model.head(index, tokens, fixation.box, frames.base, last.state, detail))
        boxes.append(fixation.box)
    return steps, boxes

"""Fitting the stop heads, on rollouts over images that the classifier did not train on."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from foveate.edge.images import Image
from foveate.models import crops
from foveate.models.cache import Cache, Columns, concatenate
from foveate.models.contract import NEVER_STOP, Step, StepModel
from foveate.models.curves import Trace
from foveate.models.descent import minimise
from foveate.models.layers import StopHeads
from foveate.models.rollout import HostFrames, rollout
from foveate.models.targets import Targets

EVEN_GAIN = 0.1  # the expected gain in accuracy at which a gain-based stop score is one half
LEAST_GAIN = 0.002  # keeps the fit finite where looking again never helps


class Rollouts(NamedTuple):
    truth: Tensor
    logits: Tensor  # [images, steps, classes]
    cues: Tensor  # [images, steps, cues]
    scales: Tensor  # [images, fixations]
    boxes: Tensor

    def take(self, rows: Tensor) -> "Rollouts":
        return Rollouts(*(column[rows] for column in self))

    def trace(self, stops: StopHeads | None) -> Trace:
        stop = torch.full_like(self.logits[..., 0], NEVER_STOP)
        if stops:
            stop = stop_logits(stops, self.cues).detach().clamp(NEVER_STOP, -NEVER_STOP)
        columns = self.truth, self.logits, stop.double().sigmoid(), self.scales, self.boxes
        return Trace.of(*(column.cpu().numpy() for column in columns))


def stop_logits(stops: StopHeads, cues: Tensor) -> Tensor:
    return torch.cat([stops(step, cues[:, step]) for step in range(cues.shape[1])], 1)


def rollout_columns(steps: list[Step], boxes: list[Tensor], base: Tensor) -> Columns:
    return {
        "logits": torch.stack([step.logits.float() for step in steps], 1),
        "cues": torch.stack([base[:, :0] if s.cues is None else s.cues.float() for s in steps], 1),
        "scales": torch.cat([base[:, :0], *(crops.scale_of(box, base) for box in boxes)], 1),
        "boxes": torch.stack(boxes, 1) if boxes else base.new_zeros(len(base), 0, 4),
    }


def held_out_rollouts(model: StepModel, targets: Targets, version: object) -> Rollouts:
    """`version` tells these weights from any others that the cache has met."""
    cache: Cache = targets.cache
    geometry = model.eval().spec.geometry

    def compute(photos: list[Image], _: Columns) -> Columns:
        frames = HostFrames([geometry.region(p).window(p) for p in photos], geometry, cache.device)
        return rollout_columns(*rollout(model, frames), frames.base)

    table = cache.table("held-out", "Reading held-out images", version, compute)
    chunks = cache.leading_chunks(targets.classes * (geometry.max_fixations + 1))
    rows = concatenate([table.chunk(c) | {"truth": targets.chunk(c)["truth"]} for c in chunks])
    return Rollouts(**rows)


def cross_fitted(groups: Tensor, answer: Callable[[Tensor, Tensor], Trace]) -> Trace:
    """Each half of the groups is answered by heads that `answer` fits on the other half."""
    ranks = groups.unique(return_inverse=True)[1]
    halves = [(ranks % 2 == half).nonzero()[:, 0] for half in (0, 1)]
    if not len(halves[1]):  # one group, on which the report gives no figure
        return answer(halves[0], halves[0])
    answers = Trace.join([answer(*halves[::-1]), answer(*halves)])
    return answers.take(torch.cat(halves).argsort().cpu().numpy())


def cross_fitted_stops(
    stops: StopHeads,
    rollouts: Rollouts,
    fit: Callable[[StopHeads, Rollouts], None],
    held_out: Cache,
    version: object,
) -> Trace:
    """The held-out images' trace, under stop heads that were not fitted on them."""
    if not stops.enabled:
        return rollouts.trace(stops)

    def answer(taught: Tensor, asked: Tensor) -> Trace:
        heads = copy.deepcopy(stops).requires_grad_(True)
        fit_half = partial(fit, heads, rollouts.take(taught))
        held_out.fitted("stops", (version, taught.tolist()), heads, fit_half)
        return rollouts.take(asked).trace(heads)

    samples = held_out.data.samples[: len(rollouts.truth)]
    return cross_fitted(torch.tensor([held_out.data.groups[s.path] for s in samples]), answer)


def fit_to_correctness(stops: StopHeads, rollouts: Rollouts) -> None:
    """The stop score is the chance that this step's prediction is right."""
    right = rollouts.logits.argmax(2) == rollouts.truth[:, None]
    _fit(stops, rollouts.cues, right[:, :-1].float().clamp(0.005, 0.995))


def fit_to_gain(stops: StopHeads, rollouts: Rollouts, class_weights: Tensor) -> None:
    """The stop score falls with the accuracy that looking again is expected to add.

    Unlike confidence, that also stops on frames which no further look will settle. The last
    step's probabilities stand in for half of each label, which lowers the noise. A rare class
    counts for more.
    """
    predictions = rollouts.logits.argmax(2)
    believed = rollouts.logits[:, -1].softmax(1).gather(1, predictions)
    value = ((predictions == rollouts.truth[:, None]) + believed) / 2
    value = value * class_weights[predictions]
    gain = value.diff(dim=1)
    gain[:, :-1] += gain[:, 1:] / 4  # a look may only pay by showing where to look next
    _fit(stops, rollouts.cues, 1 - LEAST_GAIN - gain.clamp(max=1 - 2 * LEAST_GAIN))
    stops.shared.bias.data -= math.log((1 - EVEN_GAIN) / EVEN_GAIN)


def _fit(stops: StopHeads, cues: Tensor, targets: Tensor) -> None:
    for layer in stops.modules():  # from the stage's own seed, whatever was resumed before it
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    own_weights: list[Tensor] = [p for p in stops.own.parameters() if p.ndim == 2]

    def loss() -> Tensor:
        logits = stop_logits(stops, cues)[:, :-1]
        # Targets may pass 1, where a look did harm; the bound keeps the loss finite then.
        fit = (F.softplus(logits) - targets * logits.clamp(max=8)).mean()
        own = torch.cat(own_weights).square().sum()
        shared = stops.hidden.weight.square().sum() + stops.shared.weight.square().sum()
        return fit + (0.3 * own + 0.02 * shared) / len(cues)

    minimise(stops.parameters(), loss, steps=400, rate=0.03)

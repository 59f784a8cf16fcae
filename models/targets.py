"""What a model is trained towards: labels, a teacher's answers, or both in equal parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from foveate.edge.images import Image
from foveate.models.cache import CHUNK, Cache, Columns, Table, concatenate, select, span
from foveate.models.contract import StepModel
from foveate.models.dataset import empty_class
from foveate.models.folders import match_labels
from foveate.models.rollout import HostFrames, rollout


class Teacher(NamedTuple):
    model: StepModel
    identity: str  # changes when its weights do


def class_weights(labels: Tensor, classes: int, empty: int | None) -> Tensor:
    """Halfway to equal classes: rare ones are heard, and common ones stay more likely."""
    weights = labels.bincount(minlength=classes).clamp(min=1).float().rsqrt()
    weights = weights / weights[labels if empty is None else labels[labels != empty]].mean()
    if empty is not None:  # or empty frames, being common, would be given a name
        weights[empty] = 1
    return weights


def _columns(
    truth: Tensor, probabilities: Tensor, scores: Tensor, weights: Tensor, empty: int | None
) -> Columns:
    return {
        "truth": truth,
        "probabilities": probabilities,
        "scores": scores,
        "weight": weights[truth],
        "is_empty": truth == (-1 if empty is None else empty),
    }


def label_columns(truth: Tensor, classes: int, empty: int | None, counts: Tensor) -> Columns:
    """As `Targets` has them, without a teacher. Only the pictures that `counts` have a weight."""
    one_hot, weights = (
        F.one_hot(truth, classes).float(),
        class_weights(truth[counts], classes, empty),
    )
    found = _columns(truth, one_hot, one_hot, weights, empty)
    return found | {"weight": found["weight"] * counts}


class Targets:
    """Columns: `truth`, `probabilities`, `scores` for least squares, class `weight`, `is_empty`."""

    def __init__(self, cache: Cache, teacher: Teacher | None) -> None:
        self.cache, self.teacher = cache, teacher
        self.classes = len(cache.data.labels)
        self.scored_chunks = cache.leading_chunks(16 * self.classes)  # logits of each step and crop
        self.empty = empty_class(cache.data.labels)
        labels = [sample.label for sample in cache.data.samples]
        self.labels = None if labels[0] is None else torch.tensor(labels, device=cache.device)
        self.taught = self._ask(teacher) if teacher else None
        self.class_weights = torch.ones(self.classes, device=cache.device)
        if self.labels is not None:
            self.class_weights = class_weights(self.labels, self.classes, self.empty)

    def __repr__(self) -> str:
        return f"Targets({self.taught})"

    def _ask(self, teacher: Teacher) -> Table:
        model, cache = teacher.model.to(self.cache.device), self.cache
        spec, labels = model.spec, cache.data.labels
        same = labels == spec.labels
        shared = slice(None) if same else match_labels(labels, spec.labels, spec.label_ids)

        def compute(frames: list[Image], _: Columns) -> Columns:
            with cache.accelerator.autocast():
                steps, _boxes = rollout(model, HostFrames(frames, spec.geometry, cache.device))
            return {"logits": steps[-1].logits[:, shared].float()}

        return cache.table("teacher", "Asking the teacher", teacher.identity, compute)

    def chunk(self, chunk: int) -> Columns:
        probabilities, scores = [], []
        if self.taught:
            logits = self.taught.chunk(chunk)["logits"]
            truth, centred = logits.argmax(1), logits - logits.mean(1, keepdim=True)
            probabilities.append(logits.softmax(1))
            # Beside one-hot labels the teacher's scores must be of the same size.
            size = 1 if self.labels is None else centred.amax(1, keepdim=True).clamp(min=1)
            scores.append(centred / size)
        if self.labels is not None:
            truth = self.labels[span(chunk)]
            probabilities.append(F.one_hot(truth, self.classes).float())
            scores.append(probabilities[-1])
        means = torch.stack(probabilities).mean(0), torch.stack(scores).mean(0)
        return _columns(truth, *means, self.class_weights, self.empty)

    def leading(self, rows: int) -> Columns:
        parts = [self.chunk(chunk) for chunk in range(math.ceil(rows / CHUNK))]
        return select(concatenate(parts), slice(rows))

    def rows(self, rows: Sequence[int]) -> Columns:
        chunks = {chunk: self.chunk(chunk) for chunk in {row // CHUNK for row in rows}}
        return concatenate(
            [select(chunks[r // CHUNK], slice(r % CHUNK, r % CHUNK + 1)) for r in rows]
        )

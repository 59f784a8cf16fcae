"""Fits a reader's classifier, and answers for the training images out of fold."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from foveate.models.cache import CHUNK, span
from foveate.models.descent import best_sharpness
from foveate.models.edge_preset.reader import Reader
from foveate.models.edge_preset.ridge import FoldClassifiers, Rows
from foveate.models.targets import Targets

# For a chunk: features [images, views, features], and how well each view shows the subject.
Views = Callable[[int], tuple[Tensor, Tensor]]
# Logits for a chunk's features, from classifiers that did not see its images.
HeldOut = Callable[[int, Tensor], Tensor]


def fit_classifier(reader: Reader, views: Views, targets: Targets, version: object) -> HeldOut:
    if reader.keeps_classifier:
        return lambda _, logits: logits
    cache = targets.cache
    classifiers = FoldClassifiers(reader.blocks, targets.classes).to(cache.device)

    def held_out(chunk: int, features: Tensor) -> Tensor:
        return classifiers.out_of_fold(features, cache.folds(span(chunk)))

    def stream() -> Iterator[Rows]:
        for start in range(0, len(cache.data.samples), CHUNK):
            chunk = start // CHUNK
            (features, shown), target = views(chunk), targets.chunk(chunk)
            weights = shown / shown.sum(1, keepdim=True) * target["weight"][:, None]
            yield Rows(features, weights, target["scores"], cache.folds(span(chunk)))

    @torch.no_grad()
    def fit() -> None:
        classifiers.fit(stream())
        logits, probabilities = [], []
        for chunk in cache.leading_chunks(targets.classes):
            features, shown = views(chunk)
            logits.append(held_out(chunk, features[range(len(shown)), shown.argmax(1)]))
            probabilities.append(targets.chunk(chunk)["probabilities"])
        classifiers.sharpen(best_sharpness(torch.cat(logits), torch.cat(probabilities)))

    cache.fitted("classifier", (version, targets), classifiers, fit)
    classifiers.install(reader.classifier)
    return held_out


def inherit_classifier(reader: Reader, targets: Targets) -> HeldOut | None:
    """Takes the teacher's classifier, where it reads this very encoder and labels are not used.

    A few hundred images pin down a teacher's borderline cases less well than its weights do.
    """
    if targets.teacher is None or targets.labels is not None or reader.keeps_classifier:
        return None
    for other in targets.teacher.model.modules():
        if (
            isinstance(other, Reader)
            and not other.keeps_classifier
            and _same_encoder(reader, other)
        ):
            reader.classifier.load_state_dict(other.classifier.state_dict())
            return lambda _, features: reader.classifier(features).detach()
    return None


def _same_encoder(ours: Reader, theirs: Reader) -> bool:
    """Position embeddings aside, which are resampled for each input size."""
    a, b = (reader.encoder.state_dict() for reader in (ours, theirs))
    return a.keys() == b.keys() and all(torch.equal(a[n], b[n]) for n in a if "pos_embed" not in n)

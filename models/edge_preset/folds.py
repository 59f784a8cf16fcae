"""Cross-validation of the whole method: whatever learns from labels is fitted once for each fold.

Fit number f has never met fold f, and alone answers for its images. The last fit has met every
image, and goes into the checkpoint.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from foveate.edge.progress import track
from foveate.models.cache import Cache, Columns, Table, span
from foveate.models.edge_preset.familiarity import Prototypes
from foveate.models.edge_preset.model import Looker
from foveate.models.edge_preset.ridge import PENALTIES, PRESENCE_PENALTIES, Ridge, Rows, fit_ridge
from foveate.models.grouping import FOLDS
from foveate.models.targets import Targets

FITS, FINAL = FOLDS + 1, FOLDS
Head = TypeVar("Head", bound=nn.Module)
# From a chunk's columns and the fit: features [images, views, width], weights and targets.
Views = Callable[[Columns, int], tuple[Tensor, Tensor, Tensor]]


def fit_each(
    cache: Cache,
    doing: str,
    made_from: object,
    new: Callable[[], Head],
    fit: Callable[[Head, int], None],
) -> tuple[list[Head], str]:
    """A head for each fit, and their version."""
    heads, versions, name = [], [], doing.lower().replace(" ", "-")
    for number in track(range(FITS), doing, FITS):
        torch.manual_seed(cache.seed)
        heads.append(head := new().to(cache.device).eval())
        fit_one = lambda: fit(head, number)  # noqa: B023, E731
        versions.append(cache.fitted(name, (made_from, number), head, fit_one))
    return heads, versions[FINAL]


def rows_of(known: Columns, folds: Tensor, views: Views, fit: int) -> Rows:
    """What a fit learns from. `known` has the targets too."""
    features, weights, wanted = views(known, fit)
    weights = weights * (known["weight"] * (folds != fit))[:, None]
    return Rows(features, weights, wanted.expand(*weights.shape, -1), folds)


def stream(targets: Targets, tables: tuple[Table, ...], views: Views, fit: int) -> Iterator[Rows]:
    for chunk in range(tables[0].chunks):
        known = targets.chunk(chunk)
        known |= {name: c for table in tables for name, c in table.chunk(chunk).items()}
        yield rows_of(known, targets.cache.folds[span(chunk)], views, fit)


def fit_classifiers(
    targets: Targets,
    doing: str,
    tables: tuple[Table, ...],
    blocks: list[int],
    outputs: int,
    views: Views,
    penalties: tuple[float, ...] = PENALTIES,
) -> tuple[list[Ridge], str]:
    return fit_each(
        targets.cache,
        doing,
        (tables, targets, penalties),
        lambda: Ridge(sum(blocks), outputs),
        lambda layer, fit: fit_ridge(layer, blocks, stream(targets, tables, views, fit), penalties),
    )


class Heads(NamedTuple):
    """Those of each fit, for the glance or for the crops."""

    classifiers: Sequence[nn.Linear]  # none where the encoder keeps its own
    presences: Sequence[nn.Linear]
    prototypes: Sequence[Prototypes]


class Looks(NamedTuple):
    """What the glance or the fixations read in each image, and each fit's heads for that."""

    table: Table
    classifiers: list[Ridge]
    presences: list[Ridge]
    prototypes: list[Prototypes]
    version: str

    @property
    def heads(self) -> Heads:
        return Heads(self.classifiers, self.presences, self.prototypes)


def fit_heads(
    name: str,
    looker: Looker,
    tables: tuple[Table, ...],
    targets: Targets,
    by_class: Views,
    by_presence: Views,
) -> Looks:
    """Which class a picture shows if it shows a subject, and whether it does."""
    parts = looker.parts
    presences, version = fit_classifiers(
        targets,
        f"Teaching the {name} what is nothing",
        tables,
        parts,
        1,
        by_presence,
        PRESENCE_PENALTIES,
    )
    if looker.keeps_classifier:
        return Looks(tables[0], [], presences, [], version)
    classifiers, _ = fit_classifiers(
        targets, f"Teaching the {name} the classes", tables, parts, targets.classes, by_class
    )
    prototypes = looker.familiarity.fit(lambda: stream(targets, tables, by_class, FINAL))
    return Looks(tables[0], classifiers, presences, prototypes, version)


def own_fit(each: Tensor, folds: Tensor) -> Tensor:
    """From [images, fits, ...], what each image's own held-out fit gives."""
    return each[torch.arange(len(folds)), folds]


@torch.no_grad()
def out_of_fold(layers: Sequence[nn.Linear], features: Tensor, folds: Tensor) -> Tensor:
    return own_fit(torch.stack([layer(features) for layer in layers], 1), folds)


@torch.no_grad()
def install(classifier: nn.Module, fitted: nn.Linear, factor: Tensor | float = 1.0) -> None:
    classifier.load_state_dict({name: factor * p for name, p in fitted.named_parameters()})

"""Finding the subject in the static network's cells, with or without boxes.

A classifier that must pool a whole frame through attention learns to attend to the subject, if
it has many frames. With few, or with few sites, it learns the background by heart. So attention
is also drawn to a prior: the user's boxes, else what differs from other frames of the same view,
else the one kind of cell that best tells the classes apart.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.cache import CHUNK, Columns, Table
from foveate.models.crops import centres
from foveate.models.descent import minimise
from foveate.models.edge_preset.reader import Reader, attention_pool, cells_of
from foveate.models.targets import Targets

STEPS, BATCH = 200, 32
CLUSTERS, CLUSTERED_CELLS, CLUSTERED_IMAGES = 256, 40_000, 512
CLUSTER_SHARPNESS, CANDIDATES, REFINEMENTS = 20.0, 4, 3
LEAST_FOR_A_CLASS = 3  # images on average, below which no cluster can be judged
CLUSTER_TRUST = 0.25  # of a prior that comes from a cluster, beside the labels


def fisher_ratio(pooled: Tensor, truth: Tensor) -> Tensor:
    """For [images, candidates, width], the share of each one's variance that is between classes."""
    pooled = pooled - pooled.mean(0)
    members = F.one_hot(truth.unique(return_inverse=True)[1]).float()
    between = (members / members.sum(0).sqrt()).T @ pooled.flatten(1)
    return between.view(-1, *pooled.shape[1:]).square().sum((0, 2)) / (
        pooled.square().sum((0, 2)) + 1e-9
    )


def _attention(scores: Tensor) -> Tensor:
    return (2 * scores / (scores.std() + 1e-9)).softmax(1)


class Clusters:
    """Kinds of cell, by k-means. No label has a part in them."""

    def __init__(self, cells: Tensor) -> None:
        """`cells` are [images, cells, width]."""
        every, chance = cells.flatten(0, 1), torch.Generator().manual_seed(0)
        sample = every[torch.randperm(len(every), generator=chance)[:CLUSTERED_CELLS]].float()
        self._mean = sample.mean(0)
        values, vectors = torch.linalg.eigh((sample - self._mean).T.cov())
        # Half whitened, so that rare things get clusters of their own.
        self._basis = vectors * (values.clamp(min=0) + values.mean() / 10 + 1e-9) ** -0.25
        sample = self._embed(sample)
        self._centres = sample[:CLUSTERS]
        for _ in range(10):
            nearest = (sample @ self._centres.T).argmax(1)
            self._centres = F.normalize(
                torch.zeros_like(self._centres).index_add(0, nearest, sample)
            )
        spread = sample.T @ sample / len(sample)
        self._precision = (spread + torch.eye(len(spread)).to(spread) / len(spread)).inverse()
        self._cells = cells.new_empty(
            min(len(cells), CLUSTERED_IMAGES), *cells.shape[1:], dtype=torch.float
        )
        for part, source in zip(self._cells.split(CHUNK), cells.split(CHUNK), strict=False):
            part.copy_(self._embed(source[: len(part)].float()))
        self._pooled = torch.cat([
            (CLUSTER_SHARPNESS * self._centres @ part.mT).softmax(2) @ part
            for part in self._cells.split(CHUNK)
        ])  # fmt: skip

    def _embed(self, cells: Tensor) -> Tensor:
        return F.normalize((cells - self._mean) @ self._basis, dim=-1)

    def subject(self, truth: Tensor, rows: Tensor, is_empty: Tensor) -> Tensor:
        """Attention, on the first images, to the kind that best separates the classes in `rows`."""
        rows = rows[rows < len(self._cells)]
        weights = (truth[rows].bincount()[truth[rows]].rsqrt() * ~is_empty[rows])[:, None]

        def pooled(attention: Tensor) -> Tensor:
            return (attention[:, None] @ self._cells)[rows]

        def refined(direction: Tensor) -> Tensor:
            """Linear discriminant analysis of the attended cells against all others."""
            for _ in range(REFINEMENTS):
                attended = pooled(_attention(self._cells @ direction))[:, 0]
                direction = self._precision @ (attended * weights).sum(0)
            return _attention(self._cells @ direction)

        ranked = fisher_ratio(self._pooled[rows], truth[rows]).argsort(descending=True)
        found = [refined(self._centres[cluster]) for cluster in ranked[:CANDIDATES]]
        return max(found, key=lambda attention: float(fisher_ratio(pooled(attention), truth[rows])))


def _box_mask(corners: Tensor, rows: int, columns: int) -> Tensor:
    """How much of each cell the boxes cover."""

    def covered(axis: int, count: int) -> Tensor:
        middle, low, high = (
            centres(count, corners),
            corners[:, axis, None],
            corners[:, axis + 2, None],
        )
        return ((middle + 0.5 / count).minimum(high) - (middle - 0.5 / count).maximum(low)).relu()

    return covered(1, rows).T @ covered(0, columns)


def change_map(change: Tensor, rows: int, columns: int) -> Tensor:
    return F.adaptive_avg_pool2d(change.float()[None], (rows, columns))[0]


class Lessons:
    """What attention is fitted on: the survey's first images, in memory."""

    def __init__(self, reader: Reader, survey: Table, targets: Targets) -> None:
        self.reader, self.survey, self.targets = reader, survey, targets

    @cached_property
    def cells(self) -> Tensor:
        (level,) = (c for name, c in self.survey.leading().items() if name != "summary")
        cells = level.view(len(level), *level.shape[2:], level.shape[1])  # in the same memory
        for part, source in zip(cells.split(CHUNK), level.split(CHUNK), strict=True):
            part.copy_(cells_of(source.float()))
        return cells

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.cells.flatten(1, 2))

    @cached_property
    def known_priors(self) -> Tensor:
        data, (count, rows, columns, _) = self.targets.cache.data, self.cells.shape
        priors = torch.zeros(count, rows, columns)
        for prior, (path, _label) in zip(priors, data.samples, strict=False):
            if path in data.subjects:
                corners = torch.tensor([subject.corners for subject in data.subjects[path]])
                prior.copy_(_box_mask(corners, rows, columns))
            elif path in data.changes:
                change = change_map(torch.from_numpy(data.changes[path]), rows, columns)
                prior.copy_((change - change.max() / 2).relu())
        return F.normalize(priors.flatten(1), p=1).to(self.cells.device)

    def priors(self, rows: Tensor, wanted: Columns) -> Tensor:
        """[images, cells], from the labels of `rows` alone."""
        data, priors, shown = self.targets.cache.data, self.known_priors, ~wanted["is_empty"]
        least = LEAST_FOR_A_CLASS * len(wanted["truth"][rows].unique())
        if min(len(rows), CLUSTERED_IMAGES) >= least and priors[rows].sum() < shown[rows].sum() / 2:
            clustered = CLUSTER_TRUST * self.clusters.subject(wanted["truth"], rows, ~shown)
            clustered = F.pad(clustered, (0, 0, 0, len(priors) - len(clustered)))
            has_boxes = [[sample.path in data.subjects] for sample in data.samples[: len(priors)]]
            priors = priors.where(torch.tensor(has_boxes, device=priors.device), clustered)
        return priors * shown[:, None]

    def fit(self, probe: nn.Linear, fit: int, guided: bool) -> None:
        cells, reader = self.cells, self.reader
        wanted = self.targets.leading(len(cells))
        rows = (self.targets.cache.folds[: len(cells)] != fit).nonzero()[:, 0]
        priors = self.priors(rows, wanted) if guided else 0 * self.known_priors
        classifier = nn.Linear(probe.in_features, self.targets.classes).to(cells.device)
        parameters = [*probe.parameters(), *classifier.parameters()]
        for parameter in parameters:
            nn.init.zeros_(parameter)
        if reader.keeps_classifier:
            classifier, parameters = reader.encoder.get_classifier(), list(probe.parameters())

        def loss() -> Tensor:
            batch = rows[torch.randint(len(rows), (BATCH,))]
            where = probe(chosen := cells[batch].float())
            logits = classifier(F.dropout(attention_pool(chosen, where), 0.2))
            astray = -(priors[batch] * where.flatten(1).log_softmax(1)).sum(1).mean()
            return F.cross_entropy(logits, wanted["probabilities"][batch]) + astray

        minimise(
            parameters, loss, STEPS, rate=0.001 if reader.keeps_classifier else 0.01, decay=0.1
        )

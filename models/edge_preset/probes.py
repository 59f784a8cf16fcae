"""Finding the subject from image labels alone.

A classifier that must pool a whole frame through attention learns to attend to the subject.
That attention is the focus encoder's probe, and its maps teach the glance's probe.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.cache import Table
from foveate.models.descent import minimise
from foveate.models.edge_preset.reader import Reader, attention_pool
from foveate.models.targets import Targets

STEPS = 250
STATISTICS_CHUNKS = 16
# The map's logit for an ordinary cell and for a frame's best one.
BACKGROUND_LOGIT, PEAK_LOGIT = -3.6, 4.4


def _shuffled_chunks(table: Table) -> Iterator[int]:
    while True:
        yield from torch.randperm(table.chunks).tolist()


def fit_attention(reader: Reader, survey: Table, targets: Targets) -> None:
    (probe,) = reader.probe
    assert isinstance(probe, nn.Linear)
    classifier = nn.Linear(probe.in_features, targets.classes).to(survey.device)
    parameters = [*probe.parameters(), *classifier.parameters()]
    for parameter in parameters:
        nn.init.zeros_(parameter)
    if reader.keeps_classifier:
        classifier, parameters = reader.encoder.get_classifier(), list(probe.parameters())
    chunks = _shuffled_chunks(survey)

    def loss() -> Tensor:
        chunk = next(chunks)
        cells = survey.chunk(chunk)["cells"]
        pooled = F.dropout(attention_pool(cells, probe(cells)), 0.2)
        return F.cross_entropy(classifier(pooled), targets.chunk(chunk)["probabilities"])

    minimise(parameters, loss, STEPS, rate=0.001 if reader.keeps_classifier else 0.01, decay=0.1)
    with torch.no_grad():
        where = _leading_maps(reader, survey)
        usual, peak = where.median(), where.amax(1).median()
        gain = (PEAK_LOGIT - BACKGROUND_LOGIT) / (peak - usual).clamp(min=0.1)
        probe.weight *= gain
        probe.bias.copy_((probe.bias - usual) * gain + BACKGROUND_LOGIT)
        reader.sharpness.copy_(1 / gain)


def _leading_maps(reader: Reader, survey: Table) -> Tensor:
    chunks = itertools.islice(survey, STATISTICS_CHUNKS)
    return torch.cat([reader.probe(chunk["cells"]).flatten(1) for chunk in chunks])


@torch.no_grad()
def attended_share(reader: Reader, survey: Table) -> float:
    """The share of a typical frame that attention spreads over."""
    attention = (_leading_maps(reader, survey) * reader.sharpness).softmax(1)
    return float(torch.special.entr(attention).sum(1).exp().median()) / attention.shape[1]


def fit_glance_probe(glancer: Reader, glances: Table, surveyor: Reader, survey: Table) -> None:
    chunks = _shuffled_chunks(glances)

    def loss() -> Tensor:
        chunk = next(chunks)
        with torch.no_grad():
            subject = surveyor.probe(survey.chunk(chunk)["cells"])[..., 0].sigmoid()
        where = glancer.probe(glances.chunk(chunk)["cells"])[..., 0]
        target = F.adaptive_avg_pool2d(subject, where.shape[1:])
        return F.binary_cross_entropy_with_logits(where, target)

    hidden, last = (layer for layer in glancer.probe if isinstance(layer, nn.Linear))
    hidden.reset_parameters()
    last.reset_parameters()
    nn.init.constant_(last.bias, BACKGROUND_LOGIT)
    minimise(glancer.probe.parameters(), loss, STEPS, rate=0.003, decay=0.1)

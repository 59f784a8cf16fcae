"""Teaches the glance what one site's objects look like, with the image tower as the teacher."""

from typing import NamedTuple

import msgspec
import torch
from torch import Tensor
from torch.nn import functional as F

from foveate.edge.images import Image
from foveate.models import machine
from foveate.models.curves import Trace
from foveate.models.footage import Sighting
from foveate.models.spec import WordsShape
from foveate.models.words.crops import read_all
from foveate.models.words.model import LEAST_PROBABILITY, Site, WordsModel

TRACK_WEIGHT = 1 / 3  # of an object's other views, in the label of each
SCENERY_PRIOR = 5.0  # added to the logit of `none`, where tracking found no object
SIMILARITIES = [step / 100 for step in range(55, 101, 3)]  # that a glance may be asked to reach
PRECISION = 0.95  # of the glances that stop


class Lessons(NamedTuple):
    """The teacher's readings. Each tensor has a row for each picture."""

    pictures: list[Image]
    subjects: Tensor  # the same number for all pictures of one object
    embeddings: Tensor
    probabilities: Tensor
    features: Tensor  # the glance's


@torch.no_grad()
def read(model: WordsModel, sightings: list[Sighting]) -> Lessons:
    geometry, pictures = model.spec.geometry, [sighting.picture for sighting in sightings]
    numbers = {name: n for n, name in enumerate(dict.fromkeys(s.subject for s in sightings))}
    subjects = torch.tensor([numbers[sighting.subject] for sighting in sightings])
    with torch.autocast("cpu", enabled=machine.has_bfloat16()):
        embeddings = read_all(model.focus, pictures, geometry.crop_size, "Labelling")
    probabilities, familiarity = model.read(embeddings)
    own, same = (probabilities + LEAST_PROBABILITY).log(), subjects[:, None] == subjects
    logits = own.lerp(same.float() @ own / same.sum(1, keepdim=True), TRACK_WEIGHT)
    logits[:, -1] += SCENERY_PRIOR * torch.tensor([s.is_scenery for s in sightings])
    probabilities = (logits * familiarity).softmax(1)  # so that a stranger settles no glance
    features = read_all(model.glancer, pictures, geometry.glance_size[0], "Glancing")
    return Lessons(pictures, subjects, embeddings, probabilities, features)


def _apart(model: WordsModel, lessons: Lessons) -> Tensor | None:
    """For each picture, the prototypes of other objects than its own."""
    if not model.site.is_taught:
        return None
    return lessons.subjects[:, None] != lessons.subjects.repeat(2)


@torch.no_grad()
def trace(model: WordsModel, lessons: Lessons) -> Trace:
    """Each object is left out of what its own glance knows. Every fixation repeats its view."""
    steps = [model.begin(lessons.features, _apart(model, lessons))]
    nothing = torch.empty(0)
    for index in range(model.spec.geometry.max_fixations):
        steps.append(model.head(index, lessons.embeddings, nothing, nothing, steps[-1].state))
    logits = torch.stack([step.logits for step in steps], 1)
    scores = torch.cat([step.stop for step in steps], 1).sigmoid()
    scales = torch.ones_like(scores[:, 1:])
    whole = scales[..., None] * torch.tensor([0, 0, 1, 1])
    columns = logits[:, -1].argmax(1), logits, scores, scales, whole
    return Trace.of(*(column.numpy() for column in columns))


def agrees(model: WordsModel, answers: Tensor, lessons: Lessons) -> Tensor:
    """With the teacher, or at least within one of its groups."""
    return (model.groups[answers] * model.groups[lessons.probabilities.argmax(1)]).any(1)


@torch.no_grad()
def teach(model: WordsModel, lessons: Lessons, tau: float) -> None:
    """Each picture and its mirror image become prototypes for a nearest-neighbour vote."""
    mirrored = [picture[:, ::-1] for picture in lessons.pictures]
    side = model.spec.geometry.glance_size[0]
    features = torch.cat([lessons.features, read_all(model.glancer, mirrored, side, "Mirroring")])
    site = model.site = Site(len(features), model.glancer.width, len(model.spec.labels))
    site.prototypes.copy_(F.normalize(features - model.glancer.centre))
    site.labels.copy_(lessons.probabilities.repeat(2, 1))
    shape = model.spec.shape
    assert isinstance(shape, WordsShape)
    shape = msgspec.structs.replace(shape, prototypes=len(features))
    model.spec = msgspec.structs.replace(model.spec, shape=shape)
    is_sure = model.certainty(lessons.probabilities)[:, 0] >= tau  # the rest prove nothing
    for similarity in SIMILARITIES:
        site.least_similarity.fill_(similarity)
        glance = model.begin(lessons.features, _apart(model, lessons))
        stops = (glance.stop[:, 0].sigmoid() >= tau) & is_sure
        if agrees(model, glance.logits.argmax(1), lessons)[stops].sum() >= PRECISION * stops.sum():
            break

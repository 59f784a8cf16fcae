"""The network for classes in words, behind the step contract."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models import hub
from foveate.models.contract import Step, StepModel
from foveate.models.layers import Normalize
from foveate.models.spec import Spec, WordsShape
from foveate.models.words.towers import ImageTower

PROJECTION_RANK = 128
SCALES = (1.0, 0.85, 1.0, 0.85)  # of the window, for each fixation
LEAST_PROBABILITY = 1e-3  # so that one bad view cannot veto a class
GLANCE_TRUST = 0.6  # the highest stop score of a glance that has not been taught the site
STRANGER_WEIGHT = 0.1  # of its phrases, since a class that is named is the likelier one
PATIENCE = 0.6  # added to the stop logit for each further fixation
VOTE_SHARPNESS, FAMILIARITY_SHARPNESS = 25.0, 40.0  # for each unit of cosine similarity
SECONDING = 4.0  # extra weight for a vote that the general glance shares
CORROBORATION = 0.2  # of similarity, that the general glance's agreement stands in for


class Glancer(nn.Module):
    """A cheap encoder, and a low-rank map from its features to the image tower's embeddings."""

    centre: Tensor  # the mean features of many different crops

    def __init__(self, name: str, side: int, width: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = hub.create(name, (side, side), pretrained)
        self.encoder.conv_head = self.encoder.classifier = nn.Identity()
        configuration = self.encoder.pretrained_cfg
        self.normalize = Normalize(configuration["mean"], configuration["std"])
        self.width: int = self.encoder.num_features
        self.register_buffer("centre", torch.zeros(self.width))
        self.projection = nn.Sequential(
            nn.Linear(self.width, PROJECTION_RANK, bias=False), nn.Linear(PROJECTION_RANK, width)
        )

    def forward(self, pictures: Tensor) -> Tensor:
        return self.encoder.forward_features(self.normalize(pictures)).mean((2, 3))


class Site(nn.Module):
    """Pictures from one site, as the glance's features and the image tower's answers."""

    prototypes: Tensor
    labels: Tensor
    least_similarity: Tensor  # to one of them, from which a picture is familiar

    def __init__(self, count: int, width: int, classes: int) -> None:
        super().__init__()
        self.is_taught = count > 0
        self.register_buffer("prototypes", torch.zeros(count, width))
        self.register_buffer("labels", torch.zeros(count, classes))
        self.register_buffer("least_similarity", torch.ones(()))


class WordsModel(StepModel):
    phrases: Tensor  # [phrases, width]: text embeddings
    classes: Tensor  # [phrases, classes]: each phrase's weight in its class; a stranger has none
    groups: Tensor  # [classes, classes + groups]: each class by itself, then each group

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__(spec)
        shape, geometry, count = spec.shape, spec.geometry, len(spec.labels)
        assert isinstance(shape, WordsShape)
        self.focus = ImageTower(shape.image_text_model, geometry.crop_size, pretrained)
        width = self.focus.width
        self.glancer = Glancer(shape.glance_encoder, geometry.glance_size[0], width, pretrained)
        self.site = Site(shape.prototypes, self.glancer.width, count)
        self.register_buffer("phrases", torch.zeros(shape.phrases, width))
        self.register_buffer("classes", torch.zeros(shape.phrases, count))
        alone = torch.eye(count)
        together = [alone[:, members].sum(1, keepdim=True) for members in spec.groups.values()]
        self.register_buffer("groups", torch.cat([alone, *together], 1), persistent=False)

    def read(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's probability, which is the weighted sum over its phrases.

        And the familiarity: the probability of any class, and not of a stranger of their kind.
        """
        chances = (F.normalize(embeddings) @ self.phrases.T).softmax(1)
        sums, is_stranger = chances @ self.classes, self.classes.sum(1) == 0
        own = sums.sum(1, keepdim=True)
        strange = STRANGER_WEIGHT * (chances * is_stranger).sum(1, keepdim=True)
        return sums / own, own / (own + strange)

    def zero_shot(self, embeddings: Tensor) -> Tensor:
        return self.read(embeddings)[0]

    def certainty(self, probabilities: Tensor) -> Tensor:
        """Doubt within a group counts for half, since it does not lose the visit."""
        best = probabilities.amax(1, keepdim=True)
        return (best + (probabilities @ self.groups).amax(1, keepdim=True)) / 2

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        return self.begin(self.glancer(overview))

    def begin(self, features: Tensor, allowed: Tensor | None = None) -> Step:
        """What is familiar at the site is named by its nearest prototypes, of those `allowed`."""
        probabilities = self.zero_shot(self.glancer.projection(features))
        trusted = GLANCE_TRUST * probabilities
        if self.site.is_taught:
            similarities = F.normalize(features - self.glancer.centre) @ self.site.prototypes.T
            similarities = similarities if allowed is None else similarities.where(allowed, -1)
            vote = (VOTE_SHARPNESS * similarities).softmax(1) @ self.site.labels
            support = ((vote @ self.groups) * (probabilities @ self.groups)).amax(1, keepdim=True)
            vote = vote * (1 + SECONDING * probabilities)
            vote = vote / vote.sum(1, keepdim=True)
            likeness = similarities.amax(1, keepdim=True) + CORROBORATION * support
            familiarity = (
                FAMILIARITY_SHARPNESS * (likeness - self.site.least_similarity)
            ).sigmoid()
            probabilities, trusted = (
                p + familiarity * (vote - p) for p in (probabilities, trusted)
            )
        logits = (probabilities + LEAST_PROBABILITY).log()
        return Step(
            F.pad(0 * logits, (0, 1)), logits, _logit(self.certainty(trusted)), _aim(0, logits)
        )

    def encode(self, crop: Tensor, scale: Tensor, context: Tensor | None = None) -> Tensor:
        return self.focus(crop)

    def head(
        self,
        index: int,
        tokens: Tensor,
        box: Tensor,
        base: Tensor,
        state: Tensor,
        detail: Tensor | None = None,
    ) -> Step:
        """The fixations' log-probabilities are averaged. The glance's, being weaker, are not."""
        probabilities, familiarity = self.read(tokens)
        seen = (probabilities + LEAST_PROBABILITY).log(), familiarity
        mean = (state := state + torch.cat(seen, 1)) / (index + 1)
        logits, familiarity = mean[:, :-1], mean[:, -1:]
        stop = _logit(self.certainty(logits.softmax(1)) * familiarity) + PATIENCE * index
        is_last = index + 1 == self.spec.geometry.max_fixations
        aim = None if is_last else _aim(index + 1, logits)
        return Step(state, logits, stop, aim, familiarity=familiarity)


def _logit(score: Tensor) -> Tensor:
    return (score + LEAST_PROBABILITY).log() - (1 + LEAST_PROBABILITY - score).log()


def _aim(index: int, logits: Tensor) -> Tensor:
    """The middle of the window, where tracking has put the object."""
    return 0 * logits[:, :1] + logits.new_tensor([0.5, 0.5, SCALES[index]])

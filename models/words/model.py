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
PATIENCE = 0.6  # added to the stop logit for each further fixation
UNTAUGHT = 20.0  # the logit of "unfamiliar" before there is a site


class Glancer(nn.Module):
    """A cheap encoder, and a low-rank map from its features to the image tower's embeddings."""

    def __init__(self, name: str, side: int, width: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = hub.create(name, (side, side), pretrained)
        self.encoder.conv_head = self.encoder.classifier = nn.Identity()
        configuration = self.encoder.pretrained_cfg
        self.normalize = Normalize(configuration["mean"], configuration["std"])
        self.width: int = self.encoder.num_features
        self.projection = nn.Sequential(
            nn.Linear(self.width, PROJECTION_RANK, bias=False), nn.Linear(PROJECTION_RANK, width)
        )

    def forward(self, pictures: Tensor) -> Tensor:
        return self.encoder.forward_features(self.normalize(pictures)).mean((2, 3))


class WordsModel(StepModel):
    phrases: Tensor  # [phrases, width]: text embeddings
    classes: Tensor  # [phrases, classes]: which class each phrase stands for
    groups: Tensor  # [classes, classes + groups]: each class by itself, then each group

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__(spec)
        shape, geometry, count = spec.shape, spec.geometry, len(spec.labels)
        assert isinstance(shape, WordsShape)
        self.focus = ImageTower(shape.image_text_model, geometry.crop_size, pretrained)
        width = self.focus.width
        self.glancer = Glancer(shape.glance_encoder, geometry.glance_size[0], width, pretrained)
        self.site = nn.Linear(self.glancer.width, count + 1)  # the last is "unfamiliar"
        nn.init.zeros_(self.site.weight)
        self.site.bias.data = F.one_hot(torch.tensor(count), count + 1) * UNTAUGHT
        self.register_buffer("phrases", torch.zeros(shape.phrases, width))
        self.register_buffer("classes", torch.zeros(shape.phrases, count))
        alone = torch.eye(count)
        together = [alone[:, members].sum(1, keepdim=True) for members in spec.groups.values()]
        self.register_buffer("groups", torch.cat([alone, *together], 1), persistent=False)

    def zero_shot(self, embeddings: Tensor) -> Tensor:
        """Each class's probability: the sum over its phrases."""
        return (F.normalize(embeddings) @ self.phrases.T).softmax(1) @ self.classes

    def certainty(self, probabilities: Tensor) -> Tensor:
        """Doubt within a group counts for half, since it does not lose the visit."""
        best = probabilities.amax(1, keepdim=True)
        return (best + (probabilities @ self.groups).amax(1, keepdim=True)) / 2

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        return self.begin(self.glancer(overview))

    def begin(self, features: Tensor) -> Step:
        """What the site has taught comes first. What is unfamiliar there is left to the words."""
        general = self.zero_shot(self.glancer.projection(features))
        taught = self.site(features).softmax(1)
        probabilities = taught[:, :-1] + taught[:, -1:] * general
        score = self.certainty(taught[:, :-1] + GLANCE_TRUST * taught[:, -1:] * general)
        logits = (probabilities + LEAST_PROBABILITY).log()
        return Step(0 * logits, logits, _logit(score), _aim(0, logits))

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
        state = state + (self.zero_shot(tokens) + LEAST_PROBABILITY).log()
        logits = state / (index + 1)
        stop = _logit(self.certainty(logits.softmax(1))) + PATIENCE * index
        is_last = index + 1 == self.spec.geometry.max_fixations
        return Step(state, logits, stop, None if is_last else _aim(index + 1, logits))


def _logit(score: Tensor) -> Tensor:
    return (score + LEAST_PROBABILITY).log() - (1 + LEAST_PROBABILITY - score).log()


def _aim(index: int, logits: Tensor) -> Tensor:
    """The middle of the window, where tracking has put the object."""
    return 0 * logits[:, :1] + logits.new_tensor([0.5, 0.5, SCALES[index]])

"""The step contract in torch, batched. Both presets implement it."""

import hashlib
from typing import NamedTuple, TypeGuard

from torch import Tensor, nn

from foveate.models.spec import Spec

NEVER_STOP = -30.0


class Step(NamedTuple):
    state: Tensor
    logits: Tensor
    stop: Tensor
    aim: Tensor | None = None  # None after the last step
    context: Tensor | None = None
    detail_context: Tensor | None = None
    familiarity: Tensor | None = None  # the probability that it has a class for what it sees
    # For training only; no exported graph has these.
    cues: Tensor | None = None  # what the stop head read

    def exported(self) -> dict[str, Tensor]:
        names = ["logits", "stop", "familiarity"]
        if self.aim is not None:
            names += ["state", "aim", "context", "detail_context"]
        return {name: tensor for name in names if (tensor := getattr(self, name)) is not None}


class StepModel(nn.Module):
    """Pictures are RGB from 0 to 255, shaped [batch, height, width, 3].

    `base` is the base side as a share of the frame's width and height, and `box` is the
    crop that was really cut, as shares (x0, y0, x1, y1). A static network has only a glance.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        raise NotImplementedError

    def redirect(self, step: Step, aim: Tensor, base: Tensor) -> Step:
        """`step` as it would be, had the policy chosen `aim`."""
        return step._replace(aim=aim)

    def encode(self, crop: Tensor, scale: Tensor, context: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def head(
        self,
        index: int,
        tokens: Tensor,
        box: Tensor,
        base: Tensor,
        state: Tensor,
        detail: Tensor | None = None,
    ) -> Step:
        raise NotImplementedError


class Refittable(StepModel):
    """Its classifiers can be fitted again on the features that its encoders gave before."""

    REFITTED = ("classifier", "presence", "familiarity", "rarity")

    def set_classes(self, spec: Spec) -> None:
        """Gives it classifiers for the labels of `spec`, which are yet to be fitted."""
        raise NotImplementedError

    def glance_features(self, overview: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def classify_glance(self, base: Tensor, **features: Tensor) -> Step:
        raise NotImplementedError

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        return self.classify_glance(base, **self.glance_features(overview))

    def crop_features(self, crop: Tensor, scale: Tensor) -> Tensor:
        raise NotImplementedError

    def classify_crop(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, crop: Tensor, scale: Tensor, context: Tensor | None = None) -> Tensor:
        return self.classify_crop(self.crop_features(crop, scale))


def weights_checksum(model: StepModel, frozen_only: bool = False) -> str:
    """With `frozen_only`, it stays the same through a refit."""
    digest = hashlib.sha256(repr((model.spec.geometry, model.spec.switches)).encode())
    for name, tensor in model.state_dict().items():
        if not (frozen_only and name.split(".")[1] in Refittable.REFITTED):
            digest.update(tensor.cpu().contiguous().numpy())
    return digest.hexdigest()


def is_refittable(model: StepModel) -> TypeGuard[Refittable]:
    """One that keeps its encoders' own classifiers is not."""
    return isinstance(model, Refittable) and getattr(model.spec.shape, "has_prototypes", False)

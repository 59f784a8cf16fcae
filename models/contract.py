"""The step contract in torch, batched. Both presets implement it."""

from typing import NamedTuple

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
    # For training only; no exported graph has these.
    cues: Tensor | None = None  # what the stop head read

    def exported(self) -> dict[str, Tensor]:
        names = ["logits", "stop"]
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

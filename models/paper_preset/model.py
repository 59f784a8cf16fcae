"""The `paper` preset's network."""

import math

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from foveate.edge.errors import FoveateError
from foveate.edge.runtime.geometry import Geometry
from foveate.models import crops, hub
from foveate.models.contract import Step, StepModel
from foveate.models.layers import CERTAINTY_CUES, Foveation, Normalize, StopHeads, certainty
from foveate.models.paper_preset.layers import Context, Encoder, Readout, Trunk, WriteBack
from foveate.models.spec import DETAIL_RATIO, PaperShape, Spec, Switches

WARM_START = "deit_small_patch16_224.fb_in1k"


def published_geometry(switches: Switches) -> Geometry:
    return Geometry(
        glance_size=(112, 112),
        max_fixations=4,
        crop_size=112,
        base_side=112 / 288,
        detail_ratio=DETAIL_RATIO if switches.detail else None,
        photo_crop=0.875,
    )


class PaperModel(StepModel):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        shape, geometry, classes = spec.shape, spec.geometry, len(spec.labels)
        assert isinstance(shape, PaperShape)
        self.shape = shape
        self.cells = (geometry.crop_size // shape.patch) ** 2
        self.normalize = Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.glancer = Encoder(shape, geometry.crop_size)
        self.glance_classifier = nn.Linear(shape.width, classes)
        self.focus = Encoder(shape, geometry.crop_size)
        self.foveation = Foveation(geometry.crop_size, *shape.scale_range)
        self.context = Context(shape.width)
        self.write_back = WriteBack(shape.width)
        self.detail_gate = nn.Parameter(torch.zeros(shape.width))
        fixations = geometry.max_fixations
        self.readouts = nn.ModuleList(
            Readout(shape, classes, shape.head_depth) for _ in range(fixations)
        )
        self.policy = Trunk(shape, self.cells, fixations, 3 if spec.switches.scale else 2)
        self.stops = StopHeads(fixations, CERTAINTY_CUES, spec.switches.early_exit)

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        encoder, depth = self.glancer, self.shape.state_depth
        state = encoder.blocks[:depth](encoder.embed(self.normalize(overview)))
        logits = self.glance_classifier(encoder.norm(encoder.blocks[depth:](state)).mean(1))
        return self._step(0, state, logits, base)

    def encode(self, crop: Tensor, scale: Tensor, context: Tensor | None = None) -> Tensor:
        crop = self.foveation(crop, scale) if self.spec.switches.foveation else crop
        return self.focus(self.normalize(crop), context)

    def head(
        self,
        index: int,
        tokens: Tensor,
        box: Tensor,
        base: Tensor,
        state: Tensor,
        detail: Tensor | None = None,
    ) -> Step:
        state = state + self.write_back(tokens, box)
        if detail is not None:
            state = state + self.detail_gate * self.write_back(
                detail, crops.inner(box, DETAIL_RATIO)
            )
        return self._step(index + 1, state, self.readouts[index](state), base)

    def aim_of(self, action: Tensor) -> Tensor:
        """(u, v, s) from the policy's action, whose parts lie between 0 and 1."""
        action = action.clamp(0, 1)
        if not self.spec.switches.scale:
            return torch.cat([action, torch.ones_like(action[:, :1])], 1)
        least, most = self.shape.scale_range
        return torch.cat([action[:, :2], least * (action[:, 2:] * math.log(most / least)).exp()], 1)

    def redirect(self, step: Step, aim: Tensor, base: Tensor) -> Step:
        box = crops.place(aim.detach(), base, self.spec.geometry.base_side)
        boxes = [box, crops.inner(box, DETAIL_RATIO)] if self.spec.switches.detail else [box]
        context, *detail = self.context(step.state, boxes)
        return step._replace(aim=aim, context=context, detail_context=detail[0] if detail else None)

    def _step(self, step: int, state: Tensor, logits: Tensor, base: Tensor) -> Step:
        cues = certainty(logits.detach().float().log_softmax(1))
        result = Step(state, logits, self.stops(step, cues), cues=cues)
        if step == self.spec.geometry.max_fixations:
            return result
        return self.redirect(result, self.aim_of(self.policy(step, state).sigmoid()), base)

    def warm_start(self, name: str) -> None:
        """Both encoders start as the pretrained ViT, and every readout as its last blocks."""
        source = hub.create(name, self.spec.geometry.glance_size, pretrained=True)
        weights = source.state_dict()
        try:
            weights["pos_embed"] = weights["pos_embed"][:, -self.cells :]
            for encoder in (self.glancer, self.focus):
                encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()})
        except (KeyError, RuntimeError):
            raise FoveateError(
                f"{name} has not the shape of DeiT-S, so it cannot start it."
            ) from None
        self.normalize = Normalize(source.pretrained_cfg["mean"], source.pretrained_cfg["std"])
        for readout in self.readouts:
            assert isinstance(readout, Readout)
            last = nn.Sequential(*source.blocks[-self.shape.head_depth :])
            readout.blocks.load_state_dict(last.state_dict())
            readout.norm.load_state_dict(source.norm.state_dict())

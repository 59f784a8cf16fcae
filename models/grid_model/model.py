"""The network of a checkpoint in format 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from foveate.models.contract import Step, StepModel
from foveate.models.crops import scale_of
from foveate.models.edge_preset.reader import Reader
from foveate.models.grid_model.fusion import LOOK_CUES, Fusion, Look, Pool
from foveate.models.grid_model.policy import Policy
from foveate.models.layers import CERTAINTY_CUES, Foveation, StopHeads, certainty, pack, unpack
from foveate.models.spec import EdgeShape, Spec

STOP_CUES = CERTAINTY_CUES + LOOK_CUES + 1


class State(NamedTuple):
    total: Tensor
    weight: Tensor
    subject: Tensor
    seen: Tensor

    @property
    def pool(self) -> Pool:
        return Pool(self.total, self.weight)


class GridModel(StepModel):
    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__(spec)
        shape, geometry = spec.shape, spec.geometry
        assert isinstance(shape, EdgeShape) and shape.focus_encoder
        side, fixations = geometry.crop_size, geometry.max_fixations
        classes = len(spec.labels) if shape.classifier == "fitted" else None
        self.glancer = Reader(
            shape.glance_encoder, geometry.glance_size, classes, pretrained, deep_probe=True
        )
        self.focus = Reader(shape.focus_encoder, (side, side), classes, pretrained)
        self.foveation = Foveation(side, min(shape.scales), max(shape.scales))
        self.policy = Policy(self.glancer.rows, self.glancer.columns, shape.scales, fixations)
        self.fusion = Fusion(fixations)
        self.stops = StopHeads(fixations, STOP_CUES, spec.switches.early_exit)

    def glance(self, overview: Tensor, base: Tensor) -> Step:
        features, where = self.glancer(overview)
        return self.begin(self.glancer.logits(features), where, base)

    def foveate(self, crop: Tensor, scale: Tensor) -> Tensor:
        return self.foveation(crop, scale) if self.spec.switches.foveation else crop

    def encode(self, crop: Tensor, scale: Tensor, context: Tensor | None = None) -> Tensor:
        features, where = self.focus(self.foveate(crop, scale))
        return pack([self.focus.logits(features), where])

    def begin(self, logits: Tensor, where: Tensor, base: Tensor) -> Step:
        """The glance's step, from what its reader saw."""
        with torch.autocast(base.device.type, enabled=False):
            look = Look.of(logits.float(), where.float(), torch.ones_like(base[:, :1]))
            state = State(*self.fusion.start(look), *self.policy.start(where.float()))
            return self._step(0, state, look, torch.ones_like(state.weight), base)

    def head(
        self,
        index: int,
        tokens: Tensor,
        box: Tensor,
        base: Tensor,
        state: Tensor,
        detail: Tensor | None = None,
    ) -> Step:
        # Half precision is too coarse for places in the frame.
        with torch.autocast(base.device.type, enabled=False):
            before = self.unpack_state(state)
            look, where = self.look(tokens, detail, scale_of(box, base))
            earlier = self.fusion.logits(index, before.pool).softmax(1)
            agreement = (earlier * look.log_probabilities.exp()).sum(1, keepdim=True)
            after = State(
                *self.fusion.add(before.pool, look),
                *self.policy.update(before.subject, before.seen, where, box, base),
            )
            return self._step(index + 1, after, look, agreement, base)

    def look(self, tokens: Tensor, detail: Tensor | None, scale: Tensor) -> tuple[Look, Tensor]:
        shapes = [(len(self.spec.labels),), (self.focus.rows, self.focus.columns)]
        logits, where = unpack(tokens.float(), shapes)
        if detail is not None:
            logits = self.fusion.with_detail(logits, unpack(detail.float(), shapes)[0])
        return Look.of(logits, where, scale), where

    def unpack_state(self, state: Tensor) -> State:
        shapes = [(len(self.spec.labels),), (1,), self.policy.map_shape, self.policy.grid]
        return State(*unpack(state, shapes))

    def _step(self, step: int, state: State, look: Look, agreement: Tensor, base: Tensor) -> Step:
        logits = self.fusion.logits(step, state.pool)
        cues = torch.cat([certainty(logits.log_softmax(1)), look.cues, agreement], 1).detach()
        result = Step(pack(list(state)), logits, self.stops(step, cues), cues=cues)
        if step == self.spec.geometry.max_fixations:
            return result
        scores = self.policy.scores(step, state.subject, state.seen, base)
        return result._replace(aim=self.policy.aims(scores.argmax(1), base))

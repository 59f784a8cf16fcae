"""Fine-tunes the `edge` preset end to end, starting from the frozen fit."""

import copy
from functools import partial

from torch import Tensor
from torch.nn import functional as F

from foveate.edge.progress import log
from foveate.models import stopping
from foveate.models.batches import Augmentation
from foveate.models.contract import StepModel, is_refittable
from foveate.models.edge_preset.frozen import Fitted
from foveate.models.edge_preset.model import EdgeModel, StaticModel
from foveate.models.rollout import DeviceFrames, rollout
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets
from foveate.models.trainer import Objective, Schedule, Trainer, step_losses

BATCH = 32
RATE, HEADS_FACTOR = 1e-5, 10


class EdgeObjective(Objective):
    """Cross-entropy at every step. No gradient reaches an aim, so the map is held as it was."""

    def __init__(self, model: StepModel) -> None:
        super().__init__(model)
        if isinstance(model, EdgeModel):
            self.glancer = copy.deepcopy(model.glancer).requires_grad_(False)
            self.detector = copy.deepcopy(model.detector).requires_grad_(False)

    def is_pretrained(self, name: str) -> bool:
        return ".encoder." in name

    def forward(self, frames: DeviceFrames, probabilities: Tensor, progress: float) -> Tensor:
        loss = step_losses(rollout(self.model, frames)[0], probabilities).mean()
        if not isinstance(model := self.model, EdgeModel):
            return loss
        view = frames.view()
        before = self.detector(self.glancer.backbone(view)[1])
        return loss + F.mse_loss(
            model.detector(model.glancer.backbone(view)[1]).float(), before.float()
        )


def _recalibrate(model: StepModel, held_out: Rollouts, empty: int | None) -> None:
    """The features have moved, and so are less like the prototypes than they were."""
    shown = held_out.take(held_out.truth != (-1 if empty is None else empty))
    if not (is_refittable(model) and len(shown.truth)):
        return
    if isinstance(model, StaticModel):
        model.reader.familiarity.recalibrate(shown.cues[:, 0, 0], shown.logits[:, 0])
    elif isinstance(model, EdgeModel):
        for step, looker in enumerate((model.glancer, model.focus)):
            looker.familiarity.recalibrate(shown.cues[:, step, -2], shown.logits[:, step])


def fine_tune(
    fitted: Fitted, targets: Targets, held_out: Targets, epochs: int, batch: int | None
) -> Fitted:
    """Tunes both networks alike. Each keeps its tuned weights unless they are less accurate."""
    schedule, model = Schedule(batch or BATCH, epochs, RATE, HEADS_FACTOR), fitted.model
    # A tight window could cut a small subject out, and leave its label behind.
    augmentation = Augmentation(least_area=0.5 if model.spec.geometry.reads_close_ups else 0.95)

    def tune(model: StepModel, stage: str) -> Rollouts:
        version = fitted.version, stage
        frozen_weights = copy.deepcopy(model.state_dict())
        before = stopping.held_out_rollouts(model, held_out, version)
        Trainer(EdgeObjective(model), targets, augmentation).run(stage, schedule, version)
        after = stopping.held_out_rollouts(model, held_out, (version, schedule))
        if after.trace(None).correct.mean() >= before.trace(None).correct.mean():
            _recalibrate(model, after, targets.empty)
            return after
        log.info("%s did not help on held-out images; keeping the frozen encoders.", stage)
        model.load_state_dict(frozen_weights)
        return before

    rollouts, version = tune(model, "Fine-tuning"), (fitted.version, schedule)
    fit_stops = partial(stopping.fit_to_gain, class_weights=targets.class_weights)
    trace = stopping.cross_fitted_stops(model.stops, rollouts, fit_stops, held_out.cache, version)
    if model.spec.switches.early_exit:
        targets.cache.fitted(
            "stops", version, model.stops, partial(fit_stops, model.stops, rollouts)
        )
    static_trace = tune(fitted.static, "Fine-tuning the static network").trace(None)
    return fitted._replace(trace=trace, static_trace=static_trace, examples=None)

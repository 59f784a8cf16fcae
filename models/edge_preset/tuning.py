"""Fine-tunes the `edge` preset end to end, starting from the frozen fit."""

import copy
from functools import partial

import torch
from torch import Tensor

from foveate.edge.progress import log
from foveate.models import stopping
from foveate.models.batches import Augmentation
from foveate.models.contract import Step, StepModel
from foveate.models.edge_preset.frozen import Fitted
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.rollout import DeviceFrames, rollout
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets
from foveate.models.trainer import Objective, Schedule, Trainer, step_losses

BATCH = 32
RATE, HEADS_FACTOR = 1e-5, 10
POLICY_WEIGHT = 0.1


class EdgeObjective(Objective):
    """Cross-entropy at every step. The policy draws its crops, and is paid the fall in it."""

    def is_pretrained(self, name: str) -> bool:
        return ".encoder." in name

    def forward(self, frames: DeviceFrames, probabilities: Tensor, progress: float) -> Tensor:
        log_chances = []

        def choose(_: int, step: Step) -> Tensor:
            assert isinstance(self.model, EdgeModel)
            choice = torch.distributions.Categorical(logits=step.scores)
            candidate = choice.sample()
            log_chances.append(choice.log_prob(candidate))
            return self.model.policy.aims(candidate, frames.base)

        losses = step_losses(rollout(self.model, frames, choose)[0], probabilities)
        if not log_chances:
            return losses.mean()
        rewards = -losses.detach().diff(dim=1)
        paid = (rewards - rewards.mean(0)) * torch.stack(log_chances, 1)
        return losses.mean() - POLICY_WEIGHT * paid.mean()


def fine_tune(
    fitted: Fitted, targets: Targets, held_out: Targets, epochs: int, batch: int | None
) -> Fitted:
    """Tunes both networks alike. Each keeps its tuned weights unless they are less accurate."""
    schedule = Schedule(batch or BATCH, epochs, RATE, HEADS_FACTOR)
    # A tight window could cut a small subject out, and leave its label behind.
    augmentation = Augmentation(least_area=0.95 if fitted.small_subject else 0.5)

    def tune(model: StepModel, stage: str) -> Rollouts:
        version = fitted.version, stage
        frozen_weights = copy.deepcopy(model.state_dict())
        before = stopping.held_out_rollouts(model, held_out, version)
        Trainer(EdgeObjective(model), targets, augmentation).run(stage, schedule, version)
        after = stopping.held_out_rollouts(model, held_out, (version, schedule))
        if after.trace(None).correct.mean() >= before.trace(None).correct.mean():
            return after
        log.info("%s did not help on held-out images; keeping the frozen encoders.", stage)
        model.load_state_dict(frozen_weights)
        return before

    model = fitted.model
    rollouts = tune(model, "Fine-tuning")
    if model.spec.switches.early_exit:
        fit_stops = partial(stopping.fit_to_gain, model.stops, rollouts)
        targets.cache.fitted("stops", (fitted.version, schedule), model.stops, fit_stops)
    static_rollouts = tune(fitted.static, "Fine-tuning the static network")
    return fitted._replace(rollouts=rollouts, static_rollouts=static_rollouts)

"""The `paper` preset's losses."""

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.contract import Step
from foveate.models.paper_preset.layers import Trunk
from foveate.models.paper_preset.model import PaperModel
from foveate.models.paper_preset.ppo import PPO, Episode, deviation_at
from foveate.models.rollout import DeviceFrames, rollout
from foveate.models.trainer import Objective, step_losses

SELF_DISTILLATION_WEIGHT = 1.0
WHOLE_IMAGE_WEIGHT, WHOLE_IMAGE_RATIO = 2.0, 160 / 112


class PaperObjective(Objective):
    model: PaperModel

    def __init__(self, model: PaperModel, policy_rate: float) -> None:
        super().__init__(model)
        shape, geometry = model.shape, model.spec.geometry
        self.whole_size = round(geometry.crop_size * WHOLE_IMAGE_RATIO / shape.patch) * shape.patch
        self.whole_classifier = nn.Linear(shape.width, len(model.spec.labels))
        value = Trunk(shape, model.cells, geometry.max_fixations, outputs=1)
        self.ppo = PPO(model.policy, value, policy_rate)
        model.stops.requires_grad_(False)  # they learn from held-out images only
        self.exits = False  # True in the early-exit stage

    def is_pretrained(self, name: str) -> bool:
        return "classifier" not in name and any(
            part in name for part in (".glancer.", ".focus.", ".readouts.")
        )

    def forward(self, frames: DeviceFrames, probabilities: Tensor, progress: float) -> Tensor:
        model, deviation = self.model, deviation_at(1 if self.exits else progress)
        draws: list[tuple[Tensor, Tensor]] = []

        def choose(index: int, step: Step) -> Tensor:
            draws.append(self.ppo.act(index, step.state, deviation))
            return model.aim_of(draws[-1][0])

        steps, _ = rollout(model, frames, choose)
        losses = step_losses(steps, probabilities)
        actions, log_densities = (torch.stack(part, 1) for part in zip(*draws, strict=True))
        states = torch.stack([step.state.detach().bfloat16() for step in steps[:-1]], 1)
        rewards = -losses.detach().diff(dim=1)
        episode = Episode(states, actions, log_densities, losses.new_tensor(deviation), rewards)
        self.ppo.episodes.append(episode)

        final = steps[-1].logits.detach().float().softmax(1)
        divergence = step_losses(steps[:-1], final) - torch.special.entr(final).sum(1, keepdim=True)
        whole = model.focus(model.normalize(frames.whole(self.whole_size, self.whole_size)))
        whole_loss = F.cross_entropy(self.whole_classifier(whole.mean(1)).float(), probabilities)
        if self.exits:
            losses = losses * (1 + len(steps) * exit_shares(steps)) / 2
        classification = losses.sum(1) + SELF_DISTILLATION_WEIGHT * divergence.sum(1)
        return classification.mean() + WHOLE_IMAGE_WEIGHT * whole_loss

    def after_batch(self, accelerator: Accelerator) -> None:
        self.ppo.update_if_due(accelerator)


def exit_shares(steps: list[Step]) -> Tensor:
    """For each image, the chance of leaving at each step, if stop scores were probabilities."""
    stop = torch.cat([step.stop.detach().float() for step in steps[:-1]], 1).sigmoid()
    reached = F.pad((1 - stop).cumprod(1), (1, 0), value=1.0)
    return reached * F.pad(stop, (0, 1), value=1.0)

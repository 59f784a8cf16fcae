"""Proximal policy optimisation of where, and how closely, to look."""

from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F

from foveate.models.paper_preset.layers import Trunk

FIRST_DEVIATION, LAST_DEVIATION = 0.25, 0.10
DISCOUNT, GAE_LAMBDA, CLIP = 0.5, 0.84, 0.2
PASSES, BATCHES_PER_UPDATE = 5, 10
VALUE_WEIGHT = 0.5


class Episode(NamedTuple):
    """One batch of rollouts: [images, fixations, ...]."""

    states: Tensor
    actions: Tensor
    log_densities: Tensor
    deviation: Tensor
    rewards: Tensor


def deviation_at(progress: float) -> float:
    return FIRST_DEVIATION + (LAST_DEVIATION - FIRST_DEVIATION) * progress


def advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimates. Nothing follows the last step."""
    errors = rewards + DISCOUNT * F.pad(values[:, 1:], (0, 1)) - values
    for step in reversed(range(errors.shape[1] - 1)):
        errors[:, step] += DISCOUNT * GAE_LAMBDA * errors[:, step + 1]
    return errors


def _each_step(network: Trunk, states: Tensor) -> Tensor:
    return torch.stack([network(t, state.float()) for t, state in enumerate(states.unbind(1))], 1)


class PPO(nn.Module):
    """Its networks learn only here, so they are frozen while the classifier's loss is taken."""

    def __init__(self, policy: Trunk, value: Trunk, rate: float) -> None:
        super().__init__()
        self.policy, self.value = policy, value
        self.optimizer = torch.optim.Adam(self.parameters(), rate)
        self.episodes: list[Episode] = []  # kept across epochs, which may have few batches
        self.requires_grad_(False)

    def act(self, step: int, state: Tensor, deviation: float) -> tuple[Tensor, Tensor]:
        """A sampled action and its log-density."""
        with torch.autocast(state.device.type, enabled=False):
            choice = Normal(self.policy(step, state.float()).sigmoid(), deviation)
        action = choice.sample()
        return action, choice.log_prob(action).sum(1)

    def update_if_due(self, accelerator: Accelerator) -> None:
        if len(self.episodes) < BATCHES_PER_UPDATE:
            return
        values = [_each_step(self.value, episode.states)[..., 0] for episode in self.episodes]
        gains = [advantages(e.rewards, v) for e, v in zip(self.episodes, values, strict=True)]
        everything = torch.cat(gains)
        mean, spread = everything.mean(0), everything.std(0) + 1e-6
        self.requires_grad_(True)
        for _ in range(PASSES):
            for index in torch.randperm(len(gains)).tolist():
                gain = gains[index]
                self._loss(
                    self.episodes[index], (gain - mean) / spread, gain + values[index]
                ).backward()
                for parameter in self.parameters():
                    parameter.grad = accelerator.reduce(parameter.grad, "mean")
                nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                self.optimizer.step()
                self.optimizer.zero_grad()
        self.requires_grad_(False)
        self.episodes.clear()

    def _loss(self, episode: Episode, advantage: Tensor, returns: Tensor) -> Tensor:
        choice = Normal(_each_step(self.policy, episode.states).sigmoid(), episode.deviation)
        ratio = (choice.log_prob(episode.actions).sum(2) - episode.log_densities).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        value_error = F.mse_loss(_each_step(self.value, episode.states)[..., 0], returns)
        return VALUE_WEIGHT * value_error - gain.mean()

    def get_extra_state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "episodes": [*map(tuple, self.episodes)]}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.episodes = [Episode(*episode) for episode in state["episodes"]]

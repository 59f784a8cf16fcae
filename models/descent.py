"""Gradient descent for small heads on cached features."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def minimise(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    decay: float = 0.0,
    warm_up: int = 1,
) -> None:
    chosen = list(parameters)
    optimizer = torch.optim.AdamW(chosen, rate, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min((n + 1) / warm_up, (1 + math.cos(math.pi * n / steps)) / 2)
    )
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward(inputs=chosen)
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()


def best_sharpness(logits: Tensor, probabilities: Tensor) -> Tensor:
    """The factor on `logits` that fits `probabilities` best, short of one-hot answers."""
    spread = (logits.amax(1) - logits.mean(1)).mean().clamp(min=1e-6)
    factors = torch.logspace(0, 1.2, 49, device=logits.device) / spread
    losses = [nn.functional.cross_entropy(logits * factor, probabilities) for factor in factors]
    return factors[torch.stack(losses).argmin()]

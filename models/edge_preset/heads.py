"""Fits the policy and fusion on cached crops, by replaying the model's own steps."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from foveate.models.cache import Columns, select
from foveate.models.contract import Step
from foveate.models.crops import scale_of
from foveate.models.descent import minimise
from foveate.models.edge_preset.fusion import Pool
from foveate.models.edge_preset.model import EdgeModel

BATCH = 64
STEPS_PER_EPOCH = 25
WORST_LOSS = 4.0  # beyond it one miss is as bad as another
ENTROPY_BONUS = 0.01


@dataclass(frozen=True)
class Replay:
    """Columns: the glance's `logits` and `where`, `base` and the target `probabilities`; for
    each cached crop its `candidate`, `box`, `tokens` and, with +D, `detail`."""

    model: EdgeModel
    rows: Columns

    def batch(self) -> "Replay":
        return Replay(self.model, select(self.rows, torch.randperm(len(self.rows["base"]))[:BATCH]))

    def begin(self) -> Step:
        return self.model.begin(self.rows["logits"], self.rows["where"], self.rows["base"])

    def take(self, index: int, step: Step, crop: Tensor | int) -> Step:
        which = torch.arange(len(step.state)), crop
        chosen = {n: self.rows[n][which] for n in ("tokens", "box", "detail") if n in self.rows}
        return self.model.head(index, base=self.rows["base"], state=step.state, **chosen)

    def in_order(self) -> list[Step]:
        steps = [self.begin()]
        for index in range(self.model.spec.geometry.max_fixations):
            steps.append(self.take(index, steps[-1], index))
        return steps

    def loss(self, step: Step) -> Tensor:
        return F.cross_entropy(step.logits, self.rows["probabilities"])

    @torch.no_grad()
    def losses_after_each_crop(self, index: int, step: Step) -> Tensor:
        """[images, crops]"""
        model, crops = self.model, self.rows["box"].shape[1]
        flat = {
            n: self.rows[n].flatten(0, 1) for n in ("tokens", "box", "detail") if n in self.rows
        }
        each = {n: self.rows[n].repeat_interleave(crops, 0) for n in ("base", "probabilities")}
        pool = Pool(*(p.repeat_interleave(crops, 0) for p in model.unpack_state(step.state).pool))
        look, _ = model.look(
            flat["tokens"], flat.get("detail"), scale_of(flat["box"], each["base"])
        )
        logits = model.fusion.logits(index + 1, model.fusion.add(pool, look))
        return F.cross_entropy(logits, each["probabilities"], reduction="none").view(-1, crops)


def fit_policy(explored: Replay, epochs: int) -> None:
    """At each step every cached crop is judged by the loss that taking it would leave.

    The policy learns to minimise the expected loss, and fusion learns from the crops it draws.
    """
    model = explored.model

    def loss() -> Tensor:
        batch = explored.batch()
        step = batch.begin()
        total = batch.loss(step)
        for index in range(model.spec.geometry.max_fixations):
            assert step.scores is not None
            choice = torch.distributions.Categorical(
                logits=step.scores.gather(1, batch.rows["candidate"])
            )
            after = batch.losses_after_each_crop(index, step).clamp(max=WORST_LOSS)
            total = (
                total + ((choice.probs * after).sum(1) - ENTROPY_BONUS * choice.entropy()).mean()
            )
            step = batch.take(index, step, choice.sample())
            total = total + batch.loss(step)
        return total

    parameters = [*model.policy.parameters(), *model.fusion.parameters()]
    minimise(parameters, loss, epochs * STEPS_PER_EPOCH, rate=0.03)


def fit_fusion(followed: Replay, epochs: int) -> None:
    fusion = followed.model.fusion

    def loss() -> Tensor:
        batch = followed.batch()
        gates = torch.cat([fusion.glance_gate.weight, fusion.focus_gate.weight]).square().sum()
        losses = torch.stack([batch.loss(step) for step in batch.in_order()])
        return losses.sum() + gates / len(followed.rows["base"])

    minimise(fusion.parameters(), loss, epochs * STEPS_PER_EPOCH, rate=0.03)

"""End-to-end training for both presets: mixed precision, several processes, and resuming."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file
from foveate.edge.progress import log, track
from foveate.models.batches import Augmentation, batch_count, batches
from foveate.models.contract import Step, StepModel
from foveate.models.rollout import DeviceFrames
from foveate.models.targets import Targets

WARM_UP = 0.05
WEIGHT_DECAY = 0.05
SAVE_EVERY_S = 60.0  # a save can be 1 GB, and an epoch on a GPU one second


class Schedule(NamedTuple):
    batch: int  # over all processes
    epochs: int
    rate: float
    new_parts_factor: float


class Objective(nn.Module):
    """A model, and whatever else its loss needs."""

    def __init__(self, model: StepModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, frames: DeviceFrames, probabilities: Tensor, progress: float) -> Tensor:
        raise NotImplementedError

    def is_pretrained(self, name: str) -> bool:
        raise NotImplementedError

    def after_batch(self, accelerator: Accelerator) -> None:
        pass


def step_losses(steps: list[Step], probabilities: Tensor) -> Tensor:
    """Cross-entropy, [images, steps]."""
    losses = [F.cross_entropy(s.logits.float(), probabilities, reduction="none") for s in steps]
    return torch.stack(losses, 1)


class Trainer:
    def __init__(self, objective: Objective, targets: Targets, augmentation: Augmentation) -> None:
        self.objective, self.targets, self.augmentation = objective, targets, augmentation
        self.cache, self.accelerator = targets.cache, targets.cache.accelerator
        # Evaluation mode throughout: batch statistics of a few crops would spoil the norms.
        self.prepared = self.accelerator.prepare(objective.eval())

    def run(
        self,
        stage: str,
        schedule: Schedule,
        version: object,
        before_epoch: Callable[[int], object] | None = None,
    ) -> None:
        """Saves between epochs, and goes on from there if it is run again."""
        optimizer = self._optimizer(schedule)
        path = self.cache.entry("training", (stage, schedule, version)).with_suffix(".pt")
        done = 0
        if path.exists():
            saved = torch.load(path, self.cache.device, weights_only=True)
            self.objective.load_state_dict(saved.pop("objective"))
            optimizer.load_state_dict(saved.pop("optimizer"))
            done = saved["epochs"]
            log.info("%s: resuming after epoch %d of %d", stage, done, schedule.epochs)

        def every_batch() -> Iterator[None]:
            due = time.monotonic() + SAVE_EVERY_S
            for epoch in range(done, schedule.epochs):
                if before_epoch:
                    before_epoch(epoch)
                loss = yield from self._epoch(optimizer, schedule, epoch, stage)
                is_due = time.monotonic() >= due or epoch + 1 == schedule.epochs
                if is_due and self.accelerator.is_main_process:
                    self._save(path, optimizer, epoch + 1)
                    due = time.monotonic() + SAVE_EVERY_S
                log.info("%s: epoch %d of %d, loss %.3f", stage, epoch + 1, schedule.epochs, loss)

        total = (schedule.epochs - done) * batch_count(self.cache, schedule.batch)
        for _ in track(every_batch(), stage, total):
            pass
        self.accelerator.wait_for_everyone()

    def _save(self, path: Path, optimizer: torch.optim.Optimizer, epochs: int) -> None:
        state = {"objective": self.objective.state_dict(), "optimizer": optimizer.state_dict()}
        with atomic_file(path) as scratch, scratch.open("wb") as file:
            torch.save(state | {"epochs": epochs}, file)

    def _optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for name, parameter in self.objective.named_parameters():
            if parameter.requires_grad:
                kind = self.objective.is_pretrained(name), parameter.ndim > 1
                groups.setdefault(kind, []).append(parameter)
        settings = [
            {
                "params": parameters,
                "peak": schedule.rate * (1 if pretrained else schedule.new_parts_factor),
                "weight_decay": WEIGHT_DECAY if is_matrix else 0.0,
            }
            for (pretrained, is_matrix), parameters in groups.items()
        ]
        return self.accelerator.prepare(torch.optim.AdamW(settings, foreach=True))

    def _epoch(
        self, optimizer: torch.optim.Optimizer, schedule: Schedule, epoch: int, stage: str
    ) -> Generator[None, None, float]:
        """Yields after each batch, and returns the mean loss."""
        cache, accelerator = self.cache, self.accelerator
        losses: list[float] = []
        torch.manual_seed(hash((cache.seed, epoch, accelerator.process_index)) % 2**63)
        count, geometry = batch_count(cache, schedule.batch), self.objective.model.spec.geometry
        seed = f"{cache.seed}/{stage}/{epoch}"
        for rows, frames in batches(cache, geometry, self.augmentation, schedule.batch, seed):
            progress = (epoch + (len(losses) + 0.5) / count) / schedule.epochs
            share = min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * share
            loss = self.prepared(frames, self.targets.rows(rows)["probabilities"], progress)
            accelerator.backward(loss)
            # The accelerator's own clipping would unscale for each earlier stage's optimizer too.
            accelerator.unscale_gradients(optimizer)
            nn.utils.clip_grad_norm_(self.objective.parameters(), 5.0)
            optimizer.step()
            optimizer.zero_grad()
            self.objective.after_batch(accelerator)
            losses.append(loss.item())
            yield
        if not math.isfinite(mean := sum(losses) / len(losses)):
            raise FoveateError(f"{stage} diverged in epoch {epoch + 1}. Try another --seed.")
        return mean

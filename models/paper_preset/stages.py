"""Trains the `paper` preset: the main stage, then the early-exit stage."""

from functools import partial

from foveate.models import stopping
from foveate.models.batches import Augmentation
from foveate.models.curves import Trace
from foveate.models.paper_preset.model import PaperModel
from foveate.models.paper_preset.objective import PaperObjective
from foveate.models.paper_preset.recipes import Recipe
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets
from foveate.models.trainer import Schedule, Trainer

NEW_PARTS_FACTOR = 10  # on the rate, for parts that a warm start does not cover
PHOTOGRAPHS = Augmentation(least_area=0.4, square=True, flip=True)


def fit(
    model: PaperModel,
    recipe: Recipe,
    targets: Targets,
    held_out: Targets,
    version: object,
    augmentation: Augmentation = PHOTOGRAPHS,
) -> Trace:
    """Returns the trained model's answers on the held-out images."""
    objective = PaperObjective(model, recipe.policy_rate)
    # +EE is a stage on top of the same network, so it shares the main stage's saved state.
    network = model.spec.shape, model.spec.geometry, model.spec.switches.foveation
    version = version, network, model.spec.switches.scale, recipe, targets
    trainer = Trainer(objective, targets, augmentation)
    factor = NEW_PARTS_FACTOR if recipe.warm_start else 1

    def refit_stops(epoch: int) -> Rollouts:
        rollouts = stopping.held_out_rollouts(model, held_out, (version, epoch))
        if model.spec.switches.early_exit:
            model.stops.requires_grad_(True)
            fit_stops = partial(stopping.fit_to_correctness, model.stops, rollouts)
            targets.cache.fitted("stops", (version, epoch), model.stops, fit_stops)
            model.stops.requires_grad_(False)
        return rollouts

    trainer.run("Training", Schedule(recipe.batch, recipe.epochs, recipe.rate, factor), version)
    if not model.spec.switches.early_exit:
        return refit_stops(0).trace(model.stops)
    objective.exits = True
    schedule = Schedule(recipe.batch, recipe.exit_epochs, recipe.exit_rate, factor)
    trainer.run("Early-exit stage", schedule, version, before_epoch=refit_stops)
    rollouts, fit_stops = refit_stops(recipe.exit_epochs), stopping.fit_to_correctness
    return stopping.cross_fitted_stops(model.stops, rollouts, fit_stops, held_out.cache, version)

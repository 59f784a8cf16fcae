"""Refits the shipped heads: python -m foveate.models.default IMAGENET_FOLDER CACHE_FOLDER"""

from pathlib import Path

import typer

from foveate.edge.progress import show_progress
from foveate.models import checkpoint, dataset, default, hub, machine, training
from foveate.models.cache import Cache
from foveate.models.edge_preset import frozen
from foveate.models.spec import VARIANTS
from foveate.models.targets import Targets

SPEEDUP = 2.6  # over the baseline, by estimated cost, that the default tau must keep


def main(images: Path, cache: Path) -> None:
    show_progress()
    data = dataset.labelled(images, 0, *hub.class_names(default.GLANCE_ENCODER))
    targets = Targets(Cache(cache, data, 0, machine.accelerator()), teacher=None)
    encoders = frozen.Encoders(default.GLANCE_ENCODER, default.FOCUS_ENCODER, "pretrained")
    fitted = frozen.fit(encoders, VARIANTS["+S+EE"], targets, training.EDGE_EPOCHS)
    _, (baseline_cost,) = training.step_costs(checkpoint.timm_classifier(default.BASELINE))
    source = "ImageNet validation images, on which the heads were fitted"
    trained = training.finish(fitted.model, fitted.trace, source, {baseline_cost / SPEEDUP: 0})
    checkpoint.save(trained.checkpoint, default.HEADS, heads_only=True)


if __name__ == "__main__":
    typer.run(main)

"""Refits the shipped projection: python -m foveate.models.words FOLDER:CROPS_PER_IMAGE..."""

from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file

from foveate.edge.images import find_files, read_image
from foveate.edge.progress import show_progress
from foveate.models import machine, words
from foveate.models.words.building import from_words
from foveate.models.words.crops import random_crop, read_all
from foveate.models.words.model import PROJECTION_RANK, WordsModel
from foveate.models.words.vocabulary import COMMON

PENALTY = 4.0
OBJECT_WEIGHT = 6.0  # most random crops show no object, but most tracks do


@torch.no_grad()
def fit(model: WordsModel, features: torch.Tensor, embeddings: torch.Tensor) -> None:
    """Reduced-rank ridge regression."""
    weights = 1 + (OBJECT_WEIGHT - 1) * (1 - model.zero_shot(embeddings)[:, -1:])
    weights = weights / weights.mean()
    centre, target = ((weights * rows).mean(0) for rows in (features, embeddings))
    inputs, outputs = weights.sqrt() * (features - centre), weights.sqrt() * (embeddings - target)
    ridge = PENALTY * inputs.square().sum(1).mean() * torch.eye(inputs.shape[1])
    full = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs)
    basis = torch.linalg.svd(inputs @ full, full_matrices=False).Vh[:PROJECTION_RANK]
    down = full @ basis.T
    parts = {"0.weight": down.T, "1.weight": basis.T, "1.bias": target - centre @ down @ basis}
    parts = {f"projection.{name}": part for name, part in parts.items()} | {
        "centre": features.mean(0)
    }
    save_file({name: part.half().contiguous() for name, part in parts.items()}, words.PROJECTION)


def main(sources: list[str]) -> None:
    show_progress()
    model, chance, crops = from_words(COMMON), np.random.default_rng(0), []
    for folder, _, count in (source.rpartition(":") for source in sources):
        for photo in map(read_image, find_files(Path(folder))):
            crops += [random_crop(photo, chance) for _ in range(int(count))]
    with torch.autocast("cpu", enabled=machine.has_bfloat16()):
        embeddings = read_all(model.focus, crops, words.CROP_SIDE, "Reading with the image tower")
    fit(model, read_all(model.glancer, crops, words.GLANCE_SIDE, "Glancing"), embeddings)


if __name__ == "__main__":
    typer.run(main)

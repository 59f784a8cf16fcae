"""The `paper` preset's schedules. Needs no torch."""

from typing import NamedTuple

from foveate.edge.errors import FoveateError


class Recipe(NamedTuple):
    batch: int
    epochs: int
    rate: float
    exit_epochs: int
    exit_rate: float
    warm_start: bool = True
    policy_rate: float = 1e-4


RECIPES = {
    "fine-grained": Recipe(108, 80, 5e-5, 20, 2e-5),
    "imagenet-1k": Recipe(144, 50, 5e-5, 15, 2e-5),
    "imagenet-a": Recipe(108, 60, 5e-5, 20, 2e-5),
    "scratch": Recipe(4096, 300, 4e-3, 15, 2e-5, warm_start=False),
    "short": Recipe(16, 8, 1e-4, 2, 2e-5),
}


def recipe_named(name: str) -> Recipe:
    if name.lower() not in RECIPES:
        raise FoveateError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[name.lower()]

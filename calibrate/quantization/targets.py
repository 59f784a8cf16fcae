"""The variants that each target's bundle carries, from the lowest precision to the safest."""

import math
from collections.abc import Callable
from typing import NamedTuple

from foveate.calibrate.quantization import int8
from foveate.calibrate.quantization.precision import Choice, Chooser


class Recipe(NamedTuple):
    name: str
    choose: Callable[[Chooser, float], Choice]  # given the points that one graph may put at risk


def _products(chooser: Chooser, allowance: float) -> Choice:
    return chooser.in_int8(int8.PRODUCTS, allowance) or chooser.in_float()


def _all_layers(chooser: Chooser, allowance: float) -> Choice:
    return chooser.in_static_int8(allowance) or _products(chooser, allowance)


def _explicit(chooser: Chooser, allowance: float) -> Choice:
    return chooser.in_int8(int8.TENSORRT, allowance) or chooser.in_half()


FLOAT = Recipe("float", lambda chooser, _: chooser.in_float())
# Only `cpu` can be timed here. A board times the variants that it is given.
RECIPES = {
    "cpu": [Recipe("int8", Chooser.fastest_here)],
    "pi": [Recipe("int8", _all_layers), Recipe("int8-products", _products)],
    "jetson": [Recipe("int8", _explicit), Recipe("fp16", lambda chooser, _: chooser.in_half())],
}
# A baseline is also shown at its fastest, whatever that costs it.
FOR_BASELINES = [
    *RECIPES["cpu"],
    Recipe("int8-fastest", lambda chooser, _: chooser.fastest_here(math.inf)),
]

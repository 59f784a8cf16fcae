"""Glance-then-fixate recognition for edge cameras: `foveate.load(bundle).classify(image)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foveate.edge.errors import FoveateError

if TYPE_CHECKING:
    from foveate.api import (
        Budget,
        Event,
        Framing,
        Outputs,
        Recognizer,
        Reporting,
        Result,
        distill,
        evaluate,
        load,
        quantize,
        run,
        train,
    )

__all__ = [
    "Budget",
    "Event",
    "FoveateError",
    "Framing",
    "Outputs",
    "Recognizer",
    "Reporting",
    "Result",
    "distill",
    "evaluate",
    "load",
    "quantize",
    "run",
    "train",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `foveate --help` loads neither OpenCV nor ONNX Runtime."""
    if name in __all__:
        return getattr(import_module("foveate.api"), name)
    raise AttributeError(f"module 'foveate' has no attribute {name!r}")

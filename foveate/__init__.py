"""Glance-then-fixate recognition for edge cameras: `foveate.load(bundle).classify(image)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from foveate.edge.errors import FoveateError

if TYPE_CHECKING:
    from foveate.api import (
        Budget,
        CameraSettings,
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
        sort,
        train,
    )

# These libraries report to their makers by default, and read their switches as they are imported.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",  # which its downloader, hf-xet, obeys too
    DISABLE_SAFETENSORS_CONVERSION="1",  # transformers would ask a service to convert a model
)
# Behind a slow mirror these are set to decades, which overflows the hub client's `epoll`.
_LONGEST_WAIT_S = 2_000_000
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_name, "").isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), _LONGEST_WAIT_S))

__all__ = [
    "Budget",
    "CameraSettings",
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
    "sort",
    "train",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `foveate --help` loads neither OpenCV nor ONNX Runtime."""
    if name in __all__:
        return getattr(import_module("foveate.api"), name)
    raise AttributeError(f"module 'foveate' has no attribute {name!r}")

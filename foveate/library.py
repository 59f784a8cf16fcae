"""Turns what a user names into a bundle. Built ones are cached."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from foveate.edge.errors import FoveateError
from foveate.edge.files import cache_folder, checksum
from foveate.edge.progress import log
from foveate.models import default
from foveate.models.spec import DESCRIPTION, WEIGHTS

if TYPE_CHECKING:
    from foveate.models.checkpoint import Checkpoint

DEFAULT = "default"
MAX_DROP = 1.0  # points of accuracy that quantizing may cost
BUILD = 4  # raised when export or quantization changes, so that cached bundles are rebuilt
TRAIN_MODULES = (
    "torch",
    "timm",
    "accelerate",
    "onnx",
    "onnxscript",
    "skimage",
    "matplotlib",
)


def can_train() -> bool:
    return all(map(find_spec, TRAIN_MODULES))


def require_train_extra(purpose: str) -> None:
    if not can_train():
        raise FoveateError(
            f"{purpose} needs the `train` extra: run `pip install '.[train]'` in a checkout of "
            "foveate, or do this on a workstation and copy the result here."
        )


def is_checkpoint(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def checkpoint_folder(name: str | Path) -> Path:
    return default.HEADS if name == DEFAULT else Path(name)


def bundle_folder(name: str | Path) -> Path:
    return built_bundle(DEFAULT, None) if name == DEFAULT else Path(name)


def load_checkpoint(name: str) -> "Checkpoint":
    """`default`, a checkpoint, or a timm classifier."""
    from foveate.models import checkpoint

    folder = checkpoint_folder(name)
    return checkpoint.load(folder) if is_checkpoint(folder) else checkpoint.published(name)


def built_bundle(name: str, calibration: Path | None) -> Path:
    """The cached bundle of `default`, of a checkpoint, or of a timm classifier."""
    source = checkpoint_folder(name)
    stored = is_checkpoint(source)
    contents = [checksum(source / file) for file in (DESCRIPTION, WEIGHTS)] if stored else name
    made_from = contents, calibration and str(calibration.resolve()), BUILD
    key = hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{key}.bundle"
    if not folder.exists():
        require_train_extra(f"Building `{name}`")
        log.info("Building %s, once, into %s", name, folder)
        from filelock import FileLock

        from foveate.calibrate.bundling import write_bundle, write_ungated

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                loaded = load_checkpoint(name)
                if calibration:
                    write_bundle(loaded, calibration, folder, "cpu", MAX_DROP)
                else:
                    write_ungated(loaded, folder)
    return folder

"""Turns what a user names into a bundle. Built ones are cached."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from foveate.edge import bundle
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_folder
from foveate.edge.progress import log
from foveate.models import default
from foveate.models.spec import DESCRIPTION, WEIGHTS

DEFAULT = "default"
BUILD = 2  # raised when export or quantization changes, so that cached bundles are rebuilt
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


def built_bundle(name: str, calibration: Path | None) -> Path:
    """The cached bundle of `default`, of a checkpoint, or of a timm classifier."""
    source = checkpoint_folder(name)
    stored = is_checkpoint(source)
    contents = (
        [bundle.checksum(source / file) for file in (DESCRIPTION, WEIGHTS)] if stored else name
    )
    made_from = contents, calibration and str(calibration.resolve()), BUILD
    key = hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]
    folder = user_folder("XDG_CACHE_HOME", ".cache") / f"{key}.bundle"
    if not folder.exists():
        require_train_extra(f"Building `{name}`")
        log.info("Building %s, once, into %s", name, folder)
        from filelock import FileLock

        from foveate.calibrate.bundling import write_bundle
        from foveate.models import checkpoint

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                loaded = checkpoint.load(source) if stored else checkpoint.published(name)
                write_bundle(loaded, calibration, folder)
    return folder

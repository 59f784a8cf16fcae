"""Turns what a user names into a bundle. Built ones are cached."""

import hashlib
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from foveate.edge.documents import read_document
from foveate.edge.errors import FoveateError
from foveate.edge.files import bundle_of_cameras, cache_folder, checksum, user_path
from foveate.edge.progress import log
from foveate.edge.runtime.bundle import MANIFEST
from foveate.models import default, words
from foveate.models.spec import DESCRIPTION, FORMAT, WEIGHTS, Description, WordsShape
from foveate.models.words import vocabulary

if TYPE_CHECKING:
    from foveate.models.checkpoint import Checkpoint

DEFAULT, COMMON = "default", "common"
MAX_DROP = 1.0  # points of accuracy that quantizing may cost
WORTH_EXPORTING_GMACS = 800  # ONNX Runtime is about twice as fast as torch
BUILD = 7  # raised when export or quantization changes, so that cached bundles are rebuilt
TRAIN_MODULES = (
    "torch",
    "timm",
    "accelerate",
    "onnx",
    "onnxscript",
    "skimage",
    "matplotlib",
    "transformers",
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


def _cached(
    made_from: Sequence[object], suffix: str, name: str, build: Callable[[Path], None]
) -> Path:
    key = hashlib.sha256(repr((*made_from, BUILD)).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{key}{suffix}"
    if not folder.exists():
        require_train_extra(f"Building `{name}`")
        log.info("Building %s, once, into %s", name, folder)
        from filelock import FileLock

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                build(folder)
    return folder


def _common_sources() -> list[str]:
    return [checksum(words.PROJECTION), checksum(Path(vocabulary.__file__))]


def checkpoint_folder(name: str | Path) -> Path:
    def build(folder: Path) -> None:
        from foveate.calibrate.words import write_checkpoint

        write_checkpoint(vocabulary.COMMON, None, folder, heads_only=True)

    if name == COMMON:
        return _cached(_common_sources(), ".checkpoint", COMMON, build)
    return default.HEADS if name == DEFAULT else user_path(name)


def bundle_folder(name: str | Path) -> Path:
    """A model in words needs no images to be bundled for this machine, so it is, unasked."""
    if name in (DEFAULT, COMMON):
        return built_bundle(str(name), None)
    if is_checkpoint(folder := user_path(name)):
        shape = read_document(folder / DESCRIPTION, Description, FORMAT).spec.shape
        if isinstance(shape, WordsShape):
            return built_bundle(str(folder.resolve()), None)
    return folder


def runnable_bundle(name: str | Path) -> Path:
    """Any checkpoint is bundled for this machine."""
    folder = bundle_folder(name)
    return built_bundle(str(folder.resolve()), None) if is_checkpoint(folder) else folder


def camera_bundle(name: str | Path, usual: str | Path) -> Path:
    """On a board, a camera's own bundle has been deployed beside the `usual` one."""
    deployed = Path(usual).parent / bundle_of_cameras(str(name))
    if name == usual or not deployed.is_dir():
        return bundle_folder(name)
    return (
        Path(usual)
        if checksum(deployed / MANIFEST) == checksum(Path(usual, MANIFEST))
        else deployed
    )


def load_checkpoint(name: str) -> "Checkpoint":
    """A built-in model, a checkpoint, or a timm classifier."""
    from foveate.models import checkpoint

    folder = checkpoint_folder(name)
    return checkpoint.load(folder) if is_checkpoint(folder) else checkpoint.published(name)


def _checksums(data: Path) -> list[tuple[str, str]]:
    from foveate.edge.images import MEDIA_SUFFIXES, find_files

    if not data.exists():
        raise FoveateError(f"{data} does not exist.")
    paths = find_files(data, MEDIA_SUFFIXES) if data.is_dir() else [data]
    return [(str(path.relative_to(data)), checksum(path)) for path in paths]


def built_bundle(name: str, calibration: Path | None, in_float: bool = False) -> Path:
    """The cached bundle of a built-in model, of a checkpoint, or of a timm classifier."""
    suffix = ".float" if in_float else ".bundle"

    def build(folder: Path) -> None:
        from foveate.calibrate.bundling import describe, write_bundle, write_ungated
        from foveate.calibrate.refreshing import refresh, reusable

        manifest = describe((loaded := load_checkpoint(name)).model, "cpu")
        cached = (reusable(other, manifest) for other in sorted(folder.parent.glob(f"*{suffix}")))
        if calibration:
            write_bundle(loaded, calibration, folder, "cpu", MAX_DROP, gated=False)
        elif earlier := next(filter(None, cached), None):
            refresh(loaded, manifest, earlier, folder)
        else:
            write_ungated(loaded, folder, in_float)

    contents = _common_sources() if name == COMMON else name
    if name != COMMON and is_checkpoint(source := checkpoint_folder(name)):
        contents = [checksum(source / file) for file in (DESCRIPTION, WEIGHTS)]
    return _cached((contents, calibration and _checksums(calibration)), suffix, name, build)


def quickest_in_float(checkpoint: Path, data: Path) -> Path:
    """Itself, or its export where there is enough work in `data` to repay making that."""
    from foveate.edge.images import find_files

    rows = read_document(checkpoint / DESCRIPTION, Description, FORMAT).table.rows
    images = sum(1 for _ in find_files(data)) if data.is_dir() else 0
    if not rows or images * rows[-1].gmacs < WORTH_EXPORTING_GMACS:
        return checkpoint
    return built_bundle(str(checkpoint.resolve()), None, in_float=True)

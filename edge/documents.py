"""Versioned JSON documents, and the folders that they describe."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from foveate.edge.errors import BundleError, FoveateError
from foveate.edge.files import real_path, scratch_beside, write_bytes

Document = TypeVar("Document")


class _Version(msgspec.Struct):
    foveate_format: int


def write_document(path: Path, document: object) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")


def read_document(path: Path, kind: type[Document], newest_format: int) -> Document:
    """The format number is read first, so that a newer file is not mistaken for a damaged one."""
    content = path.read_bytes()
    try:
        found = msgspec.json.decode(content, type=_Version).foveate_format
        if found > newest_format:
            raise BundleError(
                f"{path} has format {found}, but this foveate reads up to {newest_format}. "
                "Upgrade foveate."
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BundleError(f"{path} is damaged: {error}") from None


def check_replaceable(path: Path, marker: str) -> None:
    """Only an empty folder, or one of ours that holds `marker`, may be replaced."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        msgspec.json.decode((path / marker).read_bytes(), type=_Version)
    except (OSError, msgspec.DecodeError):
        raise FoveateError(
            f"{path} exists and is not an earlier output of this command. Choose another path."
        ) from None


def _remove(folder: Path, patterns: Sequence[str]) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        if path.parent == folder or not path.parent.is_symlink():
            path.unlink(missing_ok=True)
            if path.parent != folder and not any(path.parent.iterdir()):
                path.parent.rmdir()


def _keep_additions(old: Path, new: Path) -> None:
    for entry in old.iterdir():
        successor = new / entry.name
        if entry.is_dir() and not entry.is_symlink() and successor.is_dir():
            _keep_additions(entry, successor)
        elif not successor.exists():
            entry.rename(successor)


@contextmanager
def atomic_folder(path: Path, marker: str, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder, which replaces `path` on success.

    Whatever else a user has put there is kept, except the files that `outdated` matches.
    """
    path = real_path(path)
    check_replaceable(path, marker)
    scratch, retired = scratch_beside(path), scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rename(retired)
        scratch.rename(path)
        if retired.exists():
            _remove(retired, outdated)
            _keep_additions(retired, path)
            shutil.rmtree(retired)
    finally:
        if retired.exists() and not path.exists():
            retired.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)

"""Answers, as the class folders that `train` reads. The folders are all that is kept of them."""

import contextlib
import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file, checksum
from foveate.edge.images import find_files
from foveate.edge.outputs.names import MAX_BYTES, escaped
from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.tracking.visits import EMPTY_LABELS
from foveate.models import annotations, folders
from foveate.models.folders import class_key
from foveate.models.review.items import KEY_LENGTH, Item
from foveate.models.sorting.journal import FILE
from foveate.models.words.vocabulary import LONGEST_NAME

KEY = re.compile(rf"-([0-9a-f]{{{KEY_LENGTH}}})$")


def _training_folder(out: Path) -> Path:
    if not out.exists():
        return out
    if (out / FILE).exists() or folders.is_our_output(out):
        raise FoveateError(f"{out} is another command's output. Give --out a folder of its own.")
    if not folders.has_class_folders(out) and annotations.label_files(out):
        raise FoveateError(f"{out} is an export with label files, and has no class folders.")
    return folders.training_folder(out) if any(find_files(out)) else out


class Corrections:
    def __init__(self, out: Path, labels: Sequence[str], items: Sequence[Item]) -> None:
        """A picture that is already in one of the class folders counts as answered."""
        self.folder, self.answers = _training_folder(out), dict[str, str]()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._undoable = list[dict[str, Path]]()
        self._known = {class_key(label): label for label in labels}
        self._folders = {class_key(f.name): f for f in folders.subfolders(self.folder)}
        names = {class_key(escaped(label)): label for label in labels}
        sizes = {item.path.stat().st_size for item in items}
        for key, folder in self._folders.items():
            label = self._known.setdefault(class_key(names.get(key, key)), folder.name)
            for path in find_files(folder):
                if found := KEY.search(path.stem):
                    self.answers[found[1]] = label
                elif path.stat().st_size in sizes:
                    self.answers[checksum(path)[:KEY_LENGTH]] = label

    @property
    def classes(self) -> list[str]:
        return sorted(
            {**{class_key(self.empty): self.empty}, **self._known}.values(), key=class_key
        )

    @property
    def empty(self) -> str:
        on_disk = (self._known[key] for key in self._folders if key in EMPTY_LABELS)
        return next(on_disk, next((n for k, n in self._known.items() if k in EMPTY_LABELS), NONE))

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    def _class_named(self, typed: str) -> str:
        name = unicodedata.normalize("NFC", " ".join(typed.split()))
        if (key := class_key(name)) in EMPTY_LABELS:
            return self.empty
        if key in self._known:
            return self._known[key]
        if not 0 < len(name) <= LONGEST_NAME or len(name.encode()) > MAX_BYTES:
            raise FoveateError(f"A class's name has 1 to {LONGEST_NAME} characters.")
        if escaped(name) != name:
            raise FoveateError(
                "A class is a folder, so its name cannot begin with a dot or hold any of "
                '/ \\ + # % $ : * ? " < > |'
            )
        if key == UNCERTAIN or key == "__macosx" or folders.is_structural(name):
            raise FoveateError(f"{name!r} has another meaning among folders. Choose another name.")
        return name

    def save(self, items: Sequence[Item], typed: str) -> list[Path]:
        """All of them, or none."""
        label = self._class_named(typed)
        folder = self._folders.get(class_key(escaped(label)), self.folder / escaped(label))
        saved: dict[str, Path] = {}
        try:
            for item in (item for item in items if item.key not in self.answers):
                stem = item.path.stem.encode(errors="replace")[:MAX_BYTES].decode(errors="ignore")
                path = folder / f"{stem}-{item.key}{item.path.suffix}"
                with atomic_file(path) as scratch:
                    shutil.copyfile(item.path, scratch)
                saved[item.key] = path
        except OSError as error:
            _remove(list(saved.values()), folder)
            raise FoveateError(f"Nothing was saved: {error.filename}: {error.strerror}.") from None
        if saved:
            self._known.setdefault(class_key(label), label)
            self.answers.update(dict.fromkeys(saved, label))
            self._undoable.append(saved)
        return list(saved.values())

    def undo(self) -> list[str]:
        """Takes back the last answer, and gives its keys."""
        if not self._undoable:
            raise FoveateError("There is nothing to undo.")
        paths = list((saved := self._undoable.pop()).values())
        _remove(paths, paths[0].parent)
        for key in saved:
            del self.answers[key]
        return list(saved)


def _remove(paths: Sequence[Path], folder: Path) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()  # only if it is empty

"""Copies each file into its label's folder. Nothing is ever deleted, and no original moves."""

import itertools
import os
import shutil
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file
from foveate.edge.outputs.names import escaped
from foveate.edge.progress import track
from foveate.models.sorting.journal import IS_NAMED, Entry, Journal


def check_space(journal: Journal) -> None:
    """Before the hours that a large card may take."""
    sql = "SELECT total(size) FROM entries WHERE place IS NULL AND read_by IS NULL"
    if (needed := journal.value(sql)) > (free := shutil.disk_usage(journal.folder).free):
        raise FoveateError(
            f"The copies need {needed / 1e9:.1f} GB in {journal.folder}, which has "
            f"{free / 1e9:.1f} GB free. Choose another --out, or add --link."
        )


def free_name(folder: Path, name: str) -> Path:
    """Every card has an IMG_0001.JPG."""
    first = folder / name
    others = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([first], others) if not os.path.lexists(path))


def _file(journal: Journal, entry: Entry, links: bool) -> None:
    def path(place: bytes) -> Path:
        return journal.folder / os.fsdecode(place)

    if entry.next_place and os.path.lexists(path(entry.next_place)):  # a kill came just after
        entry.place, entry.next_place = entry.next_place, None
        journal.save(entry)
    folder, old = journal.folder / escaped(entry.state or ""), entry.place and path(entry.place)
    # A copy that is gone was moved or deleted by its owner.
    is_gone = not (os.path.lexists(old) if old else entry.source(journal.folder))
    if is_gone or (old and old.parent == folder):
        return
    new = free_name(folder, entry.original.name)
    entry.next_place = os.fsencode(new.relative_to(journal.folder))
    journal.save(entry)
    folder.mkdir(exist_ok=True)
    if old:
        old.rename(new)
        if not any(old.parent.iterdir()):
            old.parent.rmdir()
    elif links:
        new.symlink_to(entry.original)
    else:
        with atomic_file(new) as scratch:
            shutil.copyfile(entry.original, scratch)
            os.utime(scratch, ns=(entry.modified_ns,) * 2)
    entry.place, entry.next_place = entry.next_place, None
    journal.save(entry)


def file_all(journal: Journal, links: bool) -> None:
    numbers = journal.numbers(IS_NAMED, order="next_place IS NULL, number")
    for number in track(numbers, "Filing", len(numbers)):
        _file(journal, journal.entry(number), links)

"""One run of `sort`. Each stage saves as it goes, and does only what is still to be done."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.files import real_path
from foveate.edge.images import MEDIA_SUFFIXES, find_files
from foveate.edge.progress import log, track
from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.tracking.visits import Naming, Reporting
from foveate.models import folders
from foveate.models.dataset import empty_class
from foveate.models.sorting import change, filing, pooling, reading, tables
from foveate.models.sorting.bursts import find_bursts
from foveate.models.sorting.journal import FILE, IN_TIME, IS_NAMED, About, Entry, Journal
from foveate.models.sorting.reading import Reading

BLOCK = 2048  # photos in a row, among which bursts are found
Each = Callable[[Callable[[Entry], Entry], Iterator[Entry]], Iterator[Entry]]


class Sorted(NamedTuple):
    counts: list[tables.Count]
    duplicates: int
    errors: list[str]  # of the files that could not be read


def check_folders(source: Path, out: Path) -> None:
    if not source.is_dir():
        raise FoveateError(f"{source} is not a folder.")
    if real_path(source).is_relative_to(real_path(out)):
        raise FoveateError(f"{source} lies within {out}. Choose an --out elsewhere.")
    if out.exists() and not (out / FILE).is_file() and (out.is_file() or any(out.iterdir())):
        raise FoveateError(f"{out} exists and was not made by `sort`. Choose another --out.")
    if not any(_files(source, out)):
        raise FoveateError(f"{source} has no photos or videos.")


def _files(source: Path, out: Path) -> Iterator[Path]:
    return find_files(source.absolute(), MEDIA_SUFFIXES, skipped=(real_path(out),))


@contextmanager
def _opened(out: Path) -> Iterator[Journal]:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, lock := os.open(out, os.O_RDONLY))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FoveateError(f"Another `sort` is at work in {out}.") from None
        yield stack.enter_context(closing(Journal(out)))


def _list(journal: Journal, source: Path) -> None:
    journal.database.execute("BEGIN")
    # What could not be read is tried again if it is still there.
    journal.database.execute("DELETE FROM entries WHERE whole IS NULL AND place IS NULL")
    for count, path in enumerate(_files(source, journal.folder), 1):
        folders.check_count(source, count)
        name = path.name.encode(errors="replace").decode().casefold()
        journal.add(path, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    journal.database.execute("COMMIT")


def _read(journal: Journal, reader: Reading, each: Each) -> None:
    numbers = journal.numbers("read_by IS NOT ? AND duplicate_of IS NULL", reader.identity)
    for entry in track(each(reader.file, map(journal.entry, numbers)), "Reading", len(numbers)):
        sql = f"SELECT path FROM entries WHERE checksum = ? AND number < ? AND {IS_NAMED}"
        entry.duplicate_of = journal.value(sql, entry.checksum, entry.number)
        journal.save(entry)


def _bursts(journal: Journal) -> list[list[int]]:
    """A video is a burst by itself."""
    photos, bursts = journal.numbers(f"{IS_NAMED} AND still IS NULL", order=IN_TIME), []
    while block := photos[:BLOCK]:
        seen = ((reading.view(e), e.time) for e in map(journal.entry, block))
        views, times = zip(*seen, strict=True)
        found = find_bursts(views, [time and datetime.fromisoformat(time) for time in times])
        # The burst that the block's end may have cut opens the next block.
        cut = [n for burst in found if len(photos) > BLOCK and BLOCK - 1 in burst for n in burst]
        bursts += [[block[n] for n in burst] for burst in found if burst != cut]
        photos = [block[n] for n in cut] + photos[BLOCK:]
    return bursts + [[number] for number in journal.numbers(f"{IS_NAMED} AND still IS NOT NULL")]


def _named(chances: np.ndarray, labels: list[str], naming: Naming) -> tuple[str, str, float]:
    """The label, the state and the confidence."""
    name, empty = naming(chances), empty_class(labels)
    if name.label == NONE and empty is not None:
        is_sure = name.confidence >= naming.min_confidence
        return labels[empty], labels[empty] if is_sure else UNCERTAIN, name.confidence
    named = np.where(np.arange(len(labels)) == empty, 0, chances)
    is_unfamiliar = name.label == UNCERTAIN and 1 - chances.sum() > named.sum()
    return UNCERTAIN if is_unfamiliar else labels[named.argmax()], name.label, float(named.max())


def _name(journal: Journal, reader: Reading, each: Each, naming: Naming) -> None:
    labels, bursts = reader.recognizer.labels, _bursts(journal)
    empty = empty_class(labels)
    for number, burst in enumerate(track(bursts, "Comparing frames", len(bursts)), 1):
        entries = list(map(journal.entry, burst))
        moved = change.changes(list(map(reading.view, entries))) if len(entries) > 1 else []
        for entry, one in zip(entries, moved, strict=False):
            box = msgspec.json.encode(one.box) if one.stands_out else None
            entry.box, entry.closer = box, entry.closer if box == entry.box else None
        chosen = (entries[n] for n in reading.strongest(moved, reading.CLOSER_LOOKS))
        list(each(reader.closer, (entry for entry in chosen if not entry.closer)))
        sightings = [
            pooling.Sighting(
                reading.unpacked(entry.whole or b""),
                reading.unpacked(entry.closer) if entry.closer else None,
                moved[index].strength if moved else None,
            )
            for index, entry in enumerate(entries)
        ]
        for entry, look in zip(entries, pooling.pooled(sightings, empty), strict=True):
            entry.burst, entry.pooled = number, reading.packed(look)
            entry.label, entry.state, entry.confidence = _named(look.probabilities, labels, naming)
            journal.save(entry)


def sort(
    recognizer: Recognizer,
    about: About,
    source: Path,
    out: Path,
    reporting: Reporting,
    threads: int,
    links: bool,
) -> Sorted:
    reader = Reading(recognizer, about.identity, out)

    def each(work: Callable[[Entry], Entry], entries: Iterator[Entry]) -> Iterator[Entry]:
        return recognizer.each(work, entries, threads)

    with _opened(out) as journal:
        if (earlier := journal.about) and earlier.identity != about.identity:
            log.info("%s was sorted by another model, so all of it is sorted again.", out)
        _list(journal, source)
        if not links:
            filing.check_space(journal)
        journal.describe(about)
        _read(journal, reader, each)
        _name(journal, reader, each, Naming(recognizer.labels, recognizer.groups, reporting))
        filing.file_all(journal, links)
        return Sorted(
            tables.write_tables(journal),
            journal.value("SELECT count(duplicate_of) FROM entries"),
            [entry.error or "" for entry in journal.entries("error IS NOT NULL")],
        )

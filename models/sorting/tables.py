"""`results.csv` and `counts.csv`."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from foveate.edge.files import atomic_file
from foveate.edge.outputs.names import as_cell
from foveate.models.sorting.journal import IN_TIME, Entry, Journal

RESULTS, COUNTS = "results.csv", "counts.csv"
COLUMNS = "path time label confidence state burst copy offset_s duplicate_of error".split()  # noqa: SIM905
IS_LABELLED = "label IS NOT NULL AND duplicate_of IS NULL AND error IS NULL"


class Count(NamedTuple):
    day: str  # empty where the files record no time
    label: str
    files: int
    bursts: int


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([as_cell(c) if isinstance(c, str) else c for c in row] for row in rows)


def _row(journal: Journal, entry: Entry) -> Sequence[object]:
    def text(path: bytes | None) -> str | None:
        return path and path.decode(errors="backslashreplace")  # type: ignore[return-value]

    named = entry
    if entry.duplicate_of:
        named = next(journal.entries(f"checksum = ? AND {IS_LABELLED}", entry.checksum), entry)
    answer: Sequence[object] = [None] * 4
    if not entry.error and named.confidence is not None:
        answer = named.label, f"{named.confidence:.3f}", named.state, named.burst
    rest = text(named.place), named.offset_s, text(entry.duplicate_of), entry.error
    return text(entry.path), entry.time, *answer, *rest


def write_tables(journal: Journal) -> list[Count]:
    rows = (_row(journal, entry) for entry in journal.entries("TRUE", order=IN_TIME))
    _write(journal.folder / RESULTS, COLUMNS, rows)
    counted = journal.database.execute(
        "SELECT ifnull(substr(time, 1, 10), ''), state, count(*), count(DISTINCT burst) "
        f"FROM entries WHERE {IS_LABELLED} GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2"
    )
    counts = list(map(Count._make, counted))
    _write(journal.folder / COUNTS, Count._fields, counts)
    return counts

"""What a sorted folder knows of each file, in SQLite, so that a killed run resumes."""

import dataclasses
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from foveate.edge.errors import FoveateError
from foveate.models.folders import SORT_JOURNAL
from foveate.models.sorting.change import Shares

FILE, FORMAT = SORT_JOURNAL, 1


class About(msgspec.Struct):
    model: bytes  # as it can be opened again
    identity: str  # changes with the model's weights
    labels: list[str]


@dataclass
class Entry:
    """One file. Another at the same path, as on a card that was wiped, is another entry."""

    number: int
    path: bytes
    size: int
    modified_ns: int
    sequence: str  # its name, in a form that sorts as a camera numbers it
    read_by: str | None = None  # the model's identity
    error: str | None = None
    checksum: str | None = None
    duplicate_of: bytes | None = None
    time: str | None = None  # of capture, by the camera's clock
    view: bytes | None = None  # small and grey
    whole: bytes | None = None  # looks
    closer: bytes | None = None
    pooled: bytes | None = None  # with the rest of its burst
    box: bytes | None = None  # around what changed
    still: bytes | None = None  # a video's best frame
    offset_s: float | None = None
    burst: int | None = None
    label: str | None = None  # the likeliest class, or `uncertain` for what is of none
    state: str | None = None  # its folder: the label if that is sure, else a group or `uncertain`
    confidence: float | None = None
    place: bytes | None = None  # of its copy, within the sorted folder
    next_place: bytes | None = None  # noted before a copy or a move begins

    @property
    def original(self) -> Path:
        return Path(os.fsdecode(self.path))

    @property
    def shares(self) -> Shares | None:
        return msgspec.json.decode(self.box, type=Shares) if self.box else None

    def source(self, folder: Path) -> Path | None:
        """The original, or its copy once the card is gone."""
        if self.original.is_file():
            found = self.original.stat()
            if (found.st_size, found.st_mtime_ns) == (self.size, self.modified_ns):
                return self.original
        copy = folder / os.fsdecode(self.place or b"")
        return copy if copy.is_file() else None


COLUMNS = [field.name for field in dataclasses.fields(Entry)][1:]
SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS about (json BLOB);
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY, {", ".join(COLUMNS)}, UNIQUE (path, size, modified_ns)
);
CREATE INDEX IF NOT EXISTS by_checksum ON entries (checksum);
PRAGMA user_version = {FORMAT};
"""
IS_NAMED = "whole IS NOT NULL AND duplicate_of IS NULL"
IN_TIME = "time IS NULL, time, sequence, number"


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.database = sqlite3.connect(
                folder / FILE, isolation_level=None, check_same_thread=False
            )
            if self.value("PRAGMA user_version") > FORMAT:
                raise FoveateError(f"A later foveate sorted {folder}. Upgrade this one.")
            self.database.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise FoveateError(f"Cannot open {folder / FILE}: {error}.") from None

    def value(self, sql: str, *values: object) -> Any:
        row = self.database.execute(sql, values).fetchone()
        return row and row[0]

    @property
    def about(self) -> About | None:
        content = self.value("SELECT json FROM about")
        return content and msgspec.json.decode(content, type=About)

    def describe(self, about: About) -> None:
        sql = "REPLACE INTO about (rowid, json) VALUES (1, ?)"
        self.database.execute(sql, [msgspec.json.encode(about)])

    def add(self, path: Path, sequence: str) -> None:
        found = path.stat() if path.exists() else path.lstat()  # a broken link is named later
        self.database.execute(
            "INSERT OR IGNORE INTO entries (path, size, modified_ns, sequence) VALUES (?, ?, ?, ?)",
            (os.fsencode(path), found.st_size, found.st_mtime_ns, sequence),
        )

    def numbers(self, where: str, *values: object, order: str = "number") -> list[int]:
        sql = f"SELECT number FROM entries WHERE {where} ORDER BY {order}"
        return [number for (number,) in self.database.execute(sql, values)]

    def entry(self, number: int) -> Entry:
        sql = "SELECT * FROM entries WHERE number = ?"
        return Entry(*self.database.execute(sql, [number]).fetchone())

    def entries(self, where: str, *values: object, order: str = "number") -> Iterator[Entry]:
        return map(self.entry, self.numbers(where, *values, order=order))

    def save(self, entry: Entry) -> None:
        sql = f"UPDATE entries SET {', '.join(f'{name} = ?' for name in COLUMNS)} WHERE number = ?"
        self.database.execute(sql, [*(getattr(entry, name) for name in COLUMNS), entry.number])

    def close(self) -> None:
        self.database.close()

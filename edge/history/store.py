"""Writes the history, within its quota. Nothing is written between events."""

import errno
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.history.database import connect, pragma
from foveate.edge.progress import log
from foveate.edge.records import Event

MEMORY_QUOTA = 32e6
ROW_BYTES, SPARE_BYTES = 600, 32_768  # about what an event takes, and the pages that it may add
PRUNED_ROWS = 16


class Pictures(NamedTuple):
    thumbnail: bytes
    picture: bytes


def _is_damage(error: Exception) -> bool:
    """Its subclasses are for other faults, such as a full disk or a lock."""
    return type(error) is sqlite3.DatabaseError


class History:
    """It suits any thread. A history that cannot be opened never stops a camera."""

    def __init__(self, path: Path | None, quota: float, is_chosen: bool = False) -> None:
        """A file that `is_chosen` by the user may be anything, and so is not set aside."""
        self.path, self._quota, self._lock = path, quota, threading.Lock()
        self.version = 0  # changes with its events
        try:
            self._open(may_set_aside=not is_chosen)
        except (OSError, sqlite3.Error, FoveateError) as error:
            if is_chosen:
                raise FoveateError(f"Cannot keep the history in {path}: {error}") from None
            log.warning("Cannot keep the history in %s, so it lasts for this run: %s", path, error)
            self.path, self._connection = None, connect(None)

    def _open(self, may_set_aside: bool) -> None:
        try:
            self._connection = connect(self.path, create=True)
        except sqlite3.DatabaseError as error:
            if not (may_set_aside and _is_damage(error)):
                raise
            self._start_afresh()

    def _start_afresh(self) -> None:
        assert self.path is not None
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        self.path.rename(aside)
        log.warning("The history is damaged. It is kept as %s, and a new one begins.", aside)
        self._connection = connect(self.path, create=True)

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        """For one transaction."""
        with self._lock:
            try:
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                if _is_damage(error) and self.path:
                    self._connection.close()
                    self._start_afresh()
                raise OSError(errno.EIO, f"{self.path or 'The history'}: {error}") from None

    def add(self, event: Event, pictures: Pictures | None, receivers: Sequence[str]) -> None:
        """It waits in the outbox for each of the `receivers`."""
        quota = self._quota if self.path else min(self._quota, MEMORY_QUOTA)
        size = sum(map(len, pictures or ()))
        if size > quota / 2:
            pictures, size = None, 0
        row = event.event == "visit", event.start or event.time, event.camera, event.label
        with self.opened() as database:
            database.execute("BEGIN IMMEDIATE")
            _prune(database, quota, size)
            number = database.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (*row, event.confidence, msgspec.json.encode(event)),
            ).lastrowid
            if pictures:
                database.execute("INSERT INTO pictures VALUES (?, ?, ?)", (number, *pictures))
            database.executemany(
                "INSERT INTO outbox VALUES (?, ?)", ((number, r) for r in receivers)
            )
            database.commit()
            self.version += 1
            if pragma(database, "page_count") * pragma(database, "page_size") > quota:
                database.executescript("PRAGMA incremental_vacuum")  # the quota has been lowered

    def oldest_waiting(self, receiver: str) -> tuple[int, Event] | None:
        with self.opened() as database:
            row = database.execute(
                "SELECT number, json FROM outbox JOIN events ON number = event "
                "WHERE receiver = ? ORDER BY event LIMIT 1",
                [receiver],
            ).fetchone()
        return row and (row[0], msgspec.json.decode(row[1], type=Event))

    def waiting(self, receiver: str) -> int:
        with self.opened() as database:
            sql = "SELECT count(*) FROM outbox WHERE receiver = ?"
            return database.execute(sql, [receiver]).fetchone()[0]

    def taken(self, receiver: str, number: int) -> None:
        with self.opened() as database:
            database.execute(
                "DELETE FROM outbox WHERE event = ? AND receiver = ?", (number, receiver)
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _prune(database: sqlite3.Connection, quota: float, needed: int) -> None:
    """The oldest pictures go first. Their visits stay until those fill half of the quota."""

    def one(sql: str) -> int | None:
        return database.execute(sql).fetchone()[0]

    def used() -> int:
        pages = pragma(database, "page_count") - pragma(database, "freelist_count")
        return pages * pragma(database, "page_size")

    while used() + needed + SPARE_BYTES > quota:
        first, last = one("SELECT min(number) FROM events"), one("SELECT max(number) FROM events")
        if first is None or last is None:
            return
        pictured = one("SELECT min(event) FROM pictures")
        if pictured and (last - first) * ROW_BYTES < quota / 2:
            database.execute("DELETE FROM pictures WHERE event = ?", [pictured])
            continue
        if first == last:  # it stays, so that no number is used twice
            return
        for table, column in (("events", "number"), ("pictures", "event"), ("outbox", "event")):
            sql = f"DELETE FROM {table} WHERE {column} < ?"
            database.execute(sql, [min(first + PRUNED_ROWS, last)])

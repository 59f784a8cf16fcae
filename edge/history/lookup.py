"""Finds this machine's histories, and answers one request from all of them."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from foveate.edge.control.channel import running
from foveate.edge.errors import FoveateError
from foveate.edge.files import real_path, user_path
from foveate.edge.history import queries
from foveate.edge.history.database import FILE, connect, default_folder
from foveate.edge.history.queries import Query, Row, Slot
from foveate.edge.records import Event

Saver = Callable[[Event, bytes], None]
NAMED_CHOICES = 20


class Request(msgspec.Struct):
    query: Query
    by: tuple[str, ...] = ()  # to count, in place of listing
    wants_pictures: bool = False
    state_dir: str | None = None
    history_file: str | None = None


class Answer(msgspec.Struct, tag=True):
    visits: list[msgspec.Raw] = []  # the oldest first
    slots: list[Slot] = []
    notes: list[str] = []
    manifest: bytes | None = None  # of a board's bundle, where pictures were wanted


class Picture(msgspec.Struct, tag=True):
    visit: Event
    content: bytes


def _histories(request: Request) -> list[Path]:
    if request.history_file or request.state_dir:
        path = user_path(request.history_file or Path(request.state_dir or "", FILE))
        if not path.is_file():
            raise FoveateError(f"There is no history at {path}.")
        return [path]
    paths = [Path(status.history) for status in running().values() if status.history]
    if state := os.environ.get("STATE_DIRECTORY"):
        paths.append(Path(state, FILE))
    paths += sorted(default_folder().glob("*.sqlite"))
    return [path for path in dict.fromkeys(map(real_path, paths)) if path.is_file()]


def _why_none(databases: list[sqlite3.Connection], query: Query) -> str:
    if not databases:
        return (
            "There is no history yet. `foveate run` keeps one; name its --state-dir, if it had one."
        )
    for column, typed in (("camera", query.cameras), ("label", query.labels)):
        known = sorted({text for one in databases for text in queries.distinct(one, column)})
        folded = {text.casefold() for text in known}
        if known and (unknown := [text for text in typed if text.casefold() not in folded]):
            choices = ", ".join(known[:NAMED_CHOICES]) + ", ..." * (len(known) > NAMED_CHOICES)
            return f"No visit has the {column} {unknown[0]!r}. There are: {choices}."
    return "No visits."


def answer(request: Request, save: Saver | None = None) -> Answer:
    query, found = request.query, Answer()
    rows: list[Row] = []
    with ExitStack() as stack:
        databases, path = list[sqlite3.Connection](), None
        try:
            for index, path in enumerate(_histories(request)):
                databases.append(database := stack.enter_context(closing(connect(path))))
                if request.by:
                    found.slots += queries.slots(database, query, request.by)
                else:
                    rows += queries.newest(database, query, index)
            rows.sort()
            rows = rows[-query.limit :] if query.limit > 0 else rows
            found.visits = [msgspec.Raw(row[3]) for row in rows]
            saved = 0
            for _, index, number, json in rows if save else ():
                if save and (content := queries.picture(databases[index], number)):
                    save(msgspec.json.decode(json, type=Event), content)
                    saved += 1
            if not (rows or found.slots):
                found.notes.append(_why_none(databases, query))
            elif save:
                found.notes.append(f"{saved} of these {len(rows)} visits still had their picture.")
        except sqlite3.Error as error:
            raise FoveateError(f"Cannot read the history {path}: {error}.") from None
    return found

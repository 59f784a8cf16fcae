"""Reads the history, for `foveate visits` and for the page."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

import msgspec

SLOT_S = 900  # every time zone's hours and days begin on a quarter of an hour
GROUPS = ("label", "camera", "day", "hour")
Slot = tuple[int, str, str, int]  # its start in Unix seconds, a camera, a label, and their visits
Row = tuple[float, int, int, bytes]  # a start, which history it is from, its number there, its JSON


class Query(msgspec.Struct, frozen=True):
    cameras: tuple[str, ...] = ()  # in any letter case, as are the labels
    labels: tuple[str, ...] = ()
    since: float | None = None  # Unix seconds, of a visit's start
    until: float | None = None
    min_confidence: float | None = None
    limit: int = -1  # so many of the newest; -1 for all
    offset: int = 0
    outages: bool = False  # in place of visits


def distinct(database: sqlite3.Connection, column: str) -> list[str]:
    rows = database.execute(f"SELECT DISTINCT {column} FROM events INDEXED BY by_start")
    return sorted(text for (text,) in rows if text is not None)


def _where(database: sqlite3.Connection, query: Query) -> tuple[str, list[object]]:
    terms, values = ["is_visit = ?"], list[object]([not query.outages])
    for column, typed in (("camera", query.cameras), ("label", query.labels)):
        if wanted := {text.casefold() for text in typed}:  # SQLite folds only ASCII
            spellings = [text for text in distinct(database, column) if text.casefold() in wanted]
            terms.append(f"{column} IN ({', '.join('?' * len(spellings))})")
            values += spellings
    bounds = query.since, query.until, query.min_confidence
    for term, bound in zip(("start >= ?", "start < ?", "confidence >= ?"), bounds, strict=True):
        if bound is not None:
            terms.append(term)
            values.append(bound)
    return " AND ".join(terms), values


def newest(database: sqlite3.Connection, query: Query, history: int = 0) -> list[Row]:
    """Read whole, since an open cursor would keep the loop from writing."""
    where, values = _where(database, query)
    return database.execute(
        f"SELECT start, ?, number, json FROM events WHERE {where} "
        "ORDER BY start DESC LIMIT ? OFFSET ?",
        [history, *values, query.limit, query.offset],
    ).fetchall()


def picture(database: sqlite3.Connection, number: int, small: bool = False) -> bytes | None:
    sql = f"SELECT {'thumbnail' if small else 'picture'} FROM pictures WHERE event = ?"
    row = database.execute(sql, [number]).fetchone()
    return row and row[0]


def slots(database: sqlite3.Connection, query: Query, by: Sequence[str]) -> list[Slot]:
    """Counts that are fine enough for `counted`, in whichever time zone it is given."""
    where, values = _where(database, query)
    start = f"CAST(start / {SLOT_S} AS INTEGER) * {SLOT_S}" if {"day", "hour"} & {*by} else "0"
    names = ", ".join(name if name in by else "''" for name in ("camera", "label"))
    sql = f"SELECT {start}, {names}, count(*) FROM events WHERE {where} GROUP BY 1, 2, 3"
    return database.execute(sql, values).fetchall()


def counted(
    found: Iterable[Slot], by: Sequence[str], zone: tzinfo | None = None
) -> list[tuple[tuple[str, ...], int]]:
    """In order of time, and then the commonest first. With no `zone`, in local time."""
    counts, stamps = Counter[tuple[str, ...]](), dict[int, str]()
    places = [GROUPS.index(name) for name in by]
    for start, camera, label, count in found:
        if (stamp := stamps.get(start)) is None:
            stamp = stamps[start] = datetime.fromtimestamp(start, zone).isoformat()
        keys = label, camera, stamp[:10], stamp[11:13]
        counts[tuple([keys[place] for place in places])] += count
    times = [index for index, name in enumerate(by) if name in ("day", "hour")]
    return sorted(counts.items(), key=lambda pair: ([pair[0][i] for i in times], -pair[1], pair[0]))

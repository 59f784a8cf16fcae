"""The history's file: where it lies, and its tables."""

import os
import sqlite3
from pathlib import Path

from foveate.edge.control.claims import digest
from foveate.edge.errors import FoveateError

FILE = "history.sqlite"
APPLICATION_ID, FORMAT = int.from_bytes(b"fove", "big"), 1
BUSY_S = 3.0
# There is a rollback journal and no WAL, so that a reader needs no right to write.
SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, is_visit INTEGER, start REAL, camera TEXT, label TEXT,
    confidence REAL, json BLOB
);
CREATE INDEX IF NOT EXISTS by_start ON events (is_visit, start, camera, label, confidence);
CREATE TABLE IF NOT EXISTS pictures (event INTEGER PRIMARY KEY, thumbnail BLOB, picture BLOB);
CREATE TABLE IF NOT EXISTS outbox (
    event INTEGER, receiver TEXT, PRIMARY KEY (event, receiver)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def default_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "foveate"


def default_file(site: str) -> Path:
    """Each site has its own, so that no run shows or prunes another's visits."""
    return default_folder() / f"{digest(site)}.sqlite"


def pragma(connection: sqlite3.Connection, name: str) -> int:
    return connection.execute(f"PRAGMA {name}").fetchone()[0]


def connect(path: Path | None, create: bool = False) -> sqlite3.Connection:
    """With no path, it is in memory."""
    if path and create and not path.exists():
        path.parent.mkdir(0o750, parents=True, exist_ok=True)
        path.touch(0o660)
    address = f"{path.absolute().as_uri()}?mode=rw" if path else ":memory:"
    connection = sqlite3.connect(address, BUSY_S, uri=True, check_same_thread=False)
    try:
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            if not create and path:
                connection.close()
                return connect(None)
            connection.executescript(SCHEMA)
        if pragma(connection, "application_id") != APPLICATION_ID:
            raise FoveateError(f"{path} is another program's database.")
        if (found := pragma(connection, "user_version")) > FORMAT:
            raise FoveateError(
                f"{path} has format {found}, but this foveate reads up to {FORMAT}. "
                "Upgrade foveate."
            )
        connection.execute("PRAGMA secure_delete = FAST")  # or each picture is written twice
    except BaseException:
        connection.close()
        raise
    return connection

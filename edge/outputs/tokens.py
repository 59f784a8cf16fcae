"""The live view's token, where the user has chosen none."""

import contextlib
import secrets
from pathlib import Path
from urllib.parse import quote

from foveate.edge.files import write_bytes


def view_token(state_folder: Path | None) -> str:
    """It is kept in the `state_folder`, so that a link outlasts a restart."""
    token = secrets.token_hex(16)
    if state_folder:
        with contextlib.suppress(OSError):  # on a full disk it lasts for this run
            if (path := state_folder / "view-token").exists():
                return path.read_text().strip() or token
            write_bytes(path, token.encode(), 0o600)
    return token


def link(address: str, token: str | None) -> str:
    return f"{address}/?token={quote(token, safe='')}" if token else f"{address}/"

"""One process's MQTT topics. No two processes on a board get the same."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack

from foveate.edge.control.claims import claim, digest
from foveate.edge.errors import FoveateError
from foveate.edge.outputs.names import escaped
from foveate.edge.outputs.urls import is_loopback
from foveate.edge.progress import log
from foveate.edge.records import UNNAMED, Event


def checked_prefix(text: str) -> str:
    if set(text) & set("+#\0"):
        raise FoveateError("An MQTT topic cannot hold + or #.")
    return text.strip("/")


class Topics:
    def __init__(
        self, host: str, port: int, path: str, cameras: Sequence[tuple[str, bool]], held: ExitStack
    ) -> None:
        """Each of the `cameras` is its name and True, or else its source and False."""
        self.base = base = checked_prefix(path) or f"foveate/{escaped(socket.gethostname())}"
        self.broker = "localhost" if is_loopback(host) else host, port
        self.cameras = {
            name: claim(self.broker, held, f"{base}/{escaped(name)}")
            for name, is_named in cameras
            if is_named
        }
        if len(cameras) == 1 and self.cameras:
            (self.root,) = self.cameras.values()
        else:
            kind = "cameras" if self.cameras else UNNAMED
            self.root = claim(self.broker, held, base, f"{base}/{kind}-{digest(cameras, length=6)}")
            if self.root != base:
                log.warning(
                    "Another loop on this board publishes under %s, so this one uses %s. For fixed "
                    "topics, give each its own --name or its own path in --mqtt.",
                    *(base, self.root),
                )
        self.cameras = self.cameras or {UNNAMED: self.root}
        self.availability, self.board = f"{self.root}/availability", f"{self.root}/board"
        self.power_command = f"{self.root}/budget/power/set"

    def of(self, event: Event) -> str:
        """Also for one that has waited since a run with other cameras."""
        camera = self.cameras.get(event.camera or "", f"{self.root}/{escaped(event.camera or '')}")
        if event.event in ("visit", "arrival"):
            return f"{camera}/{event.event}/{escaped(event.label or '')}"
        return f"{camera}/camera"

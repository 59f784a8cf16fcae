"""What a running loop shows on stderr."""

import sys
import time
from collections.abc import Callable

from foveate.cli import output, status_text
from foveate.edge.control.advice import out_of_reach
from foveate.edge.control.budget import Budget
from foveate.edge.listener import Listener
from foveate.edge.progress import printable
from foveate.edge.records import Status

EVERY_S = 0.5
SETTLED_FRAMES = 10  # before a budget is called impossible


class Display(Listener):
    """A live line on a terminal. An impossible budget is reported anywhere, once."""

    def __init__(self, status: Callable[[], Status]) -> None:
        self._status, self._due = status, 0.0
        self._reported: set[tuple[str, Budget]] = set()
        self._live = None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, markup=False, highlight=False)
            self._live = Live(console=console, auto_refresh=False, redirect_stdout=False)
            self._live.start()

    def beat(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due, status = now + EVERY_S, self._status()
        if self._live:
            from rich.text import Text

            self._live.update(
                Text(printable(status_text.one_line(status)), no_wrap=True), refresh=True
            )
        for name, warning in out_of_reach(status).items():
            if status.frames >= SETTLED_FRAMES and (name, status.budget) not in self._reported:
                self._reported.add((name, status.budget))
                output.note(warning)

    def close(self) -> None:
        if self._live:
            self._live.stop()

"""The processes of one prefix, found by their arguments, so that none is ever lost track of."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from foveate.edge.control.sockets import exchange
from foveate.firmware_scripts.board.layout import Layout

GRACE_S = 10.0


def _arguments(pid: int) -> list[str]:
    """None for a process that has ended, even if it has not been waited for."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


def _matching(is_ours: Callable[[list[str]], bool]) -> list[int]:
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [pid for pid in pids if is_ours(_arguments(pid))]


def loops(layout: Layout) -> list[int]:
    start = f"{layout / 'releases'}/"
    return _matching(lambda words: "run" in words and any(w.startswith(start) for w in words))


def keepers(layout: Layout) -> list[int]:
    return _matching(
        lambda words: words[-3:] == [str(layout.installer), "keep", str(layout.prefix)]
    )


def stop(pids: list[int], sleep: Callable[[float], object] = time.sleep) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in filter(_arguments, pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        patience = time.monotonic() + GRACE_S
        while any(map(_arguments, pids)) and time.monotonic() < patience:
            sleep(0.02)


def status(layout: Layout, pid: int) -> dict | None:
    try:
        return json.loads(exchange(layout / f"run/{pid}.sock", b"{}"))["status"]
    except (OSError, ValueError):
        return None

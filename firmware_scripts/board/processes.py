"""The processes of one prefix, found by their arguments, so that none is ever lost track of."""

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
    """The keeper's own. Someone who runs a deployed bundle by hand is left alone."""
    runtimes = f"{layout / 'runtimes'}/"
    return _matching(
        lambda words: words[-2:] == layout.loop_flags and words[0].startswith(runtimes)
    )


def keepers(layout: Layout) -> list[int]:
    return _matching(
        lambda words: words[-3:] == [str(layout.installer), "keep", str(layout.prefix)]
    )


def _signalled(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):  # it has ended, or is another user's
        return False
    return True


def stop(pids: list[int], sleep: Callable[[float], object] = time.sleep) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        pids = [pid for pid in filter(_arguments, pids) if _signalled(pid, number)]
        patience = time.monotonic() + GRACE_S
        while any(map(_arguments, pids)) and time.monotonic() < patience:
            sleep(0.02)


def cameras(status: dict | None) -> dict[str, dict]:
    """By name. A release before 0.3 describes its only camera among the other fields."""
    if status is None or "cameras" in status:
        return {camera["name"]: camera for camera in (status or {}).get("cameras", ())}
    return {"camera": status | {"connection": status["camera"], "fault": status["camera_fault"]}}


def status(layout: Layout, pid: int) -> dict | None:
    try:
        return json.loads(exchange(layout.socket(pid), b"{}"))["status"]
    except (OSError, ValueError):
        return None

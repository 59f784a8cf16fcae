"""The board's commands: board.pyz COMMAND PREFIX [ARGUMENT...]

The result goes to stdout as one line of JSON, and progress to stderr.
"""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from foveate.edge.control.sockets import exchange, is_live
from foveate.edge.errors import FoveateError
from foveate.edge.files import SHARED_CACHE
from foveate.edge.progress import note
from foveate.firmware_scripts.board import installer, keeper, probe, processes, system
from foveate.firmware_scripts.board.layout import SOURCE, Layout


def _install(layout: Layout, kit: str = "") -> dict:
    with Path(kit).open("rb") if kit else sys.stdin.buffer as stream:
        return installer.install(layout, stream)


def _ask(layout: Layout, changes: str) -> object:
    layout.current()
    for pid in processes.loops(layout):  # during a trial, only one of two has a socket
        if is_live(layout.socket(pid)):
            return json.loads(exchange(layout.socket(pid), changes.encode()))
    raise FoveateError("The loop is not running. `foveate logs HOST` says why.")


def _logs(layout: Layout, *flags: str) -> NoReturn:
    if not layout.log.exists():
        raise FoveateError(f"There is no log in {layout.prefix}. Is the --prefix right?")
    os.execvp("tail", ["tail", *flags, "--", str(layout.log)])


def _cli(layout: Layout, *arguments: str) -> NoReturn:
    """The current release's own `foveate`."""
    command = layout.command(release := layout.current(), *arguments)
    told = layout.environment() | {"FOVEATE_BUNDLE": str(layout.release(release) / "bundle")}
    if arguments[:1] == ("run",):  # a loop that is started by hand is not the board's
        del told["FOVEATE_RUNTIME_DIR"]
    if arguments[:1] in (("visits",), ("answer-visits",)):
        told["STATE_DIRECTORY"] = str(layout / "site")
    if layout.prefix.stat().st_uid != os.getuid():
        told[SHARED_CACHE] = str(Path(told.pop("XDG_CACHE_HOME"), "foveate"))
    os.umask(0o022)
    os.execve(command[0], command, told)


def _doctor(layout: Layout, *flags: str) -> NoReturn:
    """The source comes on stdin, since every user can read a process's arguments."""
    if source := sys.stdin.buffer.read().decode():
        os.environ[SOURCE], flags = source, (*flags, f"--source=${{{SOURCE}}}")
    _cli(layout, "doctor", "--json", *flags)


def _visits(layout: Layout, request: str) -> NoReturn:
    runtime = layout / "runtimes" / layout.described(layout.current())["runtime"]
    if not any(runtime.glob("lib/*/site-packages/foveate/edge/history")):
        raise FoveateError("Its release is from before foveate kept a history. Deploy again.")
    _cli(layout, "answer-visits", request)


def main(archive: str) -> None:
    name, prefix, *arguments = sys.argv[1:]
    if name not in ("logs", "cli", "doctor", "visits"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the work goes on when SSH dies
        os.umask(0o022)
    commands: dict = {
        "probe": lambda layout, mode: probe.facts(layout, mode == "service"),
        "root-access": probe.root_access,
        "set-up": lambda layout, owner: system.set_up(layout, owner, Path(archive).read_bytes()),
        "first-boot": system.first_boot,
        "install": _install,
        "rollback": lambda layout, seconds: installer.roll_back(layout, float(seconds)),
        "uninstall": lambda layout, what: system.uninstall(layout, purge=what == "purge"),
        "keep": keeper.keep,
        "ask": _ask,
        "logs": _logs,
        "cli": _cli,
        "doctor": _doctor,
        "visits": _visits,
    }
    try:
        result = commands[name](Layout.at(prefix), *arguments)
    except (FoveateError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    with contextlib.suppress(OSError):
        os.write(1, json.dumps(result).encode() + b"\n")

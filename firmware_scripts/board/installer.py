"""From a kit to a running release. The old one serves until the keeper switches."""

import contextlib
import fcntl
import json
import shlex
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO

from foveate.edge.control.sockets import RECONFIGURED, exchange, is_live
from foveate.edge.errors import FoveateError
from foveate.edge.files import write_bytes
from foveate.edge.progress import note
from foveate.firmware_scripts.board import processes, releases, settings, unit
from foveate.firmware_scripts.board.layout import CONFIG, PYTHON, Layout
from foveate.firmware_scripts.board.receiving import bundles_of, receive

KEEPER_START_S = 30


@contextlib.contextmanager
def alone(layout: Layout) -> Iterator[None]:
    with layout.marker.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FoveateError(
                "Another deploy is at work on this board. Try again later."
            ) from None
        with contextlib.suppress(OSError):  # a deploy that died may have left a trial under way
            exchange(layout.keeper, b"", None)
        settings.conclude(layout)
        yield


def _check(layout: Layout, release: str, bundle: str) -> None:
    """Builds any engines, replays the reference inputs and times the steps."""
    backend = f"--backend={layout.described(release)['backend']}"
    command = layout.command(release, "check", layout.release(release) / bundle, backend)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["nice", *command], env=layout.environment(), text=True, **pipes
    ) as check:  # type: ignore[call-overload]
        line = ""
        for line in check.stdout:
            if not line.startswith("Error: "):
                note(line.rstrip())
    if check.returncode:
        raise FoveateError(
            f"The model failed its check here. {line.removeprefix('Error: ').strip()}"
        )


def _ensure_keeper(layout: Layout) -> None:
    patience = time.monotonic() + KEEPER_START_S
    while not is_live(layout.keeper):
        if time.monotonic() > patience:
            raise FoveateError("The service does not start. `systemctl status foveate` says why.")
        if not unit.serves(layout) and not processes.keepers(layout):
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            command = [PYTHON, "-I", str(layout.installer), "keep", str(layout.prefix)]
            subprocess.Popen(command, cwd="/", start_new_session=True, **quiet)  # type: ignore[call-overload]
        time.sleep(0.1)


def switch(layout: Layout, release: str, health_s: float, is_rollback: bool = False) -> None:
    note("Switching")
    _ensure_keeper(layout)
    request = {"release": release, "health_s": health_s, "is_rollback": is_rollback}
    try:
        fault = json.loads(exchange(layout.keeper, json.dumps(request).encode(), None))["fault"]
    except (OSError, ValueError):
        time.sleep(0.2)  # for its process to be gone
        _ensure_keeper(layout)
        fault = None if layout.history()[:1] == [release] else "The keeper died during the trial."
    if fault:
        raise FoveateError(fault)


def _place_commands(layout: Layout, plan: dict) -> None:
    command = shlex.join([PYTHON, "-I", str(layout.installer), "cli", str(layout.prefix)])
    for path, content in (
        (layout.installer, (layout / "objects" / plan["installer"]).read_bytes()),
        (layout / "bin/foveate", f'#!/bin/sh\nexec {command} "$@"\n'.encode()),
    ):
        if not path.exists() or path.read_bytes() != content:
            write_bytes(path, content, 0o755)


def _outcome(layout: Layout, changed: bool, received: int = 0) -> dict:
    release, cameras = layout.current(), dict[str, dict]()
    for pid in processes.loops(layout):
        cameras |= processes.cameras(processes.status(layout, pid))
    return {
        "release": release,
        "model": layout.described(release)["model"],
        "changed": changed,
        "received": received,
        "cameras": {name: camera["connection"] for name, camera in cameras.items()},
    }


@contextlib.contextmanager
def _or_the_old_one(layout: Layout) -> Iterator[None]:
    before = layout.history()[:1]
    try:
        yield
    except (FoveateError, OSError, subprocess.CalledProcessError) as error:
        with contextlib.suppress(OSError):
            releases.prune(layout, files_too=False)
        kept = f" Release {before[0]} stays in service." if before else ""
        raise FoveateError(f"{str(error).rstrip('.')}.{kept}") from None


def _release(layout: Layout, plan: dict) -> str:
    """A release is a model, a runtime and a config, so another config makes another release."""
    runtime, present = releases.build_runtime(layout, plan), settings.read(layout / "site")
    wanted, current = settings.planned(present, plan), next(iter(layout.history()), None)
    if current and not plan["config"]:  # the config stays, and so do the bundles that it names
        plan["camera_bundles"] = layout.described(current).get("camera_bundles", {})
    is_same = current and wanted == present and releases.holds(layout, current, plan, runtime)
    release = current if current and is_same else releases.name_after(current, plan, runtime)
    releases.build_release(layout, release, plan, runtime)
    if current and not is_same:
        settings.remember(layout, current, present)
    settings.propose(layout, release, present, wanted)
    return release


def _reconfigure(layout: Layout) -> None:
    """The limits in a config that has just been deployed are the newest instruction."""
    for pid in processes.loops(layout):
        with contextlib.suppress(OSError):
            exchange(layout.socket(pid), RECONFIGURED)


def install(layout: Layout, kit: BinaryIO) -> dict:
    layout.claim()
    with alone(layout):
        with _or_the_old_one(layout):
            note("Receiving")
            plan, received = receive(layout, kit)
            note("Installing")
            is_new = [release := _release(layout, plan)] != layout.history()[:1]
            is_running = is_live(layout.keeper) and any(
                processes.status(layout, pid) for pid in processes.loops(layout)
            )
            if changed := bool(is_new or received or not is_running):
                note("Checking")
                for bundle in bundles_of(plan):
                    _check(layout, release, bundle)
                if not layout.history():
                    _place_commands(layout, plan)
                switch(layout, release, plan["health_s"])
        if plan["config"]:
            _reconfigure(layout)
        note("Tidying")
        _place_commands(layout, plan)
        releases.prune(layout, files_too=True)
    return _outcome(layout, changed, received)


def roll_back(layout: Layout, health_s: float) -> dict:
    layout.current()
    with alone(layout), _or_the_old_one(layout):
        if len(history := layout.history()) < 2:
            raise FoveateError("There is no earlier release to go back to.")
        present, earlier = settings.read(layout / "site"), settings.read(layout.release(history[1]))
        if earlier.get(CONFIG, present.get(CONFIG)) != present.get(CONFIG):
            settings.set_aside(layout, present)
        settings.propose(layout, history[1], present, earlier)
        switch(layout, history[1], health_s, is_rollback=True)
    return _outcome(layout, changed=True)

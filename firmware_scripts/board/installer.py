"""From a kit to a running release. The old one serves until the keeper switches."""

import contextlib
import fcntl
import json
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO

from foveate.edge.control.sockets import exchange, is_live
from foveate.edge.errors import FoveateError
from foveate.edge.files import write_bytes
from foveate.edge.progress import note
from foveate.edge.telemetry.board import detect, usual_camera
from foveate.edge.telemetry.sysroot import sysroot
from foveate.firmware_scripts.board import processes, releases, unit
from foveate.firmware_scripts.board.layout import CONFIG, PYTHON, SECRETS, Layout
from foveate.firmware_scripts.board.receiving import receive

KEEPER_START_S = 30
FIRST_CONFIG = """\
# Any flag of `foveate run`. Updates keep this file, and paths start from its folder.
events = "events.jsonl"
view = true
view-address = "127.0.0.1:0"
"""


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
        yield


def _with_setting(text: str, name: str, value: object) -> str:
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    text, found = re.subn(rf"(?im)^[ \t]*{name}[ \t]*=.*$", lambda _: line, text)
    return text if found else f"{text.rstrip()}\n{line}\n"


def _config(present: str | None, plan: dict) -> str:
    text, source = plan["config"] or present, plan["source"]
    if text is None:
        text, source = FIRST_CONFIG, source or usual_camera(sysroot(), detect(sysroot()))
    if source is None:
        return text
    is_file = source.startswith("/") and not source.startswith("/dev/")
    return _with_setting(_with_setting(text, "source", source), "loop", is_file)


def _propose_settings(layout: Layout, plan: dict) -> bool:
    """Whether they differ from the site's. They take effect only with a trial that passes."""
    shutil.rmtree(layout.proposed, ignore_errors=True)
    paths = (layout / "site" / name for name in (CONFIG, SECRETS))
    config, secrets = (path.read_text("utf-8-sig") if path.exists() else None for path in paths)
    changes = {}
    if (wanted := _config(config, plan)) != config:
        changes[CONFIG] = wanted
    if (merged := json.loads(secrets or "{}") | plan["secrets"]) != json.loads(secrets or "{}"):
        changes[SECRETS] = json.dumps(merged)
    for name, text in changes.items():
        write_bytes(layout.proposed / name, text.encode(), 0o660)
        layout.proposed.chmod(0o2770)
        (layout.proposed / name).chmod(0o660)
    return bool(changes)


def _check(layout: Layout, release: str) -> None:
    """Builds any engines, replays the reference inputs and times the steps."""
    backend = f"--backend={layout.described(release)['backend']}"
    command = layout.command(release, "check", layout.release(release) / "bundle", backend)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["nice", *command], env=layout.environment(), text=True, umask=0o002, **pipes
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
    release = layout.current()
    return {
        "release": release,
        "model": layout.described(release)["model"],
        "changed": changed,
        "received": received,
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


def install(layout: Layout, kit: BinaryIO) -> dict:
    layout.claim()
    with alone(layout):
        with _or_the_old_one(layout):
            note("Receiving")
            plan, received = receive(layout, kit)
            note("Installing")
            release = releases.build_release(layout, plan, releases.build_runtime(layout, plan))
            is_new = _propose_settings(layout, plan) or [release] != layout.history()[:1]
            is_running = is_live(layout.keeper) and any(
                processes.status(layout, pid) for pid in processes.loops(layout)
            )
            if changed := bool(is_new or received or not is_running):
                note("Checking")
                _check(layout, release)
                if not layout.history():
                    _place_commands(layout, plan)
                switch(layout, release, plan["health_s"])
        note("Tidying")
        _place_commands(layout, plan)
        releases.prune(layout, files_too=True)
    return _outcome(layout, changed, received)


def roll_back(layout: Layout, health_s: float) -> dict:
    layout.current()
    with alone(layout), _or_the_old_one(layout):
        if len(history := layout.history()) < 2:
            raise FoveateError("There is no earlier release to go back to.")
        shutil.rmtree(layout.proposed, ignore_errors=True)
        switch(layout, history[1], health_s, is_rollback=True)
    return _outcome(layout, changed=True)

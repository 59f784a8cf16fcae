"""What only root can do: the service's user, its folders and its unit."""

import grp
import os
import pwd
import shutil
import subprocess
from pathlib import Path

from foveate.edge.control.sockets import is_live
from foveate.edge.errors import FoveateError
from foveate.edge.files import write_bytes
from foveate.edge.telemetry.sysroot import sysroot
from foveate.firmware_scripts.board import processes, unit
from foveate.firmware_scripts.board.installer import alone
from foveate.firmware_scripts.board.layout import PYTHON, Layout

USER = "foveate"
FIRST_USER_ID = 1000
FIRST_KIT = "first-boot.tar"
CODE = ("objects", "releases", "runtimes", "bin", "cache", "board.pyz", FIRST_KIT)


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise FoveateError(f"`{command[0]} {command[1]}` failed: {done.stderr.strip()}")


def _link() -> Path:
    return sysroot() / "usr/local/bin/foveate"


def is_set_up(layout: Layout) -> bool:
    """For this user, so that an update needs no sudo."""
    wanted = unit.text(layout, unit.groups_in(sysroot()))
    writable = all(os.access(layout / name, os.W_OK) for name in ("objects", "site", "run"))
    return (
        writable
        and unit.serves(layout)
        and unit.path().read_text() == wanted
        and is_live(layout.keeper)
    )


def set_up(layout: Layout, owner: str, installer: bytes) -> None:
    """`owner` may then deploy and set budgets. The service itself cannot change any code."""
    if unit.path().exists() and not unit.serves(layout):
        raise FoveateError(f"{unit.path()} serves another prefix. Uninstall that one first.")
    layout.claim()
    if not unit.path().exists():
        processes.stop(processes.keepers(layout))  # of a deploy with --no-service
    if USER not in {entry.pw_name for entry in pwd.getpwall()}:
        _run(
            "useradd",
            "--system",
            "--user-group",
            "--no-create-home",
            "--shell=/usr/sbin/nologin",
            USER,
        )
    _run("usermod", "--append", "--groups", USER, "--", owner)
    if not layout.installer.exists():
        write_bytes(layout.installer, installer, 0o755)
    code = [layout / name for name in CODE if (layout / name).exists()]
    _run("chown", "--recursive", "--", f"{owner}:", layout.marker, *code)
    _run("chown", "--", f"{owner}:", layout.prefix)
    _run("chown", "--recursive", "--", f"{USER}:{USER}", layout / "site", layout / "run")
    _run("chmod", "2770", "--", layout / "site", layout / "run")
    write_bytes(unit.path(), unit.text(layout, unit.groups_in(sysroot())).encode(), 0o644)
    if _link().parent.is_dir() and not os.path.lexists(_link()):
        _link().symlink_to(layout / "bin/foveate")
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", "--now", unit.NAME)


def _remove_first_boot() -> None:
    """It runs as root what is by now the user's to change."""
    for folder in ("multi-user.target.wants", "."):
        (sysroot() / unit.FOLDER / folder / unit.FIRST_BOOT).unlink(missing_ok=True)


def first_boot(layout: Layout) -> None:
    """Finishes what `foveate flash` began. If it fails, its unit tries again."""
    users = {entry.pw_uid: entry for entry in pwd.getpwall()}
    owner = users.get(FIRST_USER_ID, users[0])
    set_up(layout, owner.pw_name, b"")
    groups = [g.gr_gid for g in grp.getgrall() if g.gr_name in (USER, *unit.DEVICE_GROUPS)]
    command: list = [PYTHON, "-I", layout.installer, "install", layout.prefix, layout / FIRST_KIT]
    done = subprocess.run(
        command, user=owner.pw_uid, group=owner.pw_gid, extra_groups=groups, cwd="/"
    )
    if done.returncode:
        raise FoveateError("The first boot's installation failed.")
    _remove_first_boot()
    (layout / FIRST_KIT).unlink()


def uninstall(layout: Layout, purge: bool) -> None:
    """The site's config, events and pictures stay, unless it is told to `purge` them."""
    if not layout.marker.exists():
        raise FoveateError(f"foveate is not installed in {layout.prefix}.")
    with alone(layout):
        if unit.serves(layout):
            _run("systemctl", "disable", "--now", unit.NAME)
            unit.path().unlink()
            _remove_first_boot()
            _run("systemctl", "daemon-reload")
        if _link().is_symlink() and _link().readlink() == layout / "bin/foveate":
            _link().unlink()
        processes.stop(processes.keepers(layout) + processes.loops(layout))
        for name in ("site/releases.json", "site/cache", "run", *CODE, *(["site"] * purge)):
            path = layout / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        if purge:
            layout.marker.unlink()
            if not any(layout.prefix.iterdir()):
                layout.prefix.rmdir()

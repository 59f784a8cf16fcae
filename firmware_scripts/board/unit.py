"""The systemd unit's text."""

import pkgutil
from collections.abc import Collection
from pathlib import Path
from string import Template

from foveate.edge.telemetry.sysroot import read_text, sysroot
from foveate.firmware_scripts.board.layout import PYTHON, Layout

NAME, FIRST_BOOT, FOLDER = "foveate.service", "foveate-first-boot.service", "etc/systemd/system"
DEVICE_GROUPS = ("video", "render")


def path() -> Path:
    return sysroot() / FOLDER / NAME


def template(name: str) -> str:
    return (pkgutil.get_data(__package__, name) or b"").decode()


def _quoted(word: object) -> str:
    escaped = str(word).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _command(layout: Layout) -> str:
    words = (_quoted(word).replace("$", "$$") for word in (layout.installer, "keep", layout.prefix))
    return f"{PYTHON} -I {' '.join(words)}"


def groups_in(root: Path) -> list[str]:
    return [line.partition(":")[0] for line in (read_text(root / "etc/group") or "").splitlines()]


def text(layout: Layout, groups: Collection[str]) -> str:
    """Only `groups` that exist are named, since a missing one stops the unit from starting."""
    in_home = layout.prefix.parts[1] in ("home", "root")
    return Template(template(NAME)).substitute(
        command=_command(layout),
        groups=" ".join(group for group in DEVICE_GROUPS if group in groups),
        home=_quoted(f"HOME={layout / 'site'}"),
        writable=" ".join(_quoted(layout / name) for name in ("site", "run")),
        protect_home="read-only" if in_home else "yes",
    )


def serves(layout: Layout) -> bool:
    return _command(layout) in (read_text(path()) or "")

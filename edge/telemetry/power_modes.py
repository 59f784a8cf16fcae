"""A Jetson's nvpmodel modes. They are shown and suggested, never switched."""

import re
from pathlib import Path

from foveate.edge.telemetry.sysroot import command_output, read_text


def mode_names(root: Path) -> list[str]:
    text = read_text(root / "etc/nvpmodel.conf") or ""
    return re.findall(r"^\s*<\s*POWER_MODEL\s+ID=\d+\s+NAME=([^\s>]+)", text, re.MULTILINE)


def current_mode() -> str | None:
    match = re.search(r"NV Power Mode: *(\S+)", command_output("nvpmodel", "-q") or "")
    return match[1] if match else None


def fitting_mode(names: list[str], power_w: float) -> str | None:
    """The lowest mode that reaches the budget, so that clocks are no higher than needed."""
    rated = sorted((int(m[1]), name) for name in names if (m := re.search(r"(\d+)W", name)))
    uncapped = [name for name in names if name.upper().startswith("MAXN")]
    fitting = [name for watts, name in rated if watts >= power_w]
    return next(iter(fitting + uncapped + [name for _, name in rated[-1:]]), None)

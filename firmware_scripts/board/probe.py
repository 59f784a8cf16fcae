"""What a workstation must know of a board before it sends anything."""

import getpass
import os
import platform
import shutil
import subprocess
import sys
from importlib import util

from foveate.edge.telemetry.board import detect, jetson_linux
from foveate.edge.telemetry.sysroot import sysroot
from foveate.firmware_scripts.board import system, unit
from foveate.firmware_scripts.board.layout import Layout
from foveate.firmware_scripts.board.receiving import sound_objects

SYSTEM_MODULES = ("numpy", "cv2", "picamera2", "tensorrt")


def root_access(_: Layout) -> str:
    if os.geteuid() == 0:
        return "root"
    if not shutil.which("sudo"):
        return "none"
    refused = subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode
    return "password" if refused else "sudo"


def _is_installed(module: str) -> bool:
    """A folder that a removed package has left behind has no origin."""
    spec = util.find_spec(module)
    return bool(spec and spec.origin)


def facts(layout: Layout, with_service: bool) -> dict:
    board, modules = detect(sysroot()), list(filter(_is_installed, SYSTEM_MODULES))
    return {
        "board": board.name,
        "target": board.target,
        "machine": platform.machine() if sys.maxsize > 2**32 else "32-bit",
        "python": list(sys.version_info[:2]),
        "glibc": int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]),  # type: ignore[union-attr]
        "jetson_linux": jetson_linux(sysroot()),
        "modules": modules,
        "prefix": str(layout.prefix),
        "user": getpass.getuser(),
        "has_systemd": (sysroot() / "run/systemd/system").is_dir(),
        "has_unit": unit.serves(layout),
        "is_set_up": with_service and system.is_set_up(layout),
        "objects": sound_objects(layout),
        "runtimes": [path.name for path in (layout / "runtimes").glob("*")],
        "is_deployed": any((layout / "releases").glob("*")),
    }

"""Which board this is, and rough figures for it that measurements then replace."""

import re
from pathlib import Path
from typing import NamedTuple

from foveate.edge.telemetry.sysroot import read_text

THROTTLE_MARGIN_C = 5


class Board(NamedTuple):
    name: str
    idle_w: float
    core_w: float  # more, for each busy CPU core
    throttle_c: float | None
    target: str  # of the bundles that suit it

    @property
    def default_max_temp_c(self) -> float | None:
        return self.throttle_c and self.throttle_c - THROTTLE_MARGIN_C


PI_5 = Board("Raspberry Pi 5", 3.0, 1.6, 80, "pi")
PI_4 = Board("Raspberry Pi 4", 3.0, 0.9, 80, "pi")
ORIN_NANO = Board("Jetson Orin Nano", 4.0, 1.5, 99, "jetson")
GENERIC = Board("generic computer", 3.0, 8.0, None, "cpu")
# By the start of an entry in the device tree's `compatible` list. The first match counts.
KNOWN = {
    "nvidia,p3767-0000": ORIN_NANO._replace(name="Jetson Orin NX"),
    "nvidia,p3767-0001": ORIN_NANO._replace(name="Jetson Orin NX"),
    "nvidia,p3767": ORIN_NANO,
    "nvidia,p3701": Board("Jetson AGX Orin", 6.7, 1.5, 99, "jetson"),
    "nvidia,tegra234": ORIN_NANO._replace(name="Jetson Orin"),
    "nvidia,tegra264": Board("Jetson Thor", 18.0, 2.5, 109, "jetson"),
    "brcm,bcm2712": PI_5,
    "brcm,bcm2711": PI_4,
}


def jetson_linux(root: Path) -> tuple[int, ...] | None:
    """Its release, such as (36, 4) for JetPack 6.1 and 6.2."""
    found = re.match(r"# R(\d+) .*REVISION: (\d+)", read_text(root / "etc/nv_tegra_release") or "")
    return tuple(map(int, found.groups())) if found else None


def usual_camera(root: Path, board: Board) -> str:
    """A USB camera by the name that outlasts replugging, or else the board's own connector."""
    plugged = sorted(root.glob("dev/v4l/by-id/*-video-index0"))
    return f"/{plugged[0].relative_to(root)}" if plugged else "0" if board is GENERIC else "csi://0"


def detect(root: Path) -> Board:
    trees = ("proc/device-tree", "sys/firmware/devicetree/base")
    entries = "\0".join(read_text(root / tree / "compatible") or "" for tree in trees).split("\0")
    matches = (board for start, board in KNOWN.items() if any(e.startswith(start) for e in entries))
    return next(matches, GENERIC)

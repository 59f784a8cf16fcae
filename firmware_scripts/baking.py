"""Bakes a kit into a root filesystem. It is installed on first boot, where the GPU is."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file, real_path, write_bytes
from foveate.edge.progress import log
from foveate.edge.telemetry.board import jetson_linux
from foveate.firmware_scripts import archives
from foveate.firmware_scripts.board import unit
from foveate.firmware_scripts.board.layout import SYSTEM_PREFIX, Layout
from foveate.firmware_scripts.board.probe import SYSTEM_MODULES
from foveate.firmware_scripts.board.system import FIRST_KIT
from foveate.firmware_scripts.facts import Facts
from foveate.firmware_scripts.kit import Kit, Shipment

_NVME = (
    "./tools/kernel_flash/l4t_initrd_flash.sh --external-device nvme0n1p1 "
    "-c tools/kernel_flash/flash_l4t_t234_nvme.xml "
    '-p "-c bootloader/generic/cfg/flash_t234_qspi.xml" --showlogs --network usb0'
)
_SINCE_39 = "./l4t_initrd_flash.sh --erase-all"
# For each board: NVIDIA's name for it, and the command that flashes it before Jetson Linux 39.
JETSONS = {
    "orin-nano": ("jetson-orin-nano-devkit", _NVME),
    "orin-nano-super": ("jetson-orin-nano-devkit-super", _NVME),
    "orin-nx": ("jetson-orin-nano-devkit", _NVME),
    "agx-orin": ("jetson-agx-orin-devkit", "./flash.sh"),
    "agx-thor": ("jetson-agx-thor-devkit", "./l4t_initrd_flash.sh"),
}
_CREATE_USER = "./tools/l4t_create_default_user.sh -u USER -p PASSWORD -n HOSTNAME"


def _inside(rootfs: Path, name: str) -> Path:
    """An absolute link in an image points into this machine, and must not be written through."""
    path = rootfs / name.lstrip("/")
    if not real_path(path.parent).is_relative_to(rootfs):
        raise FoveateError(f"{path.parent} is a link that leads out of {rootfs}.")
    return path


def read_facts(rootfs: Path) -> Facts:
    python, packages = rootfs / "usr/bin/python3", rootfs / "var/lib/dpkg/status"
    if not (packages.is_file() and (rootfs / "etc").is_dir()):
        raise FoveateError(f"{rootfs} is not a root filesystem of Jetson Linux or Raspberry Pi OS.")
    version = re.search(r"python3\.(\d+)$", str(python.readlink()) if python.is_symlink() else "")
    libc = re.search(
        r"^Package: libc6\n(?:.+\n)*?Architecture: (\w+)\n(?:.+\n)*?Version: 2\.(\d+)",
        packages.read_text(errors="replace"),
        re.MULTILINE,
    )
    if not (version and libc and int(version[1]) >= 10):
        raise FoveateError(f"{rootfs} needs Python 3.10 or later as /usr/bin/python3.")
    sites = (rootfs.glob(f"{usr}/lib/python3*/dist-packages/*") for usr in ("usr/local", "usr"))
    found = [path.name for site in sites for path in site]
    release = jetson_linux(rootfs)
    board, target = "generic computer", "cpu"
    if release or (rootfs / "etc/rpi-issue").exists():
        board, target = ("Jetson", "jetson") if release else ("Raspberry Pi", "pi")
    return Facts(
        board=board,
        target=target,
        machine={"arm64": "aarch64", "amd64": "x86_64"}.get(libc[1], libc[1]),
        python=[3, int(version[1])],
        glibc=int(libc[2]),
        jetson_linux=(release[0], release[1]) if release else None,
        modules=[name for name in SYSTEM_MODULES if name in {f.split(".")[0] for f in found}],
        prefix=SYSTEM_PREFIX,
    )


def _in_tegra_folder(rootfs: Path, command: str) -> str:
    return f"cd {shlex.quote(str(rootfs.parent))} && sudo {command}"


def _check_boots_unattended(rootfs: Path) -> None:
    target = rootfs / unit.FOLDER / "default.target"
    if target.is_symlink() and target.readlink().name == "nv-oem-config.target":
        raise FoveateError(
            "This system would wait at NVIDIA's set-up wizard, and never start foveate. Give it a "
            f"user first, and then run this again: {_in_tegra_folder(rootfs, _CREATE_USER)}"
        )


def _next_steps(rootfs: Path, facts: Facts, board: str | None) -> list[str]:
    if facts.target != "jetson":
        return [
            "Unmount the image, and write it to a card, which erases the card:",
            "sudo rpi-imager --cli IMAGE /dev/CARD",
        ]
    release = (facts.jetson_linux or (0, 0))[0]
    name, command = JETSONS[board := board or ("agx-thor" if release == 38 else "orin-nano")]
    return [
        f"Put the board ({board}; --board names another) in recovery mode. This erases it:",
        _in_tegra_folder(rootfs, f"{_SINCE_39 if release >= 39 else command} {name} internal"),
    ]


def bake(shipment: Shipment, rootfs: Path, board: str | None) -> list[str]:
    """Gives the vendor's command, which is the user's to run."""
    if board and board not in JETSONS:
        raise FoveateError(f"There is no board {board!r}. Choose from {', '.join(JETSONS)}.")
    if not rootfs.is_dir() or rootfs.samefile("/"):
        raise FoveateError(f"{rootfs} must be the folder of an unpacked or mounted image.")
    facts = read_facts(rootfs := real_path(rootfs))
    if not os.access(rootfs / "etc", os.W_OK):
        raise FoveateError(f"Only root can write to {rootfs}. Run this with sudo.")
    _check_boots_unattended(rootfs)
    if facts.target == "jetson" and "tensorrt" not in facts.modules:
        log.warning("The image has no TensorRT. foveate starts once nvidia-jetpack is installed.")
    # With no earlier release to fall back on, a camera that is not yet plugged in is waited for.
    kit = Kit(replace(shipment, health_s=0), facts)
    layout, units = Layout(_inside(rootfs, f"{SYSTEM_PREFIX}/x").parent), unit.FOLDER
    wanted = _inside(rootfs, f"{units}/multi-user.target.wants/{unit.FIRST_BOOT}")
    layout.claim()
    write_bytes(layout.installer, archives.installer(), 0o755)
    with atomic_file(layout / FIRST_KIT) as scratch:
        scratch.touch(0o600)  # it may hold passwords
        with scratch.open("wb") as stream:
            kit.write(stream)
    for name, text in (
        (unit.NAME, unit.text(Layout(Path(SYSTEM_PREFIX)), unit.groups_in(rootfs))),
        (unit.FIRST_BOOT, unit.template(unit.FIRST_BOOT)),
    ):
        write_bytes(_inside(rootfs, f"{units}/{name}"), text.encode(), 0o644)
    wanted.parent.mkdir(exist_ok=True)
    wanted.unlink(missing_ok=True)
    wanted.symlink_to(f"../{unit.FIRST_BOOT}")
    return _next_steps(rootfs, facts, board)

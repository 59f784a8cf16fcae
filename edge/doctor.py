"""Checks what a camera loop needs on this machine. Each finding comes with its fix."""

import contextlib
import os
import platform
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from foveate.edge.control.channel import ask
from foveate.edge.errors import FoveateError
from foveate.edge.observer import profile
from foveate.edge.records import Finding, Status
from foveate.edge.runtime.bundle import open_bundle
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.drivers import has_gstreamer
from foveate.edge.sources.frames import Frame
from foveate.edge.sources.opening import open_source
from foveate.edge.telemetry import power_modes
from foveate.edge.telemetry.board import GENERIC, Board, detect, jetson_linux, usual_camera
from foveate.edge.telemetry.power import find_meter
from foveate.edge.telemetry.sysroot import sysroot
from foveate.edge.telemetry.thermal import Thermal

LOW_DISK_MB = 500
POWER_S, CAMERA_S = 1.5, 20
CAMERAS = ("dev/video*", "dev/media*")
GPU = ("dev/nvmap", "dev/dri/renderD*")


def _versions(board: Board) -> Iterator[Finding]:
    release, mode = jetson_linux(sysroot()), power_modes.current_mode()
    details = [platform.machine(), release and "Jetson Linux {}.{}".format(*release), mode]
    yield Finding("board", ", ".join([board.name, *map(str, filter(None, details))]))
    versions = {
        "foveate": metadata.version("foveate"),
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "OpenCV": cv2.__version__ + (" with GStreamer" if has_gstreamer() else ""),
        "PyAV": metadata.version("av"),
    }
    # Not imported, since that can abort on a Jetson. Its GPU build has another name.
    for package in metadata.packages_distributions().get("onnxruntime", [])[:1]:
        versions["ONNX Runtime"] = metadata.version(package)
    yield Finding("versions", ", ".join(map(" ".join, versions.items())))
    if board.target == "jetson" and not has_gstreamer():
        fix = "Remove pip's opencv-python, so that JetPack's OpenCV is used."
        yield Finding("OpenCV", "It has no GStreamer, which CSI cameras need.", "warning", fix)


def _tensorrt(board: Board) -> Iterator[Finding]:
    from foveate.edge.runtime.backends.tensorrt import TensorRt

    if board.target == "jetson":
        yield Finding("tensorrt", TensorRt().identity)


def timing(recognizer: Recognizer) -> str:
    costs = profile(recognizer.steps)
    fixation = f", fixation {costs.fixation.mean_ms:.1f} ms" * bool(
        recognizer.steps.geometry.max_fixations
    )
    return (
        f"passes its check on {recognizer.backend}: glance {costs.glance.mean_ms:.1f} ms{fixation}"
    )


def _precision(folder: Path, name: str) -> Iterator[Finding]:
    yield Finding(name, timing(Recognizer.from_bundle(folder, precision=name)))


def _camera(source: str, running: Status | None) -> Iterator[Finding]:
    if running and running.camera == "up":  # it cannot be opened twice
        yield Finding("camera", f"{running.source}: the running loop gets {running.fps:.1f} fps")
        return
    if running:
        raise FoveateError(f"{running.source}: {running.camera_fault or 'no frame yet'}.")
    patience = time.monotonic() + CAMERA_S
    with contextlib.closing(open_source(source, wait=True)) as camera:
        while not isinstance(frame := camera.next(0, threading.Event()), Frame):
            if frame is None or frame.fault or time.monotonic() > patience:
                raise FoveateError(f"{camera.name}: {(frame and frame.fault) or 'no frame came'}.")
    yield Finding("camera", "{} gives {}x{}".format(camera.name, *frame.image.shape[1::-1]))


def _sensors(board: Board, running: Status | None) -> Iterator[Finding]:
    meter, readings = find_meter(sysroot(), board), []
    if meter.source == "estimated":
        fix = "Check a power budget against a meter. On a Pi 5, join the group `video`."
        yield Finding("power", "There is no sensor, so power is estimated.", "warning", fix)
    else:
        for _ in range(round(POWER_S / meter.period_s)):
            readings.append(meter.read())
            time.sleep(meter.period_s)
        if not (watts := [reading for reading in readings if reading]):
            raise FoveateError("The power sensor cannot be read.")
        state = "with the loop running" if running else "idle, which no power budget can go under"
        yield Finding("power", f"{statistics.fmean(watts):.1f} W {state}")
    thermal = Thermal(sysroot(), board)
    celsius = thermal.temperature_c()
    heat = "no sensor" if celsius is None else f"{celsius:.0f} C"
    if causes := thermal.throttling(celsius):
        fix = "Use a stronger power supply, or cool the board."
        yield Finding("heat", f"{heat}, throttled: {', '.join(causes)}", "warning", fix)
    else:
        yield Finding("heat", f"{heat}, not throttled")


def _devices(board: Board) -> list[Path]:
    """Those that the loop opens. A Pi's /dev/vcio is root's alone where there is the newer one."""
    patterns = CAMERAS + GPU * (board.target == "jetson")
    firmware = [path for name in ("vcio_gencmd", "vcio") for path in sysroot().glob(f"dev/{name}")]
    return [path for pattern in patterns for path in sysroot().glob(pattern)] + firmware[:1]


def _resources(board: Board) -> Iterator[Finding]:
    devices = _devices(board)
    if closed := [path for path in devices if not os.access(path, os.R_OK | os.W_OK)]:
        fix = f"Run `sudo usermod -aG {closed[0].group()} $USER`, and log in again."
        if closed[0].stat().st_gid == 0:
            fix = "Give it to the group `video` with a udev rule, and join that group."
        yield Finding("permissions", f"This user cannot open {closed[0]}.", "fault", fix)
    else:
        yield Finding("permissions", f"Of {len(devices)} camera and GPU devices, none is closed.")
    free_mb = shutil.disk_usage(os.environ.get("FOVEATE_RUNTIME_DIR") or Path.home()).free / 1e6
    if free_mb < LOW_DISK_MB:
        yield Finding("disk", f"{free_mb:.0f} MB free", "warning", "Make room, or lower `quota`.")
    else:
        yield Finding("disk", f"{free_mb / 1000:.1f} GB free")


def examine(bundle: Path | None, source: str | None) -> Iterator[Finding]:
    """With a `bundle`, each of its precisions is checked and timed too."""
    board, running = detect(sysroot()), None
    if source is None:
        with contextlib.suppress(FoveateError):
            running = ask({})[0]

    def checked(
        name: str, check: Callable, *given: object, fix: str, needed: bool = True
    ) -> Iterator[Finding]:
        try:
            yield from check(*given)
        except FoveateError as error:
            yield Finding(name, str(error), "fault" if needed else "warning", fix)

    yield from _versions(board)
    yield from checked("power", _sensors, board, running, fix="Make its files under /sys readable.")
    yield from checked(
        "tensorrt", _tensorrt, board, fix="Install nvidia-jetpack, and join `video`."
    )
    for variant in open_bundle(bundle).manifest.variants if bundle else ():
        if not variant.reserve:
            fix = "Quantize again for this board. Until then a safer precision is used, if any."
            yield from checked(variant.name, _precision, bundle, variant.name, fix=fix)
    needed, source = (
        bool(source or running or board is not GENERIC),
        source or usual_camera(sysroot(), board),
    )
    fix = "Check the cable or the address. --source names another camera."
    yield from checked("camera", _camera, source, running, fix=fix, needed=needed)
    yield from _resources(board)

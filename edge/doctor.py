"""Checks what a camera loop needs on this machine. Each finding comes with its fix."""

import contextlib
import os
import platform
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from foveate.edge.control.advice import SHARING
from foveate.edge.control.channel import in_words, running
from foveate.edge.errors import FoveateError
from foveate.edge.observer import batch_ms, profile
from foveate.edge.records import UNNAMED, CameraStatus, Finding
from foveate.edge.runtime.bundle import open_bundle
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.secrets import without_secrets
from foveate.edge.sources.drivers import has_gstreamer
from foveate.edge.sources.frames import Frame, Pace, Source
from foveate.edge.sources.opening import open_source, uses_hardware_decoder
from foveate.edge.telemetry import power_modes
from foveate.edge.telemetry.board import GENERIC, Board, detect, jetson_linux, usual_camera
from foveate.edge.telemetry.power import find_meter
from foveate.edge.telemetry.sysroot import sysroot
from foveate.edge.telemetry.thermal import Thermal

LOW_DISK_MB = 500
POWER_S, CAMERA_S, DECODING_S = 1.5, 20, 2.0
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
        yield Finding(
            "OpenCV",
            "It has no GStreamer, which CSI cameras and the hardware decoder need.",
            "warning",
            fix,
        )


def _tensorrt(board: Board) -> Iterator[Finding]:
    from foveate.edge.runtime.backends.tensorrt import TensorRt

    if board.target == "jetson":
        yield Finding("tensorrt", TensorRt().identity)


def timing(recognizer: Recognizer) -> str:
    costs = profile(recognizer.steps)
    fixation = f", fixation {costs.fixation.mean_ms:.1f} ms" * bool(
        recognizer.steps.geometry.max_fixations
    )
    said = f"glance {costs.glance.mean_ms:.1f} ms{fixation}"
    if recognizer.batch > 1:
        said += f"; a batch of {recognizer.batch} of each takes {batch_ms(recognizer):.1f} ms"
    return f"passes its check on {recognizer.backend}: {said}"


def _precision(folder: Path, name: str) -> Iterator[Finding]:
    yield Finding(name, timing(Recognizer.from_bundle(folder, precision=name)))


def _title(camera: str) -> str:
    return camera if camera == UNNAMED else f"camera {camera}"


def _running_camera(camera: CameraStatus, name: str) -> Iterator[Finding]:
    """It cannot be opened twice."""
    if camera.connection in ("starting", "down"):
        raise FoveateError(f"{camera.source}: {camera.fault or 'no frame yet'}.")
    yield Finding(name, f"{camera.source}: the running loop gets {camera.fps:.1f} fps")


def _first_frame(camera: Source) -> Frame:
    patience = time.monotonic() + CAMERA_S
    while not isinstance(frame := camera.next(Pace(), threading.Event()), Frame):
        if frame is None or frame.fault or time.monotonic() > patience:
            raise FoveateError(f"{camera.name}: {(frame and frame.fault) or 'no frame came'}.")
    return frame


def _decoding_percent(source: str, hardware_decoder: bool) -> tuple[float, bool]:
    """Of one core, for every frame. And whether the hardware did it."""
    with contextlib.closing(open_source(source, hardware_decoder=hardware_decoder)) as camera:
        _first_frame(camera)
        before, started = camera.cpu, time.monotonic()
        while (seconds := time.monotonic() - started) < DECODING_S:
            _first_frame(camera)
        used = np.subtract(camera.cpu, before)
        return 100 * used.sum() / seconds, camera.cpu.processes_s > before.processes_s


def _camera(source: str, name: str) -> Iterator[Finding]:
    with contextlib.closing(open_source(source, wait=True, hardware_decoder=False)) as camera:
        frame = _first_frame(camera)
    yield Finding(name, "{} gives {}x{}".format(camera.name, *frame.image.shape[1::-1]))
    if uses_hardware_decoder(source):
        (by_cpu, _), (percent, works) = (_decoding_percent(source, on) for on in (False, True))
        said = f"{camera.name} takes {by_cpu:.0f}% of a core on the CPU"
        if works:
            yield Finding("decoder", f"{said}, and {percent:.0f}% with the hardware decoder")
        else:
            fix = "Set the camera to H.264 or H.265 over TCP, and install nvidia-l4t-gstreamer."
            yield Finding("decoder", f"{said}. The hardware decoder is not used.", "warning", fix)


def _sensors(board: Board, is_running: bool) -> Iterator[Finding]:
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
        state = (
            "with the loop running" if is_running else "idle, which no power budget can go under"
        )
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


def examine(bundle: Path | None, sources: Mapping[str, str]) -> Iterator[Finding]:
    """With a `bundle`, each of its precisions is checked and timed too.

    `sources` are by their cameras' names. With none, the running loops' cameras are checked.
    """
    board, loops = detect(sysroot()), running()

    def checked(
        name: str, check: Callable, *given: object, fix: str, needed: bool = True
    ) -> Iterator[Finding]:
        try:
            yield from check(*given)
        except FoveateError as error:
            yield Finding(name, str(error), "fault" if needed else "warning", fix)

    yield from _versions(board)
    fix = "Make its files under /sys readable."
    yield from checked("power", _sensors, board, bool(loops), fix=fix)
    yield from checked(
        "tensorrt", _tensorrt, board, fix="Install nvidia-jetpack, and join `video`."
    )
    for variant in open_bundle(bundle).manifest.variants if bundle else ():
        if not variant.reserve:
            fix = "Quantize again for this board. Until then a safer precision is used, if any."
            yield from checked(variant.name, _precision, bundle, variant.name, fix=fix)
    fix = "Check the cable or the address. --source names another camera."
    in_use = [camera for status in loops.values() for camera in status.cameras]
    for name, source in sources.items():
        shown = without_secrets(source)
        same = [one for one in in_use if one.source in (shown, f"camera {shown}")]
        check, given = (_running_camera, same[0]) if same else (_camera, source)
        yield from checked(_title(name), check, given, _title(name), fix=fix)
    for camera in () if sources else in_use:
        yield from checked(
            _title(camera.name), _running_camera, camera, _title(camera.name), fix=fix
        )
    if not (sources or loops):
        usual = usual_camera(sysroot(), board)
        yield from checked(UNNAMED, _camera, usual, UNNAMED, fix=fix, needed=board is not GENERIC)
    if len(loops) > 1:
        yield Finding("loops", "; ".join(in_words(loops)), "warning", SHARING)
    yield from _resources(board)

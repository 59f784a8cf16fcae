"""`foveate.run`: from what a user names to a camera loop."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from foveate import library
from foveate.edge import service
from foveate.edge.camera import Camera
from foveate.edge.config import about_camera, check_camera_names
from foveate.edge.control.budget import Budget
from foveate.edge.files import real_path, user_path
from foveate.edge.loop import Loop
from foveate.edge.outputs.dispatch import Dispatch, history_file
from foveate.edge.outputs.settings import Outputs, check_apart, with_own_videos
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.frames import Framing
from foveate.edge.sources.opening import local_path, open_source
from foveate.edge.tracking.visits import Reporting

Location = str | Path


@dataclass(frozen=True)
class CameraSettings:
    """One of several cameras. What is None here is taken from `run`'s own arguments."""

    source: Location | int
    model: Location | None = None
    tau: float | None = None
    fps: float | None = None
    loop: bool | None = None
    every_frame: bool | None = None
    reuse: bool | None = None
    wait: bool | None = None
    framing: Framing | None = None
    reporting: Reporting | None = None
    outputs: Outputs | None = None  # its files and notifications; the others are for all cameras
    motion_source: str | None = None  # the same camera's small stream
    hardware_decoder: bool = True

    def over(self, usual: "CameraSettings") -> "CameraSettings":
        return replace(usual, **{name: own for name, own in vars(self).items() if own is not None})


Source = Location | int | CameraSettings


def _masks_file(outputs: Outputs, state: Path | None) -> Path | None:
    history = history_file(outputs, None)
    return state / "masks.json" if state else history and history.with_suffix(".masks.json")


def run(
    model: Location,
    source: Source | Mapping[str, Source],
    budget: Budget | None = None,
    *,
    tau: float | None = None,
    fps: float | None = None,
    loop: bool = False,
    every_frame: bool = False,
    reuse: bool = True,
    duration_s: float | None = None,
    threads: int = 1,
    backend: str = "auto",
    precision: str | None = None,
    state_dir: Location | None = None,
    wait: bool = False,
    framing: Framing | None = None,
    reporting: Reporting | None = None,
    outputs: Outputs | None = None,
    configs: Mapping[str, Path] | None = None,
) -> Loop:
    """A camera loop. Iterate over it for results, in a `with` block that releases the sources.

    For several cameras, `source` maps their names to their sources or settings. `configs` gives
    the file for each field of `budget` that was read from one.
    """
    outputs, state = outputs or Outputs(), user_path(state_dir) if state_dir else None
    usual = CameraSettings("", model, tau, fps, loop, every_frame, reuse, wait, framing, reporting)
    given = check_camera_names(source) if isinstance(source, Mapping) else {None: source}
    each = {
        name: (one if isinstance(one, CameraSettings) else CameraSettings(one)).over(usual)
        for name, one in given.items()
    }
    are_several = len(each) > 1
    own = with_own_videos({name: outputs.of_camera(one.outputs) for name, one in each.items()})
    files = [path for one in each.values() if (path := local_path(str(one.source)))]
    check_apart(own, files)

    @cache
    def loaded(folder: Path) -> Recognizer:
        return Recognizer.from_bundle(folder, threads, backend, precision)

    with ExitStack() as undo, ExitStack() as held:
        sources, cameras = {}, []
        for name, one in each.items():  # first, so that their processes start while models load
            playing = one.fps, bool(one.loop), bool(one.every_frame), one.framing
            with about_camera(name):
                sources[name] = open_source(
                    str(one.source),
                    *playing,
                    one.wait or are_several,
                    one.motion_source,
                    one.hardware_decoder,
                )
            undo.callback(sources[name].close)
        for name, one in each.items():
            with about_camera(name):
                folder = library.camera_bundle(one.model or model, model)
                recognizer = loaded(real_path(folder) if are_several else folder)
                rules = one.reporting, one.tau, bool(one.reuse)
                cameras.append(Camera(recognizer, sources[name], *rules, name))
        held.enter_context(service.turn())
        stored = state, configs, _masks_file(outputs, state)
        running = Loop(cameras, budget or Budget(), duration_s, *stored)
        undo.pop_all()
        undo.enter_context(running).cleanup.push(held.pop_all())
        running.listen(Dispatch(running, outputs, dict(zip(cameras, own, strict=True)), files))
        if "NOTIFY_SOCKET" in os.environ:
            running.listen(service.Watchdog())
        for camera in cameras:
            camera.source.start()
        undo.pop_all()
    return running

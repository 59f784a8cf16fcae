"""What a board has once: its models, one controller and one budget, serving every camera."""

import itertools
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.control.channel import Changes
from foveate.edge.control.effort import Effort
from foveate.edge.errors import FoveateError
from foveate.edge.feeds import Feeds
from foveate.edge.governor import Governor
from foveate.edge.images import Image
from foveate.edge.listener import Listener
from foveate.edge.masks import Mask, read_masks, save_masks
from foveate.edge.observer import Observer, profile_each
from foveate.edge.progress import log
from foveate.edge.records import Event, FrameResult, Status
from foveate.edge.runtime.geometry import pixels_of
from foveate.edge.sources.frames import Frame, Pause
from foveate.edge.tally import Tally, as_one_camera
from foveate.edge.tracking.watcher import Watcher


class Loop:
    """Iterate over it for results, or over `events()`.

    `stop`, `change_budget`, `draw_masks` and `status` suit any thread.
    """

    def __init__(
        self,
        cameras: Sequence[Camera],
        budget: Budget,
        duration_s: float | None = None,
        state_folder: Path | None = None,
        configs: Mapping[str, Path] | None = None,
        masks_file: Path | None = None,
    ) -> None:
        """With a `state_folder`, live changes of the budget outlast the process.

        `configs` gives the file for each field of `budget` that comes from one.
        """
        self.cameras, self._running = list(cameras), list(cameras)
        self._duration_s, self.state_folder, self.masks_file = duration_s, state_folder, masks_file
        drawn = read_masks(masks_file)
        for camera in cameras:
            camera.masks = drawn.get(camera.identity, [])
            if camera.masks:
                log.info("%s keeps the masks that were drawn in the live view.", camera.title)
        costs = profile_each(cameras)
        self._governor = Governor(costs, budget, configs or {}, state_folder)
        self.controller = self._governor.controller
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._feeds = Feeds(cameras, self._stop)
        self._observer = Observer(self.controller, costs, self._feeds.wake)
        self._listeners: list[Listener] = []
        self.cleanup = ExitStack()  # is unwound last, once the cameras and the outputs are closed
        self._tally, self._ends = Tally(), math.inf
        self._latest: Frame | None = None
        self._effort = Effort(lambda: self._feeds.cpu_s)
        self.view: str | None = None
        self.view_token: str | None = None
        self.history: Path | None = None
        self.incomplete = False  # a camera or an output failed, or part of a finite job was lost

    @property
    def image(self) -> Image:
        """The frame of the latest result."""
        assert self._latest is not None
        return pixels_of(self._latest.image)

    @property
    def budget(self) -> Budget:
        return self._governor.budget

    def camera(self, name: str) -> Camera:
        for camera in self.cameras:
            if camera.name == name:
                return camera
        raise FoveateError(f"There is no camera {name!r}.")

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        with self.cleanup as steps:  # in reverse, and each even if another fails
            for listener in self._listeners:
                steps.callback(listener.close)
            steps.callback(self._governor.close)
            steps.callback(self._feeds.close)
            steps.callback(self._observer.close)
            self._finish()

    def stop(self) -> None:
        self._stop.set()

    def change_budget(self, changes: Changes) -> None:
        """Keys are fields of `Budget`, and None clears a limit."""
        with self._lock:
            self._governor.instructions.change(changes)
            self._governor.apply_budget()

    def restore_configured_budget(self) -> None:
        """Its config has been deployed anew, and so overrules what was changed before."""
        with self._lock:
            self._governor.instructions.restore_configured()
            self._governor.apply_budget()

    def draw_masks(self, camera: Camera, masks: list[Mask]) -> None:
        """They replace those that were drawn before, and add to the configured ones."""
        with self._lock:
            save_masks(self.masks_file, camera.identity, masks)
            camera.masks = masks

    def __iter__(self) -> Iterator[FrameResult]:
        self._governor.results_are_read = lambda _: True
        return (news for news in self._run() if isinstance(news, FrameResult))

    def events(self, arrivals: bool = False) -> Iterator[Event]:
        """Runs the loop, and gives its visits and the cameras' outages."""
        self._governor.results_are_read = lambda camera: any(
            listener.reads_results(camera.name) for listener in self._listeners
        )
        events = (news for news in self._run() if isinstance(news, Event))
        return (event for event in events if arrivals or event.event != "arrival")

    def _run(self) -> Iterator[FrameResult | Event]:
        self._effort.restart()
        self._ends = min(self._ends, time.monotonic() + (self._duration_s or math.inf))
        while self._running and not self._stop.is_set() and time.monotonic() < self._ends:
            for camera in self._running:
                if not (camera.frame or camera in self._feeds.asked):
                    self._feeds.ask(camera, self._governor.pace(camera))
            delivery = self._feeds.take()
            for listener in self._listeners:
                listener.beat()
            if delivery:
                yield from self._announce(self._receive(*delivery))
            self._observe(delivery[0].frame if delivery else None)
            for camera in self._running:
                if (frame := camera.frame) and not self._observer.is_busy_with(camera):
                    result, events = self._conclude(camera, frame)
                    for listener in self._listeners:
                        listener.frame(result, frame)
                    yield from self._announce(events)
                    yield result
        for camera in () if self._stop.is_set() else self._running:
            self._name_the_last(camera)
        yield from self._finish()

    def _finish(self) -> list[Event]:
        return self._announce([event for camera in self.cameras for event in camera.finish()])

    def _announce(self, events: list[Event]) -> list[Event]:
        for event, listener in itertools.product(events, self._listeners):
            (listener.arrival if event.event == "arrival" else listener.event)(event)
        return events

    def _receive(self, camera: Camera, item: Frame | Pause | Exception | None) -> list[Event]:
        if isinstance(item, Frame):
            is_idle = self._governor.is_thrifty(camera) and camera.passes_over(item)
            return [] if is_idle else self._see(camera, item)
        if isinstance(item, Pause):
            return self._lose(camera, item.fault) if item.fault else []
        if item is None and self._stop.is_set():
            return []
        self._running.remove(camera)
        if item is None:
            self._name_the_last(camera)
            return camera.end()
        if not (isinstance(item, FoveateError) and self._running):
            raise item
        self.incomplete = True
        return self._lose(camera, str(item).rstrip("."), for_good=True)

    def _see(self, camera: Camera, frame: Frame) -> list[Event]:
        events = []
        if camera.is_another_scene(frame):
            self._name_the_last(camera)
            events = camera.cut_to(frame)
        if self._latest is None:  # not sooner, since a release on trial may lack its camera
            with self._lock:
                self._governor.instructions.forget_the_overruled()
        with self._effort:
            camera.see(frame)
        return events

    def _lose(self, camera: Camera, fault: str, for_good: bool = False) -> list[Event]:
        with self._lock:
            self._governor.sense()
            events = camera.go_down(fault, for_good)
            if not any(other.latest for other in self._running):
                self._tally.forget()
                self._effort.restart()  # an outage earns the budgets no credit
        return events

    def _name_the_last(self, camera: Camera) -> None:
        """An object in a file's last frames still gets its name."""
        self._observer.serve([camera], Watcher.last_subjects, math.inf)

    def _observe(self, newest: Frame | None) -> None:
        """No observation may hold up a frame that would be lost by waiting."""
        running, deadline_s = self._running, (self.budget.deadline_ms or math.inf) / 1000
        until = newest.captured if newest else time.monotonic()
        until += min(self.controller.period_s, deadline_s)
        if all(c.source.every_frame or (len(running) == 1 and c.may_wait) for c in running):
            until = math.inf
        self._governor.set_taus()
        if watching := [c for c in running if c.frame or (c.latest and not c.may_wait)]:
            with self._effort:
                self._observer.serve(watching, Watcher.subjects, until)

    def _conclude(self, camera: Camera, frame: Frame) -> tuple[FrameResult, list[Event]]:
        ruling, is_cut_short = self.controller.settings.ruling, camera.is_cut_short
        with self._effort:
            fields, events = camera.conclude(frame, partial(self._observer.is_owed, camera))
        ruling = ruling or ("deadline" if fields["stop_reason"] == "deadline" else None)
        with self._lock:
            self._governor.record(self._effort, self._observer.take_work(), is_cut_short)
            result = FrameResult(**fields, **self._governor.readings(), ruling=ruling)
            self._tally.add(result)
            self._latest = frame
            return result, events + camera.record(result, frame)

    def status(self) -> Status:
        with self._lock:
            cameras, fields = [c.status() for c in self.cameras], self._governor.figures()
            fields["ruling"] = fields["ruling"] or self._tally.usual_ruling(self.budget)
            fields["power_w"] = self._tally.mean("power_w", fields["power_w"])
            fields |= self._tally.figures() | as_one_camera(cameras)
        first = self.cameras[0].recognizer
        return Status(
            **fields,
            backend=first.backend,
            precisions=first.precisions,
            cameras=cameras,
            view=self.view,
            history=os.fsencode(self.history).decode(errors="replace") if self.history else None,
        )

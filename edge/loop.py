"""What a board has once: one model, one controller and one budget, serving its camera."""

import itertools
import math
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.control.channel import Changes
from foveate.edge.control.controller import Controller, Spent
from foveate.edge.control.instructions import Instructions
from foveate.edge.control.plant import PowerModel
from foveate.edge.images import Image
from foveate.edge.listener import Listener
from foveate.edge.observer import Observer, Work, profile
from foveate.edge.records import Event, FrameResult, PowerSource, Status
from foveate.edge.runtime.recognizer import Recognizer, check_tau
from foveate.edge.sources.frames import Frame, Pause, Source
from foveate.edge.telemetry.monitor import Monitor
from foveate.edge.telemetry.power_modes import fitting_mode
from foveate.edge.tracking.visits import Reporting

LOADING_S = 0.5


class Loop:
    """Iterate over it for results, or over `events()`.

    `stop`, `change_budget` and `status` suit any thread.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        source: Source,
        budget: Budget,
        tau: float | None = None,
        reuse: bool = True,
        duration_s: float | None = None,
        state_folder: Path | None = None,
        reporting: Reporting | None = None,
        configs: Mapping[str, Path] | None = None,
    ) -> None:
        """With a `state_folder`, live changes of the budget outlast the process.

        `configs` gives the file for each field of `budget` that comes from one.
        """
        self.recognizer, self.source, self._duration_s = recognizer, source, duration_s
        self.camera = Camera(source, recognizer, reporting or Reporting(), reuse)
        self.state_folder = state_folder
        self._instructions = Instructions(budget, configs or {}, state_folder)
        tau, costs = tau and check_tau(tau), profile(recognizer.steps)
        self._monitor = Monitor(lambda: time.process_time() + source.cpu_s)
        board, estimated = self._monitor.board, self._monitor.meter.source == "estimated"
        power = PowerModel(board.idle_w, board.core_w * recognizer.threads, known=estimated)
        # A sensor still shows the work of loading, which must not be taken for the floor.
        power.work(LOADING_S, duty=not estimated)
        fixations = recognizer.steps.geometry.max_fixations
        self.controller = Controller(
            recognizer.table, fixations, costs, power, source.period_s, tau
        )
        self._observer = Observer(recognizer.steps, self.controller)
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._listeners: list[Listener] = []
        self.cleanup = ExitStack()  # is unwound last, once the camera and the outputs are closed
        self._ends = math.inf
        self.view: str | None = None
        self.view_token: str | None = None
        self.incomplete = False  # an output could not be written, or lost part of a finite job
        self._watts: float | None = None
        self._sensed = time.monotonic()
        self._apply_budget()

    @property
    def image(self) -> Image:
        """The frame of the latest result."""
        assert self.camera.latest is not None
        return self.camera.latest[1].image

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        with self.cleanup as steps:  # in reverse, and each even if another fails
            for listener in self._listeners:
                steps.callback(listener.close)
            steps.callback(self._monitor.close)
            steps.callback(self.source.close)
            steps.callback(self._observer.close)
            self._announce(self.camera.finish())

    def stop(self) -> None:
        self._stop.set()

    def change_budget(self, changes: Changes) -> None:
        """Keys are fields of `Budget`, and None clears a limit."""
        with self._lock:
            self._instructions.change(changes)
            self._apply_budget()

    def restore_configured_budget(self) -> None:
        """Its config has been deployed anew, and so overrules what was changed before."""
        with self._lock:
            self._instructions.restore_configured()
            self._apply_budget()

    def _apply_budget(self) -> None:
        self.budget = self._instructions.budget()
        max_temp_c = self.budget.max_temp_c or self._monitor.board.default_max_temp_c
        self.controller.set_budget(self.budget.changed({"max_temp_c": max_temp_c}))

    def __iter__(self) -> Iterator[FrameResult]:
        return (news for news in self._run() if isinstance(news, FrameResult))

    def events(self) -> Iterator[Event]:
        """Runs the loop, and gives its visits and the camera's outages."""
        return (news for news in self._run() if isinstance(news, Event))

    def _run(self) -> Iterator[FrameResult | Event]:
        ended, cpu_s = time.monotonic(), time.thread_time()
        self._ends = min(self._ends, ended + (self._duration_s or math.inf))
        while not self._stop.is_set() and time.monotonic() < self._ends:
            fresh_since = time.monotonic() - self.controller.oldest_useful_ms() / 1000
            interval_s = self.controller.settings.interval_s
            # Half a period early, so that the nearest frame is taken, not always a later one.
            paced = self.camera.captured + interval_s - self.source.period_s / 2
            paced = paced if interval_s else -math.inf
            if (frame := self.source.next(max(fresh_since, paced), self._stop)) is None:
                break
            for listener in self._listeners:
                listener.beat()
            if isinstance(frame, Pause):
                if frame.fault:
                    yield from self._announce(self._lose_camera(frame.fault))
                    ended = time.monotonic()  # an outage earns the budgets no credit
                continue
            if self.camera.is_another_scene(frame):
                self._name_the_last()
                yield from self._announce(self.camera.cut_to(frame))
            if self.camera.number < 0:  # not sooner, since a release on trial may lack its camera
                with self._lock:
                    self._instructions.forget_the_overruled()
            result, events = self._process(frame, ended, 1000 * (time.thread_time() - cpu_s))
            ended, cpu_s = time.monotonic(), time.thread_time()
            for listener in self._listeners:
                listener.frame(result, frame)
            yield from self._announce(events)
            yield result
        if not self._stop.is_set():
            self._name_the_last()
        yield from self._announce(self.camera.finish())

    def _name_the_last(self) -> None:
        """An object in a file's last frames still gets its name."""
        self._observer.serve(self.camera.watcher.last_subjects, time.monotonic(), math.inf)

    def _announce(self, events: list[Event]) -> list[Event]:
        for event, listener in itertools.product(events, self._listeners):
            listener.event(event)
        return events

    def _lose_camera(self, fault: str) -> list[Event]:
        with self._lock:
            self._sense(time.monotonic())
            return self.camera.go_down(fault)

    def _observe(self, frame: Frame) -> Work:
        """While objects are tracked, no observation may hold up the next frame."""
        deadline_s = (self.budget.deadline_ms or math.inf) / 1000
        until = frame.captured + min(self.source.period_s, deadline_s)
        subjects = self.camera.watcher.subjects
        return self._observer.serve(
            subjects, frame.captured, math.inf if self.camera.may_wait else until
        )

    def _process(
        self, frame: Frame, last_ended: float, other_ms: float
    ) -> tuple[FrameResult, list[Event]]:
        camera, controller, settings = self.camera, self.controller, self.controller.settings
        started = time.perf_counter()
        camera.see(frame)
        work = self._observe(frame)
        events = camera.events(camera.watcher.conclude(self._observer.is_owed))
        answer, objects = camera.answer(), camera.objects(frame, self._observer)
        reason = self._observer.stop_reason(answer)
        latency_ms = 1000 * (time.perf_counter() - started)
        fields = msgspec.structs.asdict(camera.describe(answer))
        fields.update(time=time.time(), stop_reason=reason, tau=settings.tau, latency_ms=latency_ms)
        now = time.monotonic()
        spent = Spent(
            interval_s=now - last_ended,
            latency_ms=latency_ms + work.background_ms,
            other_ms=other_ms,
            glance_ms=statistics.fmean(work.glances_ms) if work.glances_ms else None,
            fixations_ms=work.fixations_ms,
            first_score=work.first_score,
            cut_short=work.refusal is not None or camera.watcher.is_tracking,
        )
        with self._lock:
            controller.period_s = self.source.period_s  # a camera's is only known as it runs
            controller.record(spent)
            self._sense(now)
            power_w, power_source = self._power()
            result = FrameResult(
                **fields,
                camera=camera.name,
                frame=frame.number,
                state=camera.watcher.state,
                objects=objects,
                age_ms=1000 * (now - frame.captured),
                dropped=frame.number - camera.number - 1,
                reused=not work.has_glanced_for(answer),
                new_fixations=len(work.fixations_ms),
                power_w=power_w,
                power_source=power_source,
                temperature_c=self._monitor.temperature_c,
                budget=self.budget,
                ruling=settings.ruling or ("deadline" if reason == "deadline" else None),
            )
            events += camera.record(result, frame)
        return result, events

    def _sense(self, now: float) -> None:
        if reading := self._monitor.take():
            self.controller.sense(now - self._sensed, *reading)
            self._watts, self._sensed = reading.watts, now

    def _power(self) -> tuple[float, PowerSource]:
        if self._watts is None:
            return self.controller.power.watts(), "estimated"
        return self._watts, self._monitor.meter.source

    def status(self) -> Status:
        controller, monitor, camera = self.controller, self._monitor, self.camera
        with self._lock:
            settings, budget, (power_w, power_source) = (
                controller.settings,
                self.budget,
                self._power(),
            )
            suggested = fitting_mode(monitor.modes, budget.power_w) if budget.power_w else None
            return Status(
                model=self.recognizer.description,
                backend=self.recognizer.backend,
                precisions=self.recognizer.precisions,
                source=self.source.name,
                camera="down" if camera.fault else "up" if camera.latest else "starting",
                camera_fault=camera.fault,
                view=self.view,
                board=monitor.board.name,
                budget=budget,
                origins=self._instructions.origins(),
                max_temp_c=controller.budget.max_temp_c,
                impossible=controller.nearest_possible(budget),
                tau=settings.tau,
                cap=settings.cap,
                **camera.tally.figures(budget, settings.ruling, power_w),
                power_source=power_source,
                sensor_failed=monitor.failed,
                temperature_c=monitor.temperature_c,
                throttled=monitor.throttled,
                power_mode=monitor.mode,
                suggested_power_mode=suggested if suggested != monitor.mode else None,
            )

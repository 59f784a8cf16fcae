"""The camera loop: the newest frame, recognized as thoroughly as the budgets allow."""

import itertools
import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from foveate.edge.backdrop import Backdrop
from foveate.edge.control.budget import Budget, BudgetFile
from foveate.edge.control.channel import Changes
from foveate.edge.control.controller import Controller, Spent
from foveate.edge.control.costs import StepCosts
from foveate.edge.control.plant import PowerModel
from foveate.edge.images import Image
from foveate.edge.listener import Listener
from foveate.edge.progress import log
from foveate.edge.records import Event, FrameResult, PowerSource, Status, StopReason
from foveate.edge.runtime.recognizer import Recognizer, check_tau
from foveate.edge.runtime.steps import Steps
from foveate.edge.scene import Scene
from foveate.edge.sources.frames import Frame, Pause, Source
from foveate.edge.tally import Tally
from foveate.edge.telemetry.monitor import Monitor
from foveate.edge.telemetry.power_modes import fitting_mode
from foveate.edge.visits import Reporting, Visits

PROFILE_RUNS = 3
LOADING_S = 0.5


def profile(steps: Steps) -> StepCosts:
    """Times the steps on this device, which also warms them up."""
    frame, runs = np.full((480, 640, 3), 128, np.uint8), []
    for _ in range(PROFILE_RUNS):
        started = time.perf_counter()
        belief = steps.glance(frame)
        glanced = time.perf_counter()
        if steps.geometry.max_fixations:
            steps.fixate(frame, belief)
        runs.append((1000 * (glanced - started), 1000 * (time.perf_counter() - glanced)))
    return StepCosts(*np.min(runs, axis=0).tolist())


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
    ) -> None:
        """With a `state_folder`, live changes of the budget outlast the process."""
        self.recognizer, self.source, self._duration_s = recognizer, source, duration_s
        self.reporting, self._reuse = reporting or Reporting(), reuse
        self._visits = Visits(recognizer.labels, self.reporting)
        self._saved = BudgetFile(state_folder) if state_folder else None
        self.budget = budget.changed(self._saved.read() if self._saved else {})
        self._scene = Scene(recognizer.steps, reuse)
        self._backdrop = Backdrop(self.reporting.backdrop)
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
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._listeners: list[Listener] = []
        self.cleanup = ExitStack()  # is unwound last, once the camera and the outputs are closed
        self.latest: tuple[FrameResult, Image] | None = None  # None while the camera is down
        self.scene_s, self.is_empty = 0.0, False  # of the latest frame
        self._ends = math.inf
        self.view: str | None = None
        self.incomplete = False  # an output lost something of a file that was to be read whole
        self._fault: str | None = None
        self._tally, self._last_number = Tally(), -1
        self._watts: float | None = None
        self._sensed = time.monotonic()
        self.change_budget({})

    @property
    def image(self) -> Image:
        """The frame of the latest result."""
        assert self.latest is not None
        return self.latest[1]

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
            self._announce(self._visits.finish())

    def stop(self) -> None:
        self._stop.set()

    def change_budget(self, changes: Changes) -> None:
        """Keys are fields of `Budget`, and None clears a limit."""
        with self._lock:
            budget = self.budget.changed(changes)
            if self._saved and changes:
                self._saved.add(changes)
            self.budget = budget
            max_temp_c = budget.max_temp_c or self._monitor.board.default_max_temp_c
            self.controller.set_budget(budget.changed({"max_temp_c": max_temp_c}))

    def __iter__(self) -> Iterator[FrameResult]:
        return (news for news in self._run() if isinstance(news, FrameResult))

    def events(self) -> Iterator[Event]:
        """Runs the loop, and gives its visits and the camera's outages."""
        return (news for news in self._run() if isinstance(news, Event))

    def _run(self) -> Iterator[FrameResult | Event]:
        ended, cpu_s = time.monotonic(), time.thread_time()
        captured, self._ends = -math.inf, min(self._ends, ended + (self._duration_s or math.inf))
        while not self._stop.is_set() and time.monotonic() < self._ends:
            fresh_since = time.monotonic() - self.controller.oldest_useful_ms() / 1000
            interval_s = self.controller.settings.interval_s
            # Half a period early, so that the nearest frame is taken, not always a later one.
            paced = captured + interval_s - self.source.period_s / 2 if interval_s else -math.inf
            if (frame := self.source.next(max(fresh_since, paced), self._stop)) is None:
                break
            for listener in self._listeners:
                listener.beat()
            if isinstance(frame, Pause):
                if frame.fault:
                    yield from self._announce(self._lose_camera(frame.fault))
                    ended = time.monotonic()  # an outage earns the budgets no credit
                continue
            result, events = self._process(frame, ended, 1000 * (time.thread_time() - cpu_s))
            ended, cpu_s, captured = time.monotonic(), time.thread_time(), frame.captured
            for listener in self._listeners:
                listener.frame(result, frame.image)
            yield from self._announce(events)
            yield result
        yield from self._announce(self._visits.finish())

    def _announce(self, events: list[Event]) -> list[Event]:
        for event, listener in itertools.product(events, self._listeners):
            listener.event(event)
        return events

    def _lose_camera(self, fault: str) -> list[Event]:
        with self._lock:
            was_down, self._fault, self.latest = self._fault is not None, fault, None
            self._tally.forget()
            self._sense(time.monotonic())
        if was_down:
            return []
        log.warning("%s is down: %s. Trying again.", self.source.name, fault)
        self._scene = Scene(self.recognizer.steps, self._reuse)
        return [*self._visits.finish(), Event(event="camera_down", time=time.time(), reason=fault)]

    def _process(
        self, frame: Frame, last_ended: float, other_ms: float
    ) -> tuple[FrameResult, list[Event]]:
        controller, settings = self.controller, self.controller.settings

        def veto(fixations: int) -> StopReason | None:
            if fixations >= settings.cap:
                return "budget"
            fits = controller.fixation_fits(1000 * (time.monotonic() - frame.captured))
            return None if fits else "deadline"

        started = time.perf_counter()
        seen = self._scene.see(frame.image, frame.scene_s, settings.tau, veto)
        reason, cut_short = seen.reason, seen.reason in ("budget", "deadline")
        if reason == "tau" and seen.belief.stop_score < controller.usual_tau:
            reason = "budget"  # only a lowered tau let it stop
        facts = seen.belief, reason, settings.tau, started, self.source.framing.origin
        result = self.recognizer.result(frame.image, *facts)
        self.is_empty = self._backdrop.is_empty(seen.thumbnail, frame.scene_s)
        events = self._visits.see(result, frame, self.is_empty, self.source.period_s)
        if self._fault:
            log.warning("%s is back.", self.source.name)
            events.append(Event(event="camera_up", time=result.time))
        now = time.monotonic()
        costs = result.latency_ms, other_ms, seen.glance_ms, seen.fixations_ms
        with self._lock:
            controller.period_s = self.source.period_s  # a camera's is only known as it runs
            controller.record(Spent(now - last_ended, *costs, seen.first_score, cut_short))
            self._sense(now)
            power_w, power_source = self._power()
            record = FrameResult(
                **msgspec.structs.asdict(result),
                frame=frame.number,
                state=self._visits.state,
                age_ms=1000 * (now - frame.captured),
                dropped=frame.number - self._last_number - 1,
                reused=seen.reused,
                new_fixations=len(seen.fixations_ms),
                power_w=power_w,
                power_source=power_source,
                temperature_c=self._monitor.temperature_c,
                budget=self.budget,
                ruling=settings.ruling or ("deadline" if reason == "deadline" else None),
            )
            self._tally.add(record)
            self.latest, self._fault = (record, frame.image), None
        self.scene_s, self._last_number = frame.scene_s, frame.number
        return record, events

    def _sense(self, now: float) -> None:
        if reading := self._monitor.take():
            self.controller.sense(now - self._sensed, *reading)
            self._watts, self._sensed = reading.watts, now

    def _power(self) -> tuple[float, PowerSource]:
        if self._watts is None:
            return self.controller.power.watts(), "estimated"
        return self._watts, self._monitor.meter.source

    def status(self) -> Status:
        controller, monitor = self.controller, self._monitor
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
                camera="down" if self._fault else "up" if self.latest else "starting",
                camera_fault=self._fault,
                view=self.view,
                board=monitor.board.name,
                budget=budget,
                max_temp_c=controller.budget.max_temp_c,
                impossible=controller.nearest_possible(budget),
                tau=settings.tau,
                cap=settings.cap,
                **self._tally.figures(budget, settings.ruling, power_w),
                power_source=power_source,
                sensor_failed=monitor.failed,
                temperature_c=monitor.temperature_c,
                throttled=monitor.throttled,
                power_mode=monitor.mode,
                suggested_power_mode=suggested if suggested != monitor.mode else None,
            )

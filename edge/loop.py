"""The camera loop: the newest frame, recognized as thoroughly as the budgets allow."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from foveate.edge.control.budget import Budget, BudgetFile
from foveate.edge.control.channel import Changes
from foveate.edge.control.controller import Controller, Spent
from foveate.edge.control.costs import StepCosts
from foveate.edge.control.plant import PowerModel
from foveate.edge.images import Image
from foveate.edge.recognizer import Recognizer
from foveate.edge.records import FrameResult, PowerSource, Status, StopReason
from foveate.edge.scene import Scene
from foveate.edge.sources import Frame, Source
from foveate.edge.steps import Steps
from foveate.edge.telemetry.monitor import Monitor
from foveate.edge.telemetry.power_modes import fitting_mode

RECENT_S = 3.0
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
    """Iterate over it for results. `stop`, `change_budget` and `status` suit any thread."""

    image: Image  # the frame of the latest result

    def __init__(
        self,
        recognizer: Recognizer,
        source: Source,
        budget: Budget,
        tau: float | None = None,
        reuse: bool = True,
        duration_s: float | None = None,
        state_folder: Path | None = None,
    ) -> None:
        """With a `state_folder`, live changes of the budget outlast the process."""
        self.recognizer, self.source, self._duration_s = recognizer, source, duration_s
        recognizer.tau_or_default(tau)
        self._saved = BudgetFile(state_folder) if state_folder else None
        self.budget = budget.changed(self._saved.read() if self._saved else {})
        self._scene = Scene(recognizer.steps, reuse)
        costs = profile(recognizer.steps)
        self._monitor = Monitor()
        board = self._monitor.board
        self.controller = Controller(
            recognizer.table,
            recognizer.steps.geometry.max_fixations,
            costs,
            PowerModel(board.idle_w, board.core_w * recognizer.threads),
            source.period_s,
            tau,
        )
        if self._monitor.meter.source == "measured":
            # A sensor still shows the work of loading, which must not be taken for the floor.
            self.controller.power.work(LOADING_S, duty=1)
        else:
            self.controller.known_idle_w = board.idle_w
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._recent: deque[FrameResult] = deque(maxlen=1000)
        self._frames = self._dropped = 0
        self._last_number = -1
        self._watts: float | None = None
        self._sensed = time.monotonic()
        self.change_budget({})

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._timer:
            self._timer.cancel()
        self._monitor.close()
        self.source.close()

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
        ended, cpu_s = time.monotonic(), time.thread_time()
        captured = -math.inf
        if self._duration_s and not self._timer:
            self._timer = threading.Timer(self._duration_s, self.stop)
            self._timer.daemon = True
            self._timer.start()
        while not self._stop.is_set():
            fresh_since = time.monotonic() - self.controller.oldest_useful_ms() / 1000
            interval_s = self.controller.settings.interval_s
            # Half a period early, so that the nearest frame is taken, not always a later one.
            paced = captured + interval_s - self.source.period_s / 2 if interval_s else -math.inf
            if (frame := self.source.next(max(fresh_since, paced), self._stop)) is None:
                return
            other_ms = 1000 * (time.thread_time() - cpu_s)
            result = self._process(frame, ended, other_ms)
            ended, cpu_s, captured = time.monotonic(), time.thread_time(), frame.captured
            yield result

    def _process(self, frame: Frame, last_ended: float, other_ms: float) -> FrameResult:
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
        result = self.recognizer.result(frame.image, seen.belief, reason, settings.tau, started)
        now = time.monotonic()
        costs = result.latency_ms, other_ms, seen.glance_ms, seen.fixations_ms
        with self._lock:
            controller.record(Spent(now - last_ended, *costs, seen.first_score, cut_short))
            self._sense(now)
            power_w, power_source = self._power()
            record = FrameResult(
                **msgspec.structs.asdict(result),
                frame=frame.number,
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
            self._recent.append(record)
        self.image, self._last_number = frame.image, frame.number
        self._frames, self._dropped = self._frames + 1, self._dropped + record.dropped
        return record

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
            kept, settings, budget = list(self._recent), controller.settings, self.budget
            impossible, (power_w, power_source) = controller.nearest_possible(budget), self._power()
        recent = [record for record in kept if record.time >= kept[-1].time - RECENT_S]

        def mean(name: str, otherwise: float = 0.0) -> float:
            return statistics.fmean(getattr(r, name) for r in recent) if recent else otherwise

        rulings = [r.ruling for r in recent if r.ruling and r.budget == budget]
        suggested = fitting_mode(monitor.modes, budget.power_w) if budget.power_w else None
        span_s = recent[-1].time - recent[0].time if recent else 0
        return Status(
            model=self.recognizer.description,
            backend=self.recognizer.backend,
            precisions=self.recognizer.precisions,
            source=self.source.name,
            board=monitor.board.name,
            budget=budget,
            max_temp_c=controller.budget.max_temp_c,
            ruling=settings.ruling or (statistics.mode(rulings) if rulings else None),
            impossible=impossible,
            tau=settings.tau,
            cap=settings.cap,
            frames=self._frames,
            dropped=self._dropped,
            label=recent[-1].label if recent else None,
            confidence=recent[-1].confidence if recent else None,
            fps=(len(recent) - 1) / span_s if span_s > 0 else 0.0,
            latency_ms=mean("latency_ms"),
            fixations=mean("new_fixations"),
            reused=mean("reused"),
            power_w=mean("power_w", power_w),
            power_source=power_source,
            sensor_failed=monitor.failed,
            temperature_c=monitor.temperature_c,
            throttled=monitor.throttled,
            power_mode=monitor.mode,
            suggested_power_mode=suggested if suggested != monitor.mode else None,
        )

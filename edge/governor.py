"""Joins the controller to the board's sensors, to the user's instructions and to the cameras."""

import copy
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.control.controller import Controller, Spent
from foveate.edge.control.costs import StepCosts, smoothed
from foveate.edge.control.effort import Effort
from foveate.edge.control.instructions import Instructions
from foveate.edge.control.plant import PowerModel
from foveate.edge.observer import Work
from foveate.edge.records import PowerSource
from foveate.edge.sources.frames import Pace
from foveate.edge.telemetry.monitor import Monitor
from foveate.edge.telemetry.power_modes import fitting_mode

LOADING_S = 0.5
# Once power or heat has ruled for half of the last few seconds, frames are saved for a while.
PRESSURE_S, SAVING_S = 3.0, 30.0
KEY_FRAMES_S = 0.5  # a camera that a budget slows to this interval decodes only its key frames


def _adaptability(camera: Camera) -> tuple[bool, bool, bool]:
    usual, useful = camera.taus
    return camera.recognizer.steps.geometry.max_fixations > 0, usual > 0, useful > usual


class Governor:
    """The controller takes all cameras' frames as one stream. It moves one camera's tau, and the
    others follow within their own ranges."""

    def __init__(
        self,
        costs: Mapping[Camera, StepCosts],
        budget: Budget,
        configs: Mapping[str, Path],
        state_folder: Path | None,
    ) -> None:
        cameras = self._cameras = list(costs)
        self._pressure, self._saving_until = 0.0, -math.inf
        self._usually_slowed_s = 0.0
        self.results_are_read: Callable[[Camera], bool] = lambda _: True  # those of each frame
        self.instructions = Instructions(budget, configs, state_folder)
        self.budget = self.instructions.budget()
        self._monitor = Monitor(
            lambda: time.process_time() + sum(c.source.cpu.processes_s for c in cameras)
        )
        board, estimated = self._monitor.board, self._monitor.meter.source == "estimated"
        leader = max(cameras, key=_adaptability)
        power = PowerModel(board.idle_w, board.core_w * leader.recognizer.threads, known=estimated)
        # A sensor still shows the work of loading, which must not be taken for the floor.
        power.work(LOADING_S, duty=not estimated)
        usual = max(costs.values(), key=lambda one: one.fixation.mean_ms)
        if len(set(costs.values())) > 1:  # it becomes the mean of what the models are asked for
            usual = copy.deepcopy(usual)
        fixations = max(camera.recognizer.steps.geometry.max_fixations for camera in cameras)
        self.controller = Controller(
            leader.recognizer.table, fixations, usual, power, self._period_s(), leader.fixed_tau
        )
        self._watts: float | None = None
        self._sensed = time.monotonic()
        self.apply_budget()

    def apply_budget(self) -> None:
        self.budget, self._saving_until = self.instructions.budget(), -math.inf
        max_temp_c = self.budget.max_temp_c or self._monitor.board.default_max_temp_c
        self.controller.set_budget(self.budget.changed({"max_temp_c": max_temp_c}))

    def _active(self) -> Sequence[Camera]:
        return [camera for camera in self._cameras if camera.connection == "up"] or self._cameras

    def is_thrifty(self, camera: Camera) -> bool:
        """Whether nothing asks for a result on the frames that tracking does not read."""
        is_timed = self.budget.latency_ms or self.budget.deadline_ms
        return not (camera.may_wait or is_timed or self.results_are_read(camera))

    def _saving_s(self, camera: Camera) -> float:
        """Where something does ask, those frames are still the first thing to do without."""
        is_saving = time.monotonic() < self._saving_until and not camera.may_wait
        return camera.watcher.interval_s if is_saving or self.is_thrifty(camera) else 0.0

    def _period_s(self) -> float:
        return 1 / sum(1 / max(c.source.period_s, self._saving_s(c)) for c in self._active())

    def set_taus(self) -> None:
        for camera in self._cameras:
            camera.tau = camera.taus.matching(self.controller.settings.tau, self.controller.taus)

    @property
    def _slowed_s(self) -> float:
        """The least interval that the budgets leave each camera."""
        return self.controller.settings.interval_s * self.controller.cameras

    def pace(self, camera: Camera) -> Pace:
        fresh_since = time.monotonic() - self.controller.oldest_useful_ms() / 1000
        interval_s, period_s = max(self._slowed_s, self._saving_s(camera)), camera.source.period_s
        is_thrifty = self.is_thrifty(camera)
        camera.stride = max(camera.watcher.interval_s / period_s, 1) if is_thrifty else 1
        # Half a period early, so that the nearest frame is taken, not always a later one.
        paced = camera.captured + interval_s - period_s / 2 if interval_s else -math.inf
        # One slow fixation's debt is no reason to be blind until the next key frame.
        is_starved = min(self._slowed_s, self._usually_slowed_s) >= KEY_FRAMES_S
        return Pace(max(fresh_since, paced), interval_s, is_starved)

    def record(self, effort: Effort, work: Work, is_cut_short: bool) -> None:
        controller, (interval_s, recognizing_ms, other_ms) = self.controller, effort.take()
        # A camera's rate is only known as it runs.
        controller.period_s, controller.cameras = self._period_s(), len(self._active())
        spent = Spent(
            interval_s=interval_s,
            latency_ms=recognizing_ms + work.background_ms,
            other_ms=other_ms,
            glance_ms=statistics.fmean(work.glances_ms) if work.glances_ms else None,
            fixations_ms=work.fixations_ms,
            fixating_ms=work.fixating_ms,
            first_score=work.first_score,
            cut_short=is_cut_short,
        )
        settings = controller.record(spent)
        is_pressed = settings.ruling in ("power", "max-temp")
        share = interval_s / PRESSURE_S
        self._pressure = smoothed(self._pressure, is_pressed, share)
        self._usually_slowed_s = smoothed(self._usually_slowed_s, self._slowed_s, share)
        # With fewer frames, each would have more of the work, which a latency budget counts.
        if (self._pressure > 0.5 or settings.interval_s) and not self.budget.latency_ms:
            self._saving_until = time.monotonic() + SAVING_S
        self.sense()

    def sense(self) -> None:
        if reading := self._monitor.take():
            now = time.monotonic()
            self.controller.sense(now - self._sensed, *reading)
            self._watts, self._sensed = reading.watts, now

    def _power(self) -> tuple[float, PowerSource]:
        if self._watts is None:
            return self.controller.power.watts(), "estimated"
        return self._watts, self._monitor.meter.source

    def readings(self) -> dict[str, Any]:
        """Fields of both `FrameResult` and `Status`."""
        power_w, power_source = self._power()
        return {
            "power_w": power_w,
            "power_source": power_source,
            "temperature_c": self._monitor.temperature_c,
            "budget": self.budget,
        }

    def figures(self) -> dict[str, Any]:
        """Fields of `Status`."""
        controller, monitor, power_w = self.controller, self._monitor, self.budget.power_w
        suggested = fitting_mode(monitor.modes, power_w) if power_w else None
        return self.readings() | {
            "board": monitor.board.name,
            "origins": self.instructions.origins(),
            "max_temp_c": controller.budget.max_temp_c,
            "impossible": controller.nearest_possible(self.budget),
            "tau": controller.settings.tau,
            "cap": controller.settings.cap,
            "ruling": controller.settings.ruling,
            "sensor_failed": monitor.failed,
            "throttled": monitor.throttled,
            "power_mode": monitor.mode,
            "suggested_power_mode": suggested if suggested != monitor.mode else None,
        }

    def close(self) -> None:
        self._monitor.close()

"""Reads the sensors on threads of their own, so that a slow one never delays a frame."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from foveate.edge.telemetry import power_modes
from foveate.edge.telemetry.board import detect
from foveate.edge.telemetry.power import find_meter
from foveate.edge.telemetry.sysroot import sysroot
from foveate.edge.telemetry.thermal import Thermal

THERMAL_PERIOD_S, FLAGS_PERIOD_S = 0.25, 5.0
SILENT_S = 1.0  # a sensor with no valid reading for this long has failed


class Reading(NamedTuple):
    watts: float | None  # the mean since the last reading
    temperature_c: float | None


class Monitor:
    def __init__(self, cpu_s: Callable[[], float] = time.process_time) -> None:
        root = sysroot()
        self.board = detect(root)
        self.meter = find_meter(root, self.board, cpu_s)
        self.modes = power_modes.mode_names(root)
        self.mode: str | None = None
        self.temperature_c: float | None = None
        self.throttled: list[str] = []
        self._thermal = Thermal(root, self.board)
        self._watts: deque[float] = deque(maxlen=256)
        self._heard = time.monotonic()
        self._stop = threading.Event()
        if self.meter.source == "estimated":  # it is never slow, and waking a thread costs more
            self._read_power()
        else:
            self._poll(self._read_power, self.meter.period_s)
        self._poll(self._read_temperature, THERMAL_PERIOD_S)
        self._poll(self._read_flags, FLAGS_PERIOD_S)

    def _poll(self, read: Callable[[], None], period_s: float) -> None:
        def repeat() -> None:
            read()
            while not self._stop.wait(period_s):
                read()

        threading.Thread(target=repeat, name="telemetry", daemon=True).start()

    def _read_power(self) -> None:
        # A board that runs draws power, so zero is a failure too.
        if (watts := self.meter.read()) and watts > 0:
            self._watts.append(watts)
            self._heard = time.monotonic()

    def _read_temperature(self) -> None:
        self.temperature_c = self._thermal.temperature_c()

    def _read_flags(self) -> None:
        self.throttled = self._thermal.throttling(self.temperature_c)
        self.mode = power_modes.current_mode() if self.modes else None

    @property
    def failed(self) -> bool:
        return self.meter.source != "estimated" and time.monotonic() - self._heard > SILENT_S

    def take(self) -> Reading | None:
        """None where there is no news."""
        is_due = time.monotonic() - self._heard >= 0.8 * self.meter.period_s
        if self.meter.source == "estimated" and is_due:
            self._read_power()
        fresh = [self._watts.popleft() for _ in range(len(self._watts))]
        if fresh:
            return Reading(sum(fresh) / len(fresh), self.temperature_c)
        return Reading(None, self.temperature_c) if self.failed else None

    def close(self) -> None:
        self._stop.set()

"""Temperature, and whether the board is throttling itself."""

from pathlib import Path

from foveate.edge.telemetry.board import PI_4, PI_5, Board
from foveate.edge.telemetry.sysroot import command_output, read_number, read_text

PI_FLAGS = ("undervoltage", "frequency capped", "throttled", "soft temperature limit")
PLAUSIBLE_MILLIDEGREES = range(-60_000, 150_000)  # a zone that is offline reads -256 C


class Thermal:
    def __init__(self, root: Path, board: Board) -> None:
        self._board = board
        self._zones = sorted(root.glob("sys/class/thermal/thermal_zone*"))
        self._junction = [
            z for z in self._zones if (read_text(z / "type") or "")[:2].lower() == "tj"
        ]
        monitors = root.glob("sys/class/hwmon/hwmon*")
        self._counters = [
            counter
            for monitor in monitors
            if read_text(monitor / "name") == "soctherm_oc"
            for counter in monitor.glob("oc*_event_cnt")
        ]
        self._events = self._over_current_events()

    def temperature_c(self) -> float | None:
        """The junction's, or else the hottest zone's."""
        for zones in (self._junction, self._zones):
            readings = (read_number(zone / "temp") for zone in zones)
            if valid := [r for r in readings if r is not None and r in PLAUSIBLE_MILLIDEGREES]:
                return max(valid) / 1000
        return None

    def throttling(self, temperature_c: float | None) -> list[str]:
        """The causes in force, or seen since the last call."""
        if self._board in (PI_4, PI_5):
            _, _, value = (command_output("vcgencmd", "get_throttled") or "").partition("=")
            try:
                return [flag for bit, flag in enumerate(PI_FLAGS) if int(value, 16) >> bit & 1]
            except ValueError:
                return []
        before, self._events = self._events, self._over_current_events()
        limit = self._board.throttle_c
        hot = limit is not None and temperature_c is not None and temperature_c >= limit
        return ["over-current"] * (self._events > before) + ["temperature"] * hot

    def _over_current_events(self) -> int:
        return sum(read_number(counter) or 0 for counter in self._counters)

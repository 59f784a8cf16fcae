"""Power meters. Each gives the board's total in watts."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from foveate.edge.records import PowerSource
from foveate.edge.telemetry.board import PI_5, Board
from foveate.edge.telemetry.sysroot import command_output, read_number, read_text

DRIVERS = "sys/bus/i2c/drivers"
# The rails that add up to a module's total. Its other rails are parts of these.
TOTALS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))


class Meter(Protocol):
    source: PowerSource
    period_s: float

    def read(self) -> float | None: ...


@dataclass
class Ina3221:
    channels: list[tuple[Path, Path]]  # millivolts and milliamperes
    source: PowerSource = "measured"
    period_s: float = 0.05

    def read(self) -> float | None:
        microwatts = 0
        for voltage, current in self.channels:
            millivolts, milliamperes = read_number(voltage), read_number(current)
            if millivolts is None or milliamperes is None:
                return None
            microwatts += millivolts * milliamperes
        return microwatts / 1e6


@dataclass
class Ina238:
    path: Path
    source: PowerSource = "measured"
    period_s: float = 0.05

    def read(self) -> float | None:
        microwatts = read_number(self.path)
        return None if microwatts is None else microwatts / 1e6


@dataclass
class Pmic:
    """The sum of a Pi 5's rails. It leaves out what USB devices and HATs draw at 5 V."""

    source: PowerSource = "measured"
    period_s: float = 0.25  # each reading starts a process

    def read(self) -> float | None:
        output = command_output("vcgencmd", "pmic_read_adc") or ""
        amperes = dict(re.findall(r"(\w+)_A current\(\d+\)=(\d+\.?\d*)A", output))
        volts = dict(re.findall(r"(\w+)_V volt\(\d+\)=(\d+\.?\d*)V", output))
        if not amperes or amperes.keys() - volts.keys():
            return None
        return sum(float(amperes[rail]) * float(volts[rail]) for rail in amperes)


class Estimate:
    """From the CPU time that `cpu_s` counts, and the board's profile."""

    source: PowerSource = "estimated"
    period_s = 0.1

    def __init__(self, board: Board, cpu_s: Callable[[], float]) -> None:
        self._board, self._cpu_s = board, cpu_s
        self._last: tuple[float, float] | None = None

    def read(self) -> float | None:
        last, self._last = self._last, (time.monotonic(), self._cpu_s())
        cores = (self._last[1] - last[1]) / max(self._last[0] - last[0], 1e-6) if last else 0
        return self._board.idle_w + self._board.core_w * cores


def find_meter(root: Path, board: Board, cpu_s: Callable[[], float] = time.process_time) -> Meter:
    rails = {}
    for label in sorted(root.glob(f"{DRIVERS}/ina3221/*/hwmon/hwmon*/in[123]_label")):
        channel = label.name[2]
        files = label.with_name(f"in{channel}_input"), label.with_name(f"curr{channel}_input")
        rails[read_text(label)] = files
    for total in TOTALS:
        if all(name in rails for name in total):
            return Ina3221([rails[name] for name in total])
    for path in sorted(root.glob(f"{DRIVERS}/ina238/*/hwmon/hwmon*/power1_input")):
        return Ina238(path)
    if board is PI_5 and Pmic().read():
        return Pmic()
    return Estimate(board, cpu_s)

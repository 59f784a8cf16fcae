"""Quantities as people type them. Needs nothing heavy, so that bad input is refused at once."""

import re
from typing import NamedTuple

from foveate.edge.errors import FoveateError


class Unit(NamedTuple):
    name: str
    example: str
    factors: dict[str, float]  # by spelling; "" is what a bare number means
    most: float

    def parse(self, text: str | float) -> float:
        match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(.*?)\s*", str(text).lower())
        if not match or match[2] not in self.factors:
            raise FoveateError(
                f"Cannot read {text!r} as a {self.name}. Write it like {self.example}."
            )
        return self.check(round(float(match[1]) * self.factors[match[2]], 9))

    def check(self, value: float) -> float:
        if not 0 < value <= self.most:
            unit = next(spelling for spelling, f in self.factors.items() if spelling and f == 1)
            raise FoveateError(
                f"A {self.name} must be above 0 and at most {self.most:,.0f} {unit}."
            )
        return value


_SECONDS = {"s": 1, "sec": 1, "ms": 0.001, "m": 60, "min": 60, "h": 3600}
POWER = Unit("power", "7W or 7000mW", {"": 1, "w": 1, "watt": 1, "watts": 1, "mw": 0.001}, 10_000)
MILLISECONDS = Unit("time", "33ms or 0.5s", {"": 1, "ms": 1, "s": 1000, "sec": 1000}, 3_600_000)
DURATION = Unit("duration", "60s, 5min or 2h", {"": 1, **_SECONDS}, 10**9)
SIZE = Unit("size", "500MB or 2GB", {"": 1, "mb": 1, "m": 1, "kb": 1e-3, "gb": 1e3, "g": 1e3}, 1e9)
TEMPERATURE = Unit("temperature", "80C", {"": 1, "c": 1, "°c": 1, "°": 1}, 125)

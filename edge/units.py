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
        match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(.*)", "".join(str(text).lower().split()))
        if not match or match[2] not in self.factors or re.search(r"[0-9]\s+[0-9]", str(text)):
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


def _spelled(**factors: tuple[float, str]) -> dict[str, float]:
    """Each unit by its symbol, and by its words in the singular and the plural."""
    return {
        spelling: factor
        for symbol, (factor, words) in factors.items()
        for spelling in (symbol, *(word + end for word in words.split() for end in ("", "s")))
    }


_WATTS = _spelled(w=(1, "watt"), mw=(1e-3, "milliwatt"))
_SECONDS = _spelled(
    s=(1, "sec second"),
    ms=(1e-3, "msec millisecond"),
    m=(60, "min minute"),
    h=(3600, "hr hour"),
    d=(86400, "day"),
)
_MEGABYTES = _spelled(
    mb=(1, "m megabyte"),
    kb=(1e-3, "k kilobyte"),
    gb=(1e3, "g gigabyte"),
    tb=(1e6, "t terabyte"),
    kib=(2**10 / 1e6, "kibibyte"),
    mib=(2**20 / 1e6, "mebibyte"),
    gib=(2**30 / 1e6, "gibibyte"),
    tib=(2**40 / 1e6, "tebibyte"),
)
_MILLISECONDS = {spelling: 1000 * factor for spelling, factor in _SECONDS.items() if factor <= 1}
_CELSIUS = _spelled(c=(1, "°c ° ℃ celsius degree degreesc degreescelsius"))
POWER = Unit("power", "7W or 7000mW", {"": 1, **_WATTS}, 10_000)
MILLISECONDS = Unit("time", "33ms or 0.5s", {"": 1, **_MILLISECONDS}, 3_600_000)
DURATION = Unit("duration", "60s, 5min or 2h", {"": 1, **_SECONDS}, 10**9)
SIZE = Unit("size", "500MB or 2GB", {"": 1, **_MEGABYTES}, 1e9)
TEMPERATURE = Unit("temperature", "80C", {"": 1, **_CELSIUS}, 125)

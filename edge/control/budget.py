"""The limits that a user sets."""

import msgspec

from foveate.edge import units
from foveate.edge.errors import FoveateError

# Each limit's name on the command line: its field, its unit, and the symbol that it is shown with.
LIMITS = {
    "power": ("power_w", units.POWER, "W"),
    "latency": ("latency_ms", units.MILLISECONDS, "ms"),
    "deadline": ("deadline_ms", units.MILLISECONDS, "ms"),
    "max-temp": ("max_temp_c", units.TEMPERATURE, "C"),
}


class Budget(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    power_w: float | None = None
    latency_ms: float | None = None  # of the mean frame
    deadline_ms: float | None = None  # of each frame, from its capture
    max_temp_c: float | None = None

    def __post_init__(self) -> None:
        for field, unit, _ in LIMITS.values():
            if (value := getattr(self, field)) is not None:
                unit.check(value)

    @classmethod
    def parse(
        cls,
        power: str | None = None,
        latency: str | None = None,
        deadline: str | None = None,
        max_temp: str | None = None,
    ) -> "Budget":
        texts = zip(LIMITS.values(), (power, latency, deadline, max_temp), strict=True)
        return cls(**{f: unit.parse(text) for (f, unit, _), text in texts if text is not None})

    @staticmethod
    def changes(texts: dict[str, str]) -> dict[str, float | None]:
        """From limits as they are typed, by their flags' names. An empty text lifts one."""
        if unknown := texts.keys() - LIMITS.keys():
            raise FoveateError(f"There is no limit {min(unknown)!r}.")
        return {
            field: unit.parse(texts[name]) if texts[name].strip() else None
            for name, (field, unit, _) in LIMITS.items()
            if name in texts
        }

    def changed(self, changes: dict[str, float | None]) -> "Budget":
        return Budget(**(msgspec.structs.asdict(self) | changes))

    def __str__(self) -> str:
        values = ((name, getattr(self, f), symbol) for name, (f, _, symbol) in LIMITS.items())
        return (
            ", ".join(f"{name} {value:g} {unit}" for name, value, unit in values if value) or "none"
        )

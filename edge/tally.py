"""Counts a loop's frames, and sums up the last few seconds of them."""

import statistics
from collections import deque
from typing import Any

from foveate.edge.control.budget import Budget
from foveate.edge.records import FrameResult

RECENT_S = 3.0


class Tally:
    def __init__(self) -> None:
        self._recent: deque[FrameResult] = deque(maxlen=1000)
        self._frames = self._dropped = 0

    def add(self, result: FrameResult) -> None:
        self._frames, self._dropped = self._frames + 1, self._dropped + result.dropped
        self._recent.append(result)
        while self._recent[0].time < result.time - RECENT_S:
            self._recent.popleft()

    def forget(self) -> None:
        self._recent.clear()

    def figures(self, budget: Budget, ruling: str | None, power_w: float) -> dict[str, Any]:
        """Fields of `Status`. `ruling` and `power_w` are the present ones."""
        recent = list(self._recent)
        last, span_s = (recent[-1], recent[-1].time - recent[0].time) if recent else (None, 0)
        rulings = [result.ruling for result in recent if result.ruling and result.budget == budget]

        def mean(name: str, otherwise: float = 0.0) -> float:
            return statistics.fmean(getattr(r, name) for r in recent) if recent else otherwise

        return {
            "frames": self._frames,
            "dropped": self._dropped,
            **{name: last and getattr(last, name) for name in ("state", "label", "confidence")},
            "ruling": ruling or (statistics.mode(rulings) if rulings else None),
            "fps": (len(recent) - 1) / span_s if span_s > 0 else 0.0,
            "latency_ms": mean("latency_ms"),
            "fixations": mean("new_fixations"),
            "reused": mean("reused"),
            "power_w": mean("power_w", power_w),
        }

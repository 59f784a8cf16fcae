"""Counts frames, and sums up the last few seconds of them."""

import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

from foveate.edge.control.budget import Budget
from foveate.edge.records import CameraStatus, FrameResult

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

    def mean(self, field: str, otherwise: float = 0.0) -> float:
        values = [getattr(result, field) for result in self._recent]
        return statistics.fmean(values) if values else otherwise

    def usual_ruling(self, budget: Budget) -> str | None:
        rulings = [one.ruling for one in self._recent if one.ruling and one.budget == budget]
        return statistics.mode(rulings) if rulings else None

    def figures(self) -> dict[str, Any]:
        """Fields of both `Status` and `CameraStatus`."""
        span_s = self._recent[-1].time - self._recent[0].time if self._recent else 0
        return {
            "frames": self._frames,
            "dropped": self._dropped,
            "fps": (len(self._recent) - 1) / span_s if span_s > 0 else 0.0,
            "latency_ms": self.mean("latency_ms"),
            "fixations": self.mean("new_fixations"),
            "reused": self.mean("reused"),
        }


def as_one_camera(cameras: Sequence[CameraStatus]) -> dict[str, Any]:
    """Fields of `Status`. Several cameras are up only if all are, and see no one thing."""
    is_alone, connections = len(cameras) == 1, {one.connection for one in cameras}
    faults = [one.fault if is_alone else f"{one.name}: {one.fault}" for one in cameras if one.fault]
    return {
        "model": "; ".join(dict.fromkeys(one.model for one in cameras)),
        "source": cameras[0].source if is_alone else ", ".join(one.name for one in cameras),
        "camera": next((worst for worst in ("down", "starting") if worst in connections), "up"),
        "camera_fault": "; ".join(faults) or None,
        **{
            n: getattr(cameras[0], n) if is_alone else None
            for n in ("state", "label", "confidence")
        },
    }

"""What a recognizer and a camera loop report. Each is also a JSON format."""

from typing import Literal

import msgspec

from foveate.edge.control.budget import Budget

StopReason = Literal["tau", "last_step", "budget", "deadline"]
PowerSource = Literal["measured", "estimated"]


class Guess(msgspec.Struct, frozen=True):
    label: str
    class_index: int
    confidence: float


class Result(msgspec.Struct, frozen=True, kw_only=True):
    time: float  # Unix seconds
    label: str
    class_index: int
    confidence: float
    top: list[Guess]
    fixations: list[tuple[int, int, int, int]]  # (x0, y0, x1, y1) in frame pixels
    scales: list[float]  # one for each fixation
    stop_scores: list[float]  # after the glance, and after each fixation
    stop_reason: StopReason
    tau: float
    latency_ms: float  # from decoded frame to result


class FrameResult(Result, frozen=True, kw_only=True):
    frame: int
    age_ms: float  # from capture to result
    dropped: int  # frames passed over since the last result
    reused: bool  # the answer rests on an earlier frame's glance
    new_fixations: int  # taken on this frame
    power_w: float
    power_source: PowerSource
    temperature_c: float | None
    budget: Budget
    ruling: str | None


class Status(msgspec.Struct, kw_only=True):
    """Rates and means are over the last few seconds."""

    model: str
    backend: str
    precisions: dict[str, str]  # of each step's graph
    source: str
    board: str
    budget: Budget
    max_temp_c: float | None  # in force: the budget's, or the board's default
    ruling: str | None
    impossible: dict[str, float]  # for each such limit, the nearest figure that is possible
    tau: float
    cap: int
    frames: int
    dropped: int
    label: str | None
    confidence: float | None
    fps: float
    latency_ms: float
    fixations: float
    reused: float
    power_w: float
    power_source: PowerSource
    sensor_failed: bool
    temperature_c: float | None
    throttled: list[str]
    power_mode: str | None
    suggested_power_mode: str | None

"""What a recognizer and a camera loop report. Each is also a JSON format."""

from typing import TYPE_CHECKING, Any, Literal

import msgspec

from foveate.edge.control.budget import Budget

StopReason = Literal["tau", "last_step", "budget", "deadline", "waiting"]
PowerSource = Literal["measured", "estimated"]
Connection = Literal["starting", "up", "down", "ended"]
NONE, UNCERTAIN = "none", "uncertain"
MIN_CONFIDENCE = 0.6
UNNAMED = "camera"


def described(state: str | None, label: str | None, confidence: float | None) -> str:
    if state == NONE:
        return NONE
    guess = f"{label} {confidence:.0%}"
    return guess if state == label else f"{state} (best guess: {guess})"


class Guess(msgspec.Struct, frozen=True):
    label: str
    class_index: int
    confidence: float


class Result(msgspec.Struct, frozen=True, kw_only=True):
    time: float  # Unix seconds
    label: str
    class_index: int
    confidence: float
    familiarity: float = 1.0  # the probability that it is of any class; `confidence` allows for it
    state: str = UNCERTAIN  # the label if it is confident, and in `run` steady; else `uncertain`
    top: list[Guess]
    fixations: list[tuple[int, int, int, int]]  # (x0, y0, x1, y1) in frame pixels
    scales: list[float]  # one for each fixation
    stop_scores: list[float]  # after the glance, and after each fixation
    stop_reason: StopReason
    tau: float
    latency_ms: float  # from decoded frame to result


class SeenObject(msgspec.Struct, frozen=True):
    id: str  # its visit will have the same
    label: str  # a class, a group of classes, or `uncertain`
    class_index: int | None
    confidence: float
    box: tuple[int, int, int, int]  # in frame pixels, as the fixations are
    fixations: list[tuple[int, int, int, int]]
    stop_reason: StopReason


class FrameResult(Result, frozen=True, kw_only=True):
    camera: str = ""
    frame: int
    objects: list[SeenObject] = []  # the largest first
    age_ms: float  # from capture to result
    dropped: int  # frames passed over since the last result
    reused: bool  # the answer rests on an earlier frame's glance
    new_fixations: int  # taken on this frame
    power_w: float
    power_source: PowerSource
    temperature_c: float | None
    budget: Budget
    ruling: str | None


class Event(msgspec.Struct, kw_only=True, omit_defaults=True, dict=True):
    event: Literal["visit", "arrival", "camera_down", "camera_up"]
    time: float  # Unix seconds, as are `start` and `end`
    camera: str | None = None
    id: str | None = None
    label: str | None = None
    class_index: int | None = None
    confidence: float | None = None
    start: float | None = None
    end: float | None = None
    duration_s: float | None = None
    frames: tuple[int, int] | None = None  # the first and the last
    file: str | None = None  # the video that it is from
    offset_s: tuple[float, float] | None = None  # its start and end within that
    box: tuple[int, int, int, int] | None = None  # the object, in the snapshot
    snapshot: str | None = None  # its file, where snapshots are saved
    reason: str | None = None  # why the camera is down
    if TYPE_CHECKING:
        picture: Any = None
    else:
        picture = None  # the visit's best frame, in RGB; no part of the JSON


class CameraStatus(msgspec.Struct, kw_only=True):
    name: str
    source: str
    model: str
    connection: Connection
    fault: str | None
    frames: int
    dropped: int
    observations: int  # glances and fixations, since the start
    state: str | None  # these three are None while it is down
    label: str | None
    confidence: float | None
    tau: float
    fps: float
    latency_ms: float
    fixations: float
    reused: float


class Status(msgspec.Struct, kw_only=True):
    """Rates and means are over the last few seconds, and over all cameras."""

    model: str
    backend: str
    precisions: dict[str, str]  # of each step's graph
    source: str
    camera: Literal["starting", "up", "down"]
    camera_fault: str | None
    view: str | None  # the live view's address
    board: str
    budget: Budget
    origins: dict[str, str] = {}  # where each limit was set or lifted, by its flag's name
    max_temp_c: float | None  # in force: the budget's, or the board's default
    ruling: str | None
    impossible: dict[str, float]  # for each such limit, the nearest figure that is possible
    tau: float
    cap: int
    frames: int
    dropped: int
    state: str | None  # these three are None unless there is one camera, and it is up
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
    cameras: list[CameraStatus] = []  # a release before 0.3 lists none
    history: str | None = None  # its file
    other_loops: list[str] = []  # on this board, in words

    def named_cameras(self) -> list[CameraStatus]:
        return [] if [one.name for one in self.cameras] == [UNNAMED] else self.cameras


class Finding(msgspec.Struct, frozen=True):
    name: str
    found: str
    level: Literal["ok", "warning", "fault"] = "ok"
    fix: str | None = None

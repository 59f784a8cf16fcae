"""Recognition over a stream of frames, which does not pay twice for the same scene."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from foveate.edge.change import ChangeDetector, Region, Thumbnail
from foveate.edge.images import Image
from foveate.edge.records import StopReason
from foveate.edge.runtime.geometry import Aim, Box, Geometry
from foveate.edge.runtime.steps import Belief, Steps, Veto, observe

DRIFT_RECHECK_S, STILL_RECHECK_S = 0.3, 3.0
REMEMBERED_ARRIVALS = 2
ARRIVAL_MARGIN = 1.2
LEAST_ARRIVAL_SCALE = 0.45


class Seen(NamedTuple):
    belief: Belief
    reason: StopReason
    reused: bool
    glance_ms: float | None
    fixations_ms: list[float]
    first_score: float  # that the stop rule met; 1 where nothing was left to decide
    thumbnail: Thumbnail


def aim_at(region: Region, frame: Image, geometry: Geometry) -> Aim:
    height, width = frame.shape[:2]
    x0, y0, x1, y1 = region
    base = geometry.base_side * min(height, width)
    side = ARRIVAL_MARGIN * max((x1 - x0) * width, (y1 - y0) * height)
    side = min(max(side, LEAST_ARRIVAL_SCALE * base), height, width)
    u = ((x0 + x1) * width - side) / 2 / max(width - side, 1)
    v = ((y0 + y1) * height - side) / 2 / max(height - side, 1)
    return Aim(u, v, side / base)


def _shows(box: Box, wanted: Box) -> bool:
    """Whether a fixation has already seen `wanted`, and closely enough."""
    x, y = (wanted.x0 + wanted.x1) / 2, (wanted.y0 + wanted.y1) / 2
    middle = box.inner(0.7)
    return (
        middle.x0 <= x <= middle.x1 and middle.y0 <= y <= middle.y1 and box.side < 2.5 * wanted.side
    )


def _best(belief: Belief) -> int:
    return int(belief.probabilities.argmax())


class Scene:
    """Keeps the belief while the scene stays the same, and adds fixations to it as they fit."""

    def __init__(self, steps: Steps, reuse: bool) -> None:
        self._steps = steps
        self._detector = ChangeDetector() if reuse else None
        self._belief: Belief | None = None
        self._settled: tuple[Belief, StopReason] | None = None  # stands while it is rechecked
        self._glanced_s = self._worked_s = 0.0
        self._arrivals: list[Aim] = []  # each is kept while looking there changes the answer
        self._owed: list[Aim] = []  # those that this belief has yet to look at

    def see(
        self, frame: Image, scene_s: float, tau: float, veto: Callable[[int], StopReason | None]
    ) -> Seen:
        """`veto` is told how many fixations this frame has had, and may refuse another."""
        stamps = [time.perf_counter()]
        thumbnail = Thumbnail.of(frame)
        if glanced := self._needs_glance(frame, thumbnail, scene_s):
            self._belief, self._glanced_s = self._steps.glance(frame), scene_s
            self._owed = list(self._arrivals)
        before = self._belief
        assert before is not None

        def timed_veto(_: Belief) -> StopReason | None:
            if not (reason := veto(len(stamps) - 1)):
                stamps.append(time.perf_counter())
            return reason

        belief, reason = self._look(frame, before, tau, timed_veto)
        stamps.append(time.perf_counter())
        glance_ms, *fixations_ms = (1000 * (b - a) for a, b in itertools.pairwise(stamps))
        self._belief, reused = belief, not glanced
        if glanced or fixations_ms:
            self._worked_s = scene_s
        # Under a tight budget a recheck takes many frames, and must not undo the answer meanwhile.
        if self._settled and len(belief.boxes) < len(self._settled[0].boxes):
            (belief, reason), reused = self._settled, True
        else:
            self._settled = belief, reason
        undecided = len(before.boxes) < self._steps.geometry.max_fixations
        score = before.stop_score if undecided else 1.0
        times = glance_ms if glanced else None, fixations_ms
        return Seen(belief, reason, reused, *times, score, thumbnail)

    def _needs_glance(self, frame: Image, thumbnail: Thumbnail, scene_s: float) -> bool:
        if self._detector is None:
            self._settled = None
            return True
        kind, arrival = self._detector.compare(thumbnail, scene_s)
        if kind == "still" and scene_s - self._worked_s < STILL_RECHECK_S:
            return False
        if kind == "drift" and scene_s - self._glanced_s < DRIFT_RECHECK_S:
            return False
        if kind != "still" or (self._settled and self._settled[0] is not self._belief):
            self._settled = None
        if arrival and self._steps.geometry.max_fixations:
            aim = aim_at(arrival, frame, self._steps.geometry)
            self._arrivals = [*self._arrivals, aim][-REMEMBERED_ARRIVALS:]
        self._detector.mark_recognized()
        return True

    def _look(
        self, frame: Image, belief: Belief, tau: float, veto: Veto
    ) -> tuple[Belief, StopReason]:
        """Where something has arrived, one fixation goes there, however sure the glance is."""
        steps = self._steps
        if self._owed and not belief.boxes and belief.stop_score < tau:
            if reason := veto(belief):
                return belief, reason
            belief = steps.fixate(frame, belief)  # the policy's own choice still comes first
        while self._owed and len(belief.boxes) < steps.geometry.max_fixations:
            aim, earlier = self._owed[0], belief
            if not any(_shows(box, steps.geometry.place(frame, aim)) for box in belief.boxes):
                if reason := veto(belief):
                    return belief, reason
                belief = steps.fixate(frame, belief, aim)
            del self._owed[0]
            if _best(belief) == _best(earlier):
                self._arrivals.remove(aim)
        return observe(steps, frame, belief, tau, veto)

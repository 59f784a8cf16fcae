"""The whole frame as a subject: for a moving camera, unrelated pictures, or a scene's state."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foveate.edge.images import Image
from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.runtime.geometry import GREY, Box, pixels_of
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.subjects import Subject, View
from foveate.edge.tracking.thumbnails import changed_pixels
from foveate.edge.tracking.visits import Moment, Name, Reporting, Visit

SHORTEST_VISIT_S = 1.0
FEWEST_CHANGED = 6  # pixels of a thumbnail
DRIFT_RECHECK_S, STILL_RECHECK_S = 0.3, 3.0
BACKGROUND_RECHECK_S = 30.0
BACKGROUND_CHANGED = 0.1  # of its pixels


class Scene:
    """Keeps the whole frame's answer for as long as the picture stays the same."""

    def __init__(self) -> None:
        self.subject = Subject()
        self._recognized: Image | None = None
        self._last: Image | None = None
        self._looked_s = self._compared_s = 0.0
        self._fixations = 0

    def look(self, frame: Frame, picture: Image | None, keep_answer: bool = False) -> None:
        image = frame.image
        if frame.masks:
            image = pixels_of(image).copy()
            for mask in frame.masks:
                mask.window(image)[:] = GREY
        whole = Box(0, 0, *image.shape[1::-1])
        self.subject.view = View(image, whole, whole, frame.origin)
        self.subject.restart(keep_answer)
        self.subject.familiar = ()
        self._recognized, self._looked_s = picture, frame.scene_s

    def follow(self, frame: Frame, picture: Image) -> None:
        """Where the frame itself is what is named."""
        last, self._last = self._last, picture
        progress = self.subject.progress
        if progress and len(progress.scales) != self._fixations:  # a budget may spread them out
            self._fixations, self._looked_s = len(progress.scales), frame.scene_s
        waited_s = frame.scene_s - self._looked_s
        if last is None or self._recognized is None:
            self.look(frame, picture)
        elif changed_pixels(picture, self._recognized) >= FEWEST_CHANGED:
            if waited_s >= DRIFT_RECHECK_S or changed_pixels(picture, last) >= FEWEST_CHANGED:
                self.look(frame, picture)
        elif waited_s >= STILL_RECHECK_S - 1e-6:
            self.look(frame, picture, keep_answer=True)

    def is_due(self, scene_s: float) -> bool:
        return self._recognized is None or scene_s - self._compared_s >= STILL_RECHECK_S

    def follow_background(self, frame: Frame, background: Image) -> None:
        """Behind tracked objects, where only a lasting change calls for another look."""
        self._compared_s, self._last = frame.scene_s, None
        enough = BACKGROUND_CHANGED * np.prod(background.shape[:2])
        is_old = frame.scene_s - self._looked_s > BACKGROUND_RECHECK_S
        if (
            is_old
            or self._recognized is None
            or changed_pixels(background, self._recognized) > enough
        ):
            earlier = self.subject.answer
            self.look(frame, background)
            if earlier and earlier.scales:
                self.subject.familiar = [earlier.belief.history()[0].softmax]


@dataclass
class _Run:
    """The frames that have had one label. `lead_s` is how much longer they last than the rest."""

    first: Moment
    last: Moment
    name: Name
    surest: View
    lead_s: float = 0.0
    id: str | None = None  # from when it is a visit

    @property
    def is_visit(self) -> bool:
        return self.id is not None

    def visit(self) -> Visit:
        assert self.id is not None
        return Visit(self.id, self.name, self.first, self.last, self.surest.image, self.surest.box)


class SceneVisits:
    """Turns a flicker of whole-frame answers into a steady state, and a visit for each stay.

    It is a CUSUM test for each label, on the scene's own clock, so the frame rate does not matter.
    """

    def __init__(self, reporting: Reporting, ids: Iterator[str]) -> None:
        self._shortest_s = reporting.smoothing_s or SHORTEST_VISIT_S
        self._gap_s, self._ids = reporting.gap_s, ids
        self._runs: dict[str, _Run] = {}
        self._emptiness_s = self._shortest_s
        self._previous = NONE
        self.state = NONE
        self.arrivals: list[Visit] = []  # of the last frame

    @property
    def is_occupied(self) -> bool:
        return any(run.is_visit for run in self._runs.values())

    def see(self, name: Name, view: View, now: Moment, seconds: float) -> list[Visit]:
        most_s, self.arrivals = 2 * self._shortest_s, []
        if name.is_visitor and name.label not in self._runs:
            self._runs[name.label] = _Run(now, now, name, view)
        for label, run in self._runs.items():
            if label != name.label or not name.is_visitor:
                # Doubt counts for less against a label than another answer does.
                run.lead_s = max(run.lead_s - seconds / (3 if name.label == UNCERTAIN else 1), 0)
                continue
            # One short frame, long after the others, may be a stray guess.
            if run.lead_s > 0 or not run.is_visit or self._previous == label:
                run.last = now
            if run.lead_s == 0 and not run.is_visit and seconds < self._shortest_s / 4:
                run.first = now
            run.lead_s = min(run.lead_s + seconds, most_s)
            if name.confidence > run.name.confidence:
                run.name, run.surest = name, view
            if not run.is_visit and run.lead_s > self._shortest_s + 1e-6:
                run.id = next(self._ids)
                self.arrivals += [run.visit()] * (label != UNCERTAIN)
        self._previous = name.label
        change_s = seconds if name.label == NONE else -seconds
        self._emptiness_s = min(max(self._emptiness_s + change_s, 0), self._shortest_s)
        gone = (
            label
            for label, run in self._runs.items()
            if now.scene_s - run.last.scene_s > self._gap_s
        )
        visits = self._end(list(gone))
        self._settle()
        return visits

    def _settle(self) -> None:
        leader = max(self._runs.values(), key=lambda run: run.lead_s, default=None)
        if self._emptiness_s > self._shortest_s / 2:
            self.state = NONE
        elif leader and leader.lead_s >= self._shortest_s / 2:
            self.state = leader.name.label
        else:
            self.state = UNCERTAIN

    def _end(self, labels: list[str]) -> list[Visit]:
        runs = [self._runs.pop(label) for label in labels]
        return [run.visit() for run in runs if run.is_visit]

    def finish(self) -> list[Visit]:
        self.state, self._emptiness_s = NONE, self._shortest_s
        return self._end(list(self._runs))

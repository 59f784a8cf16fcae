"""One tracked object, and when a view of it is worth an observation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from foveate.edge.records import NONE
from foveate.edge.runtime.geometry import Box
from foveate.edge.tracking.presence import Presence
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.subjects import Answer, Subject, View
from foveate.edge.tracking.tracks import Track
from foveate.edge.tracking.visits import Moment, Name

CUT_VIEW, SHARED_VIEW = 0.4, 0.1  # times the worth of a whole view of the same area
GROWING, SHRINKING = 1.2, 0.85  # times its area in the last picture
NEXT_VIEW_S = 0.2  # between the frames of two fixations, doubled after each
# Times its area at its glance, from which it is named afresh; the second, if the border cut it.
REGROWN, REVEALED = 2.5, 1.3
MOST_RETRIES = 2  # for what travels on after it was found to be nothing


@dataclass(eq=False)
class TrackedObject:
    id: str
    track: Track
    first: Moment
    last: Moment
    box: Box | None = None  # where it was last seen, in the frame
    presence: Presence = field(default_factory=Presence)
    subject: Subject = field(default_factory=lambda: Subject(moves=True))
    name: Name | None = None  # None until an answer can be acted on
    answer: Answer | None = None  # that the name is from
    announced: set[str] = field(default_factory=set)  # the labels of its arrivals
    _best: tuple[float, View] | None = None  # its best view since the last was offered
    _glanced: Region | None = None  # where it was at its glance
    _was_cut: bool = False  # by the picture's border, at its glance
    _due_s: float | None = None  # when it may have its next view
    _area: float = 0.0
    _retries: int = 0

    @property
    def is_nothing(self) -> bool:
        return self.name is not None and self.name.label == NONE

    @property
    def is_visitor(self) -> bool:
        return self.name is not None and self.name.is_visitor

    def consider(self, view_of: Callable[[Box], View]) -> None:
        """Keeps this frame's view, if it is the best so far."""
        track = self.track
        worth = track.region.area * CUT_VIEW**track.is_cut * SHARED_VIEW**track.is_shared
        if self.box and (self._best is None or worth >= self._best[0]):
            self._best = worth, view_of(self.box)

    def offer(
        self, now_s: float, wait_s: float, nuisances: Callable[[Track], Sequence[np.ndarray]]
    ) -> None:
        """Gives the subject a view, if one is worth an observation now.

        An object has `wait_s` to come into full view.
        """
        track, subject = self.track, self.subject
        is_growing = track.is_visible and track.region.area > GROWING * self._area
        is_shrinking, self._area = track.region.area < SHRINKING * self._area, track.region.area
        if self._best is None:
            return
        if track.is_visible and not is_growing and self._has_changed():
            subject.restart(keep_answer=not self.is_nothing)
            self._glanced, self._retries = None, self._retries + 1
        self._due_s = now_s + wait_s if self._due_s is None else self._due_s
        may_wait = track.is_visible and now_s < self._due_s
        if self._glanced is None:
            if may_wait and (is_growing or (track.is_cut and not is_shrinking)):
                return
            self._glanced, self._was_cut = track.region, track.is_cut
            subject.familiar = nuisances(track)
        elif may_wait or subject.view:
            return
        fixations = len(subject.progress.scales) if subject.progress else 0
        # The view is kept in case no other comes, but the next one replaces it.
        subject.view, self._best = self._best[1], (0, self._best[1])
        self._due_s = now_s + NEXT_VIEW_S * 2**fixations

    def _has_changed(self) -> bool:
        track, then = self.track, self._glanced
        if then is None or self.name is None or track.is_shared:
            return False
        has_moved = math.hypot(*then.travel(track.region)) > then.size
        may_retry = track.is_striking and not self.is_visitor and self._retries < MOST_RETRIES
        growth = REVEALED if self._was_cut and not track.is_cut else REGROWN
        return track.region.area > growth * then.area or (has_moved and may_retry)

"""The objects before one camera: when each is worth a look, and which of them are visits."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.runtime.geometry import Box, Geometry
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.blobs import Blob, Salience
from foveate.edge.tracking.motion import Ghost, Motion
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.subjects import Answer, Subject, View
from foveate.edge.tracking.tracker import Tracker
from foveate.edge.tracking.tracks import Track
from foveate.edge.tracking.visits import NOTHING, Moment, Name, Naming, Reporting, Visit

SHORTEST_VISIT_S = 0.25
SCENERY_S = 300.0  # an object that has not moved for this long, such as a parked car, is scenery
TRIAL_S, LARGE_PIXELS = 1.0, 300  # the background spares a new track, if it is steady or large
MISSED_S, RESIDENT_S = 0.7, 10.0  # until the first check of a lost one's place, and the next
SURE = 0.8  # the confidence needed where motion gives no support
REVEALED = 1.3  # times the area that it had while the border cut it
MOVER_DOUBT = 0.3  # times the odds of `none`, for what has plainly come from somewhere
GHOST_COLOUR = 60  # levels, between an object and what its ghost has replaced
UNSETTLED_S = 1.5
MOST_RETRIES = 2  # for what travels on after it was found to be nothing
LONGEST_WAIT_S = 0.5  # for an object to come into full view
STILL_GROWING, SHRINKING = 1.2, 0.85  # times its area in the last picture
NEXT_VIEW_S = 0.2  # between the frames of two fixations, doubled after each
REGROWN = 2.5  # times its area when it was named: it is then named afresh
REMEMBERED_NUISANCES = 64


@dataclass(eq=False)
class Object:
    id: str
    track: Track
    first: Moment
    last: Moment
    subject: Subject = field(default_factory=lambda: Subject(moves=True))
    box: Box | None = None  # where it was last seen
    name: Name | None = None  # None until an answer can be acted on
    answer: Answer | None = None  # that the name is from
    best: tuple[float, View] | None = None  # its best view since it was last observed
    check: Subject | None = None  # of its place, to see whether it is still there
    checked_s: float = -math.inf
    is_native: bool = False  # it was there when the background was learned
    ghosts: deque[Ghost] = field(default_factory=lambda: deque(maxlen=16))  # at its origin
    retries: int = 0
    area: float = 0.0
    glanced: Region | None = None  # where it was at its glance
    was_cut: bool = False  # by the picture's border, at its glance
    due_s: float = 0.0  # when it may have another view

    @property
    def is_nothing(self) -> bool:
        return self.name is not None and self.name.label == NONE


class Objects:
    def __init__(
        self,
        motion: Motion,
        geometry: Geometry,
        naming: Naming,
        reporting: Reporting,
        ids: Iterator[str],
    ) -> None:
        self._motion, self._geometry, self._ids = motion, geometry, ids
        self.shortest_s = reporting.smoothing_s or SHORTEST_VISIT_S
        self._naming, self._gap_s = naming, reporting.gap_s
        self._tracker = Tracker(min(self.shortest_s, SHORTEST_VISIT_S))
        self._objects: dict[Track, Object] = {}
        self._nuisances: deque[tuple[Region, np.ndarray]] = deque(maxlen=REMEMBERED_NUISANCES)
        self._opening: Moment | None = None  # when the background was first seen

    def __iter__(self) -> Iterator[Object]:
        return iter(self._objects.values())

    def subjects(self) -> list[Subject]:
        return [subject for one in self for subject in (one.subject, one.check) if subject]

    def occupied(self, now_s: float) -> list[Region]:
        """Where the background must not learn."""

        def holds(one: Object) -> bool:
            track = one.track
            if track.is_confirmed:
                return track.has_come or not one.is_nothing
            return track.seen_s < TRIAL_S and (track.is_steady or track.region.area > LARGE_PIXELS)

        return [o.track.expected(now_s).grown(3) for o in self if o.track.is_visible and holds(o)]

    def follow(self, blobs: list[Blob], frame: Frame, now: Moment, seconds: float) -> None:
        if self._opening is None or self._motion.is_new:
            self._opening = now
            for track in (one.track for one in self if self.is_visit(one)):
                track.home, track.has_entered = (
                    track.region,
                    False,
                )  # it may have been learned with the new background
        if self._motion.found is None:  # the latest blobs were only the camera beginning to move
            for one in [one for one in self if now.scene_s - one.track.born_s < UNSETTLED_S]:
                if not (one.track.has_travelled and self.is_visit(one)):
                    self._tracker.remove(one.track)
        self._tracker.update(blobs, self._motion.bounds, now.scene_s, seconds)
        if found := self._motion.found:
            self._tracker.confirm(partial(Salience.of, found))
        for track in self._tracker.tracks:
            if track not in self._objects:
                self._objects[track] = Object(next(self._ids), track, now, now)
        for one in [one for one in self if one.track not in self._tracker.tracks]:
            del self._objects[one.track]
            if whole := one.track.whole():
                self._merge(one, self._objects.get(whole))
        for one in self:
            if one.track.is_visible:
                self._see(one, frame, now)
            else:
                self._miss(one, frame, now)
            self._offer(one, now.scene_s)
        if now.scene_s - self._opening.scene_s < SCENERY_S:
            for one in self:
                self._backdate(one, self._opening)

    def _merge(self, piece: Object, whole: Object | None) -> None:
        if whole is None:
            return
        if piece.name and piece.name.is_visitor and not (whole.name and whole.name.is_visitor):
            piece.track, piece.last = whole.track, max(piece.last, whole.last)
            self._objects[whole.track] = piece
        elif piece.track.is_confirmed:
            whole.first = min(whole.first, piece.first)

    def _backdate(self, one: Object, opening: Moment) -> None:
        """Whoever leaves a ghost behind was part of the background, and so there from its start."""
        track = one.track
        for ghost in self._motion.ghosts:
            if ghost.region.gap(track.origin) < max(ghost.region.size, track.origin.size):
                one.ghosts.append(ghost)
        # Its colour is only known once it is clear of its ghost, so they are judged each time.
        own = (
            g.region.area for g in one.ghosts if math.dist(g.colour, track.colour) < GHOST_COLOUR
        )
        if 5 * sum(own) > track.largest and track.is_confirmed and not track.has_entered:
            one.first, one.is_native = min(one.first, opening), True

    def _see(self, one: Object, frame: Frame, now: Moment) -> None:
        track, one.check = one.track, None
        one.last, one.box = now, self._motion.in_frame(track.region, frame.image)
        quality = track.region.area * (0.4 if track.is_cut else 1) * (0.1 if track.is_shared else 1)
        if one.best is None or quality >= one.best[0]:
            one.best = quality, self._view(frame, one.box)

    def _miss(self, one: Object, frame: Frame, now: Moment) -> None:
        """One who was there before the background was learned vanishes by standing still."""
        track = one.track
        if one.check or not (
            track.home and not track.has_come and self.is_visit(one) and self._motion.found
        ):
            return
        due_s = max(track.last_s + min(MISSED_S, self._gap_s / 2), one.checked_s + RESIDENT_S)
        if now.scene_s >= due_s:
            view = self._view(frame, self._motion.in_frame(track.home, frame.image))
            one.check, one.checked_s = Subject(view), now.scene_s
        elif track.is_resident:
            one.last = now

    def _view(self, frame: Frame, box: Box) -> View:
        window = self._geometry.window(frame.image, box)
        return View(frame.image, box, window, frame.origin, self._geometry.aim_at(window, box))

    def _offer(self, one: Object, now_s: float) -> None:
        """Gives the subject a view, if one is worth an observation now."""
        track, subject = one.track, one.subject
        is_growing = track.is_visible and track.region.area > STILL_GROWING * one.area
        is_shrinking, one.area = track.region.area < SHRINKING * one.area, track.region.area
        if not track.is_confirmed or self._is_piece(track) or one.best is None:
            return
        if one.glanced and track.is_visible and not is_growing and self._has_changed(one):
            subject.restart(keep_answer=not one.is_nothing)
            one.glanced, one.retries = None, one.retries + 1
        if one.glanced is None:
            one.due_s = one.due_s or now_s + LONGEST_WAIT_S
            is_entering = is_growing or (track.is_cut and not is_shrinking)
            if is_entering and track.is_visible and now_s < one.due_s:
                return
            one.was_cut = track.is_cut
            one.glanced, subject.familiar = track.region, self._nuisances_for(one)
        elif subject.view or (track.is_visible and now_s < one.due_s):
            return
        fixations = len(subject.progress.scales) if subject.progress else 0
        # The view is kept in case no other comes, but the next one replaces it.
        subject.view, one.best = one.best[1], (0, one.best[1])
        one.due_s = now_s + NEXT_VIEW_S * 2**fixations

    def _nuisances_for(self, one: Object) -> list[np.ndarray]:
        track = one.track
        here = (glance for region, glance in self._nuisances if region.iou(track.region) > 0.3)
        # Only for what is faint is the glance's own word enough.
        trusted = [] if track.is_striking else self._naming.empty_answers
        return [*trusted, *(() if track.has_come else here)]

    def _is_piece(self, track: Track) -> bool:
        parent = self._objects.get(track.parent) if track.parent else None
        return parent is not None and not parent.is_nothing

    def _has_changed(self, one: Object) -> bool:
        track, then = one.track, one.glanced
        assert then is not None
        if track.is_shared or one.name is None:
            return False
        has_moved = math.hypot(*then.travel(track.region)) > then.size
        may_retry = track.is_striking and not one.name.is_visitor and one.retries < MOST_RETRIES
        growth = REVEALED if one.was_cut and not track.is_cut else REGROWN
        return track.region.area > growth * then.area or (has_moved and may_retry)

    def name(self, is_owed: Callable[[Subject], bool]) -> None:
        """A glance gives no name while a fixation is about to give a better one."""
        for one in self:
            if one.name and one.check and one.check.answer and not is_owed(one.check):
                found, one.check = self._naming(one.check.answer.belief.probabilities), None
                one.track.is_resident = found.label == one.name.label and found.confidence > SURE
                one.is_native |= one.track.is_resident
            answer, subject = one.subject.answer, one.subject
            if answer is None or answer is one.answer or (not answer.scales and is_owed(subject)):
                continue
            one.answer = answer
            doubt = MOVER_DOUBT if one.track.is_striking and one.track.has_come else 1
            one.name = (
                NOTHING if subject.is_familiar else self._naming(answer.belief.probabilities, doubt)
            )
            if one.is_nothing and not one.track.has_come:
                self._learn_nuisance(one.track.region, answer)

    def _learn_nuisance(self, region: Region, answer: Answer) -> None:
        """So that the same branch is not paid for twice."""
        self._motion.absorb(region, restless=True)
        if answer.scales:
            self._nuisances.append((region, answer.belief.history()[0].probabilities))

    def end(self, now_s: float, is_owed: Callable[[Subject], bool]) -> list[Visit]:
        """The visits that are over. One that is owed an observation waits another gap for it."""
        over = []
        for one in self:
            patience_s = self._gap_s * (2 if one.check or is_owed(one.subject) else 1)
            if now_s - one.track.moved_s > SCENERY_S:
                self._motion.absorb(one.track.region, restless=False)
                over.append(one)
            elif one.is_nothing and not (one.track.has_come or is_owed(one.subject)):
                over.append(one)  # it is background now
            elif not one.track.is_present(now_s) and now_s - one.last.scene_s > patience_s:
                over.append(one)
        return self._end(over)

    def last_subjects(self) -> list[Subject]:
        for one in self:
            one.track.is_visible = False
            self._offer(one, math.inf)
        return [one.subject for one in self]

    def finish(self) -> list[Visit]:
        return self._end(list(self))

    def is_visit(self, one: Object) -> bool:
        lasted = one.track.seen_s >= self.shortest_s - 1e-6 and not self._is_piece(one.track)
        if not (lasted and one.name and one.name.is_visitor):
            return False
        return one.track.has_come or one.track.is_in_calm or one.name.confidence > SURE

    def _end(self, over: list[Object]) -> list[Visit]:
        visits = []
        for one in over:
            is_visit = self.is_visit(one)
            del self._objects[one.track]
            self._tracker.remove(one.track)
            if not (is_visit and one.name and one.answer):
                continue
            if twin := next((other for other in self if self._are_one(one, other)), None):
                twin.first, twin.last = min(one.first, twin.first), max(one.last, twin.last)
                twin.is_native |= not twin.track.has_come
            else:
                visits.append(Visit(one.id, one.name, one.first, one.last, *one.answer.surest[:2]))
        return visits

    def _are_one(self, one: Object, other: Object) -> bool:
        """One who is part of the background moves in pieces: an arm here, a leg there."""
        if not (self.is_visit(other) and one.name and other.name):
            return False
        is_alike = one.name.label in (other.name.label, UNCERTAIN)
        whole, piece = sorted(
            (one, other), key=lambda o: (o.is_native, o.track.seen_s), reverse=True
        )
        ours, theirs = piece.track, whole.track
        place = Region.around([theirs.origin, theirs.home or theirs.origin])
        reach = max(place.width, place.height)
        has_stayed = place.grown(reach).intersection(ours.swept) > 0.9 * ours.swept.area
        if whole.is_native and piece.is_native:
            return is_alike and place.gap(ours.origin) < reach
        is_smaller = ours.swept.area < place.area and place.gap(ours.origin) < place.size / 2
        return is_alike and has_stayed and is_smaller and (whole.is_native or not theirs.has_come)

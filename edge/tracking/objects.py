"""The objects before one camera: their names, and which of them are visits."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from foveate.edge.records import UNCERTAIN
from foveate.edge.runtime.geometry import Box, Geometry
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.blobs import Blob, Salience
from foveate.edge.tracking.motion import Motion
from foveate.edge.tracking.presence import STILL_S, is_piece_of
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.subjects import Answer, Subject, View
from foveate.edge.tracking.tracked import TrackedObject
from foveate.edge.tracking.tracker import Tracker
from foveate.edge.tracking.tracks import Track
from foveate.edge.tracking.visits import NOTHING, Moment, Naming, Reporting, Visit

SHORTEST_VISIT_S = 0.25
SCENERY_S = 300.0  # an object that has not moved for this long, such as a parked car, is scenery
TRIAL_S, LARGE_PIXELS = 1.0, 300  # the background spares a new track, if it is steady or large
UNSETTLED_S = 1.5  # before a background is lost, when new blobs were only the camera moving
SURE = 0.8  # the confidence needed where motion gives no support
ABSENT = 0.1  # the probability of a visitor's class, under which a check finds it gone
MOVER_ODDS = 0.3  # times the odds of `none`, for what has plainly come from somewhere
REMEMBERED_NUISANCES = 64
IsOwed = Callable[[Subject], bool]


class Objects:
    def __init__(
        self,
        motion: Motion,
        geometry: Geometry,
        naming: Naming,
        reporting: Reporting,
        ids: Iterator[str],
    ) -> None:
        self._motion, self._geometry, self._naming, self._ids = motion, geometry, naming, ids
        self._shortest_s, self._gap_s = reporting.smoothing_s or SHORTEST_VISIT_S, reporting.gap_s
        self._tracker = Tracker(min(self._shortest_s, SHORTEST_VISIT_S))
        self._objects: dict[Track, TrackedObject] = {}
        self._nuisances: deque[tuple[Region, np.ndarray]] = deque(maxlen=REMEMBERED_NUISANCES)
        self._opening: Moment | None = None  # when the background was first seen

    def __iter__(self) -> Iterator[TrackedObject]:
        return iter(self._objects.values())

    def subjects(self) -> list[Subject]:
        return [s for one in self for s in (one.subject, one.presence.check) if s]

    def last_subjects(self) -> list[Subject]:
        """Where no frame will follow, so that no object waits for a better view."""
        for one in self:
            one.track.is_visible = False
            self._offer(one, math.inf)
        return [one.subject for one in self]

    def occupied(self, now_s: float) -> list[Region]:
        """Where the background must not learn."""

        def holds(one: TrackedObject) -> bool:
            track = one.track
            if track.is_confirmed:
                return track.has_come or not one.is_nothing
            return track.seen_s < TRIAL_S and (track.is_steady or track.region.area > LARGE_PIXELS)

        return [o.track.expected(now_s).grown(3) for o in self if o.track.is_visible and holds(o)]

    def follow(self, blobs: list[Blob], frame: Frame, now: Moment, seconds: float) -> None:
        opening = self._follow_background(now)
        self._tracker.update(blobs, self._motion.bounds, now.scene_s, seconds)
        if found := self._motion.found:
            self._tracker.confirm(partial(Salience.of, found))
        self._match_tracks(now)
        for one in self:
            track, presence = one.track, one.presence
            if track.is_visible or track.is_resident:
                one.last = now
            if track.is_visible:
                one.box = self._motion.in_frame(track.region, frame.image)
                if track.is_confirmed:
                    one.consider(partial(self._view, frame))
            self._offer(one, now.scene_s)
            place = self.is_visit(one) and presence.place_to_check(track, self._motion, now.scene_s)
            if place:
                view = self._view(frame, self._motion.in_frame(place, frame.image))
                presence.check, presence.checked_s = Subject(view), now.scene_s
            is_recent = now.scene_s - opening.scene_s < SCENERY_S
            if is_recent and presence.has_left_a_ghost(track, self._motion.ghosts):
                one.first, presence.was_background = min(one.first, opening), True

    def _follow_background(self, now: Moment) -> Moment:
        if self._opening is None or self._motion.is_new:
            self._opening = now
            for one in filter(self.is_visit, self):  # they may have been learned with it
                one.track.home, one.track.has_entered = one.track.region, False
        for one in self if self._motion.found is None else ():
            is_new = now.scene_s - one.track.born_s < UNSETTLED_S
            if is_new and not (one.track.has_travelled and self.is_visit(one)):
                self._tracker.remove(one.track)
        return self._opening

    def _match_tracks(self, now: Moment) -> None:
        """Each track has one object. Of two that merge, the one with a name lives on."""
        tracks = self._tracker.tracks
        for track in tracks:
            if track not in self._objects:
                self._objects[track] = TrackedObject(next(self._ids), track, now, now)
        for piece in [one for one in self if one.track not in tracks]:
            del self._objects[piece.track]
            merged = piece.track.whole()
            if (whole := self._objects.get(merged) if merged else None) is None:
                continue
            if piece.is_visitor and not whole.is_visitor:
                piece.track, self._objects[whole.track] = whole.track, piece
            elif piece.track.is_confirmed:
                whole.first = min(whole.first, piece.first)

    def _view(self, frame: Frame, box: Box) -> View:
        window = self._geometry.window(frame.image, box)
        return View(frame.image, box, window, frame.origin, self._geometry.aim_at(window, box))

    def _offer(self, one: TrackedObject, now_s: float) -> None:
        if not self._is_piece(one.track):
            one.offer(now_s, 2 * min(self._shortest_s, SHORTEST_VISIT_S), self._nuisances_at)

    def _nuisances_at(self, track: Track) -> list[np.ndarray]:
        here = (glance for region, glance in self._nuisances if region.iou(track.region) > 0.3)
        # Only for what is faint is the glance's own word enough.
        trusted = [] if track.is_striking else self._naming.empty_answers
        return [*trusted, *(() if track.has_come else here)]

    def _is_piece(self, track: Track) -> bool:
        parent = self._objects.get(track.parent) if track.parent else None
        return parent is not None and not parent.is_nothing

    def name(self, is_owed: IsOwed) -> None:
        """A glance gives no name while a fixation is about to give a better one."""
        for one in self:
            check, answer = one.presence.check, one.subject.answer
            if check and check.answer and not is_owed(check):
                self._conclude_check(one, check.answer)
            if answer and answer is not one.answer and (answer.scales or not is_owed(one.subject)):
                self._rename(one, answer)

    def _rename(self, one: TrackedObject, answer: Answer) -> None:
        track = one.track
        name = self._naming(probabilities := answer.belief.probabilities)
        if track.is_striking and track.has_come and name.class_index is None:
            bolder = self._naming(probabilities, MOVER_ODDS)
            name = name if bolder.label == UNCERTAIN else bolder
            if name.label == UNCERTAIN and answer.belief.familiarity < 0.5:  # a new kind of visitor
                name = name._replace(is_visitor=True)
        if one.is_visitor and not (name.is_visitor or answer.scales or one.subject.is_familiar):
            # A later glance alone takes no name away. A fixation may, once the budget allows one.
            if answer is one.subject.progress and not answer.is_provisional:
                one.subject.progress = answer._replace(is_provisional=True)
            return
        one.answer, one.name = answer, NOTHING if one.subject.is_familiar else name
        if not (one.is_visitor or one.is_nothing) and answer is one.subject.progress:
            # Stopping here would lose the visit, which is worth more than a frame's answer is.
            one.answer = one.subject.progress = answer._replace(is_provisional=True)
        if one.is_nothing and not track.has_come:  # the same branch is not to be paid for twice
            self._motion.absorb(track.region, restless=True)
            if answer.scales:
                self._nuisances.append((track.region, answer.belief.history()[0].softmax))

    def _conclude_check(self, one: TrackedObject, answer: Answer) -> None:
        assert one.name and one.answer
        track, found, one.presence.check = (
            one.track,
            self._naming(answer.belief.probabilities),
            None,
        )
        if not track.is_visible:
            track.is_resident = found.label == one.name.label and found.confidence > SURE
            one.presence.was_background |= track.is_resident
        elif answer.belief.softmax[one.answer.belief.softmax.argmax()] < ABSENT:
            is_sure = found.label == NOTHING.label or not self._naming.knows_empty
            if is_sure and answer.scales and track.last_s - track.stirred_s >= STILL_S:
                self._motion.absorb(track.region, restless=False)
                track.is_resident, track.home = False, None

    def is_visit(self, one: TrackedObject) -> bool:
        track = one.track
        if not (one.name and one.is_visitor) or track.seen_s < self._shortest_s - 1e-6:
            return False
        is_supported = track.has_come or track.is_in_calm or one.name.confidence > SURE
        return is_supported and not self._is_piece(track)

    def arrivals(self) -> list[Visit]:
        """The visits so far of those that have a new name. A piece of a visitor is none."""
        arrived = []
        for one in self:
            if not (one.name and one.answer) or one.name.label in (UNCERTAIN, *one.announced):
                continue
            others = (other for other in self if other is not one and other.announced)
            if self.is_visit(one) and not any(self._are_one(one, other) for other in others):
                one.announced.add(one.name.label)
                arrived.append(Visit(one.id, one.name, one.first, one.last, *one.answer.surest[:2]))
        return arrived

    def end(self, now_s: float, is_owed: IsOwed) -> list[Visit]:
        """The visits that are over. One that is owed an observation waits another gap for it."""

        def is_over(one: TrackedObject) -> bool:
            track = one.track
            if now_s - track.moved_s > SCENERY_S:
                self._motion.absorb(track.region, restless=False)
                return True
            if one.is_nothing and not track.has_come:
                return not is_owed(one.subject)  # it is background now
            if track.is_present(now_s) or (absent_s := now_s - one.last.scene_s) <= self._gap_s:
                return False
            return absent_s > 2 * self._gap_s or not (one.presence.check or is_owed(one.subject))

        return self._end(list(filter(is_over, self)))

    def finish(self) -> list[Visit]:
        return self._end(list(self))

    def _end(self, over: list[TrackedObject]) -> list[Visit]:
        visits = []
        for one in sorted(over, key=lambda one: one.track.largest):  # pieces before their wholes
            is_visit = self.is_visit(one)
            del self._objects[one.track]
            self._tracker.remove(one.track)
            if not (is_visit and one.name and one.answer):
                continue
            if twin := next((other for other in self if self._are_one(one, other)), None):
                twin.first, twin.last = min(one.first, twin.first), max(one.last, twin.last)
            else:
                visits.append(Visit(one.id, one.name, one.first, one.last, *one.answer.surest[:2]))
        return visits

    def _are_one(self, one: TrackedObject, other: TrackedObject) -> bool:
        """`one` is ending, and `other` lives on."""
        if not (one.name and other.name and self.is_visit(other)):
            return False
        ours, theirs = one.track, other.track
        if one.name.label not in (other.name.label, UNCERTAIN):
            return False
        if one.presence.was_background and not theirs.has_entered:
            return (
                ours.swept.overlap(theirs.swept if other.presence.was_background else theirs.origin)
                > 0.5
            )
        return is_piece_of(ours, theirs)

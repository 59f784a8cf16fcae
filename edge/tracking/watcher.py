"""One camera's frames in; subjects for the scheduler, a state and visits out."""

from collections.abc import Callable, Iterator

import cv2

from foveate.edge.images import Image
from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.runtime.geometry import Box, Geometry
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.motion import Motion
from foveate.edge.tracking.objects import Objects
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.subjects import Subject
from foveate.edge.tracking.thumbnails import NOISE, is_blank, probe, thumbnail
from foveate.edge.tracking.tracked import TrackedObject
from foveate.edge.tracking.visits import NOTHING, Moment, Naming, Reporting, Visit
from foveate.edge.tracking.whole_frame import Scene, SceneVisits

MOTION_INTERVAL_S = 0.1
IDLE_INTERVAL_S = 0.45  # for an empty scene in which a probe finds no change


class Watcher:
    """For each frame: `see` it, let the scheduler serve `subjects`, then `conclude`."""

    def __init__(
        self,
        geometry: Geometry,
        naming: Naming,
        reporting: Reporting,
        ids: Iterator[str],
        reuse: bool = True,
        is_fixed: bool = True,
    ) -> None:
        """With `is_fixed`, the camera is taken to be fixed until its pictures show otherwise."""
        self._geometry, self._naming, self._reporting, self._ids = geometry, naming, reporting, ids
        self._reuse, self._is_fixed = reuse, is_fixed
        self.interval_s = min(MOTION_INTERVAL_S, (reporting.smoothing_s or 1) / 3)
        self._scene, self._scene_visits = Scene(), SceneVisits(reporting, ids)
        self._motion: Motion | None = None
        self._objects: Objects | None = None
        self._shape: tuple[int, ...] = ()
        self._now: Moment | None = None
        self._seconds = self._unseen_s = 0.0
        self._probed: Image | None = None  # the frame last seen, if no object was in it
        self._was_idle = False
        self._ended: list[Visit] = []
        self.is_blank = False
        self._masks: tuple[Box, ...] = ()
        self.state = NONE
        self.arrivals: list[Visit] = []  # of the last `conclude` or `finish`

    @property
    def is_occupied(self) -> bool:
        """Whether a visit is under way."""
        objects = self._objects
        return self._scene_visits.is_occupied or bool(
            objects and any(map(objects.is_visit, objects))
        )

    @property
    def is_tracking(self) -> bool:
        """Otherwise the whole frame is the object."""
        return self._motion is not None and self._motion.found is not None

    @property
    def scene(self) -> Subject:
        return self._scene.subject

    def subjects(self) -> list[Subject]:
        return [self.scene, *(self._objects.subjects() if self._objects else ())]

    def last_subjects(self) -> list[Subject]:
        """Where no frame will follow, so that no object waits for a better view."""
        return self._objects.last_subjects() if self._objects else []

    def is_idle(self, frame: Frame) -> bool:
        """Whether the scene is still empty, so that this frame need not be seen."""
        if not (self._now and self._motion and self._motion.found) or any(self._objects or ()):
            self._probed = None
            return False
        probed, before = probe(frame.image, self._motion.found.picture), self._probed
        is_recent = frame.scene_s - self._now.scene_s < IDLE_INTERVAL_S
        if (
            before is not None
            and is_recent
            and frame.image.shape == self._shape
            and cv2.norm(probed, before, cv2.NORM_INF) <= NOISE
        ):
            self._was_idle = True
            return True
        self._probed = probed
        return False

    def see(self, frame: Frame, now: Moment, period_s: float) -> None:
        """While objects are tracked, most frames need not even be shrunk."""
        self._seconds = now.scene_s - self._now.scene_s if self._now else period_s
        self._now, self._unseen_s = now, self._unseen_s + self._seconds
        is_due = self._unseen_s >= self.interval_s - self._seconds / 2
        picture = None
        if is_due or not self.is_tracking or frame.image.shape != self._shape:
            picture = thumbnail(frame.image)
            if self._reporting.tracks_objects:
                self._track(frame, picture, now)
            self._unseen_s = 0.0
        self.scene.is_urgent = not (self.is_tracking and self._reuse)
        if picture is not None and not self.is_tracking:
            for region in _masks(frame, picture):
                picture[region.pixels] = 0
            self.is_blank = is_blank(picture)
        if not self._reuse:
            self._scene.look(frame, picture)
        elif picture is not None and not self.is_tracking:
            self._scene.follow(frame, picture)
        elif self._motion and self._motion.found and self._is_scene_due(now):
            self._scene.follow_background(frame, self._motion.found.background)

    def _is_scene_due(self, now: Moment) -> bool:
        return self._scene.is_due(now.scene_s) and not (self.scene.answer and self.present())

    def _track(self, frame: Frame, picture: Image, now: Moment) -> None:
        if not (self._motion and self._objects) or frame.image.shape != self._shape:
            self._ended += self._objects.finish() if self._objects else []
            is_fixed = self._is_fixed and not self._shape and not is_blank(picture)
            self._motion = Motion(picture, _masks(frame, picture), is_fixed)
            self._objects = Objects(
                self._motion, self._geometry, self._naming, self._reporting, self._ids
            )
            self._shape, self._probed = frame.image.shape, None
        elif frame.masks != self._masks:
            self._motion.mask(_masks(frame, picture))
        self._masks = frame.masks
        blobs = self._motion.see(picture, self._objects.occupied(now.scene_s), self._unseen_s)
        # What is new was not there while the scene was idle.
        seconds, self._was_idle = self.interval_s if self._was_idle else self._unseen_s, False
        self._objects.follow(blobs, frame, now, seconds)
        self._motion.learn(self._objects.occupied(now.scene_s), self._unseen_s)

    def in_view(self) -> list[TrackedObject]:
        """Those that are seen by themselves just now, with a name or without."""
        tracks = ((one, one.track) for one in self._objects or ())
        return [one for one, t in tracks if t.is_confirmed and t.is_visible and not t.is_shared]

    def restless(self) -> list[TrackedObject]:
        """Blobs that have lasted without becoming objects: leaves, water, shadows."""
        tracks = ((one, one.track) for one in self._objects or ())
        return [
            one
            for one, t in tracks
            if t.is_visible and t.hits > 2 and not (t.is_confirmed or t.has_come)
        ]

    def present(self) -> list[TrackedObject]:
        """The objects in view that have an answer other than `none`, the largest first."""
        assert self._now is not None
        found = (
            one
            for one in self._objects or ()
            if one.name and not one.is_nothing and one.track.is_present(self._now.scene_s)
        )
        return sorted(found, key=lambda one: -one.track.region.area)

    def leading(self) -> TrackedObject | None:
        """The largest visitor in view, or else the largest object."""
        present = self.present()
        visitors = (one for one in present if self._objects and self._objects.is_visit(one))
        return next(visitors, present[0] if present else None)

    def conclude(self, is_owed: Callable[[Subject], bool]) -> list[Visit]:
        """`is_owed` says whether a subject's next observation is under way, or soon will be."""
        assert self._now is not None
        visits, self._ended, self.arrivals = self._ended, [], []
        if self._objects:
            self._objects.name(is_owed)
            self.arrivals += self._objects.arrivals()
            visits += self._objects.end(self._now.scene_s, is_owed)
        if self.is_tracking:
            visits += self._scene_visits.finish()
            leading = self.leading()
            is_named = leading and self._objects and self._objects.is_visit(leading)
            self.state = leading.name.label if leading and leading.name and is_named else UNCERTAIN
            self.state = self.state if leading else NONE
        elif answer := self.scene.answer:
            # A picture that stands is about to become the background, and is no visit.
            is_empty = self.is_blank or (self._motion is not None and self._motion.is_settling)
            name = NOTHING if is_empty else self._naming(answer.belief.probabilities)
            visits += self._scene_visits.see(name, answer.surest, self._now, self._seconds)
            self.arrivals += self._scene_visits.arrivals
            self.state = self._scene_visits.state
        return visits

    def finish(self) -> list[Visit]:
        """Ends every visit, with the answers as they are."""
        visits, self._ended = self._ended + self._scene_visits.finish(), []
        self.arrivals = []
        if self._objects:
            self._objects.name(lambda _: False)
            self.arrivals = self._objects.arrivals()
            visits += self._objects.finish()
        return sorted(visits, key=lambda visit: visit.last)


def _masks(frame: Frame, picture: Image) -> list[Region]:
    across, down = (picture.shape[axis] / frame.image.shape[axis] for axis in (1, 0))
    return [Region(*mask).scaled(across, down) for mask in frame.masks]

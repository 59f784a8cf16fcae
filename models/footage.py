"""The pictures that a camera loop would give a model, taken from recorded video."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from foveate.edge.errors import ImageError
from foveate.edge.images import Image
from foveate.edge.progress import log, track
from foveate.edge.runtime.geometry import Geometry, pixels_of, shrunk
from foveate.edge.sources.frames import Frame
from foveate.edge.sources.video import Video, sampled
from foveate.edge.tracking.tracked import TrackedObject
from foveate.edge.tracking.visits import Moment, Naming, Reporting
from foveate.edge.tracking.watcher import MOTION_INTERVAL_S, Watcher

FIRST_SPACING_S, SPACING_GROWTH = 0.1, 1.3  # between one object's views, which soon repeat
SCENE_EVERY_S, RESTLESS_EVERY_S = 2.0, 0.3


class Sighting(NamedTuple):
    picture: Image
    subject: str  # the same for all pictures of one object
    is_scenery: bool = False  # tracking takes it for part of the background


def sightings(path: Path, geometry: Geometry) -> Iterator[Sighting]:
    """Windows on the tracked objects, on restless scenery, and now and then a whole frame."""
    video, rules = Video(path), Reporting()
    ids = (f"{path}:{number}" for number in itertools.count())
    watcher = Watcher(geometry, Naming(["object"], {}, rules), rules, ids)
    views, due_s = Counter[str](), dict[str, float]()
    scene_due_s = restless_due_s = 0.0
    count = math.ceil(video.duration_s * min(video.fps, 1 / MOTION_INTERVAL_S))
    shots = track(sampled(video, 1 / MOTION_INTERVAL_S), f"Tracking in {path}", count)

    def shown(image: Image, one: TrackedObject) -> Image:
        assert one.box is not None
        return pixels_of(geometry.show(image, geometry.window(image, one.box))[0])

    for turn, shot in enumerate(shots):
        image, now_s = shot.image(), shot.time_s
        now = Moment(shot.number, now_s, 0, None)
        watcher.see(Frame(shot.number, image, 0, now_s), now, now_s)
        watcher.conclude(lambda _: False)
        for one in (objects := watcher.in_view()):
            if now_s >= due_s.get(one.id, 0) - 1e-6:
                due_s[one.id] = now_s + FIRST_SPACING_S * SPACING_GROWTH ** views[one.id]
                views[one.id] += 1
                yield Sighting(shown(image, one), one.id)
        if (restless := watcher.restless()) and now_s >= restless_due_s:
            restless_due_s = now_s + RESTLESS_EVERY_S
            yield Sighting(shown(image, restless[turn % len(restless)]), next(ids), True)
        if not objects and now_s >= scene_due_s:
            scene_due_s = now_s + SCENE_EVERY_S
            yield Sighting(image, next(ids), watcher.is_tracking)


def sightings_in(videos: Iterable[Path], geometry: Geometry) -> Iterator[Sighting]:
    for video in videos:
        try:
            yield from sightings(video, geometry)
        except ImageError as error:
            log.warning("Leaving out %s", error)


def sample(sightings: Iterable[Sighting], count: int, side: int, seed: int) -> list[Sighting]:
    """A fair choice, at most `side` pixels long, in the same memory however many there are."""
    kept, chance = list[Sighting](), random.Random(seed)
    for seen, sighting in enumerate(sightings):
        if (place := chance.randrange(seen + 1) if seen >= count else seen) < count:
            kept[place : place + 1] = [sighting._replace(picture=shrunk(sighting.picture, side))]
    return kept

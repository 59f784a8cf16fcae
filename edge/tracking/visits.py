"""A visit, and the rules by which an answer becomes one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from foveate.edge import units
from foveate.edge.errors import FoveateError
from foveate.edge.lazy_images import AnyImage
from foveate.edge.records import MIN_CONFIDENCE, NONE, UNCERTAIN, Event
from foveate.edge.runtime.geometry import Box, pixels_of

EMPTY_LABELS = frozenset({NONE, "empty", "background", "nothing"})


class Reporting(msgspec.Struct, frozen=True):
    min_confidence: float = MIN_CONFIDENCE  # for reporting; tau only decides how long to look
    smoothing_s: float | None = None  # the shortest visit; objects and whole frames differ in it
    gap_s: float = 2.0  # an absence that ends a visit
    ignore: tuple[str, ...] = ()  # more labels that mean that nothing is there
    backdrop: bool = True  # False is the same as `whole_frame`
    whole_frame: bool = False  # name the scene, not the objects that move in it

    def __post_init__(self) -> None:
        if not 0 < self.min_confidence <= 1:
            raise FoveateError("The least confidence must be above 0 and at most 1.")
        if self.smoothing_s is not None:
            units.DURATION.check(self.smoothing_s)
        units.DURATION.check(self.gap_s)

    @property
    def tracks_objects(self) -> bool:
        return self.backdrop and not self.whole_frame


class Name(NamedTuple):
    label: str  # a class, a group of classes, `uncertain` or `none`
    class_index: int | None
    confidence: float
    is_visitor: bool


NOTHING = Name(NONE, None, 1.0, False)


class Naming:
    def __init__(
        self, labels: Sequence[str], groups: Mapping[str, Sequence[int]], reporting: Reporting
    ) -> None:
        names = [label.casefold() for label in labels]
        ignored = {name.casefold() for name in reporting.ignore}
        for name in reporting.ignore:
            if name.casefold() not in (*names, *groups):
                raise FoveateError(f"The model has no label {name!r} to ignore.")
        self._empty = np.array([name in EMPTY_LABELS or name in ignored for name in names])
        for group in ignored.intersection(groups).difference(names):
            self._empty[list(groups[group])] = True
        self._labels, self._groups, self.min_confidence = labels, groups, reporting.min_confidence
        self.empty_answers = [np.arange(len(names)) == n for n in np.flatnonzero(self._empty)]
        self.knows_empty = not EMPTY_LABELS.isdisjoint(names)

    def __call__(self, probabilities: np.ndarray, empty_odds: float = 1) -> Name:
        """`empty_odds` multiplies the odds that nothing is there."""
        unknown = max(1 - float(probabilities.sum()), 0)  # something of no class
        probabilities = np.where(self._empty, empty_odds * probabilities, probabilities)
        probabilities = probabilities / (probabilities.sum() + unknown)
        if (emptiness := float(probabilities[self._empty].sum())) > 0.5:
            return Name(NONE, None, emptiness, False)
        present = np.where(self._empty, 0, probabilities)
        best = int(present.argmax())
        if (confidence := float(present[best])) >= self.min_confidence:
            return Name(self._labels[best], best, confidence, True)
        shares = ((float(present[list(members)].sum()), g) for g, members in self._groups.items())
        share, group = max(shares, default=(0.0, ""))
        if share >= self.min_confidence:
            index = self._labels.index(group) if group in self._labels else None
            return Name(group, index, share, True)
        # A model that knows an empty scene can tell that something is there, but not what.
        return Name(
            UNCERTAIN, None, confidence, self.knows_empty and 1 - emptiness >= self.min_confidence
        )


class Moment(NamedTuple):
    """When a frame was seen, on each clock that a visit is reported by."""

    frame: int
    scene_s: float
    time: float  # Unix seconds
    offset_s: float | None  # within a video file


@dataclass(frozen=True)
class Visit:
    id: str
    name: Name
    first: Moment
    last: Moment
    snapshot: AnyImage
    box: Box  # in the snapshot

    def event(self, camera: str, file: Path | None = None) -> Event:
        first, last = self.first, self.last
        duration_s, offset_s = round(last.scene_s - first.scene_s, 3), None
        if (start := first.offset_s) is not None and (end := last.offset_s) is not None:
            offset_s = start, end if end >= start else start + duration_s  # the file was looped
        event = Event(
            event="visit",
            time=last.time,
            camera=camera,
            id=self.id,
            label=self.name.label,
            class_index=self.name.class_index,
            confidence=self.name.confidence,
            start=last.time - duration_s,  # the wall clock may have been set in between
            end=last.time,
            duration_s=duration_s,
            frames=(first.frame, last.frame),
            file=os.fsencode(file).decode(errors="backslashreplace") if file else None,
            offset_s=offset_s,
            box=self.box,
        )
        event.picture = pixels_of(self.snapshot)
        return event

    def arrival(self, camera: str, file: Path | None, named: float) -> Event:
        """The visit so far, which has no end yet. Its time is when it was `named`."""
        event = self.event(camera, file)
        event.event, event.time, event.end, event.duration_s = "arrival", named, None, None
        return event

"""Turns a flicker of answers into a steady state, and one event for each visit.

It touches no clock: all durations are on the scene's own, so the frame rate does not matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from foveate.edge import units
from foveate.edge.errors import FoveateError
from foveate.edge.records import NONE, UNCERTAIN, Event, Result
from foveate.edge.sources.frames import Frame

EMPTY_LABELS = frozenset({NONE, "empty", "background", "nothing"})
KEPT_PICTURES = 3
UNSURE_SMOOTHINGS = 3  # after so many, what is still in doubt is no start of a visit


class Reporting(msgspec.Struct, frozen=True):
    min_confidence: float = 0.6  # for reporting; tau only decides how long to look
    smoothing_s: float = 1.0  # also the shortest visit
    gap_s: float = 2.0  # an absence that ends a visit
    ignore: tuple[str, ...] = ()  # more labels that mean an empty scene
    backdrop: bool = True  # a picture that never changes is an empty scene

    def __post_init__(self) -> None:
        if not 0 < self.min_confidence <= 1:
            raise FoveateError("The least confidence must be above 0 and at most 1.")
        units.DURATION.check(self.smoothing_s)
        units.DURATION.check(self.gap_s)


@dataclass
class _Visit:
    votes: np.ndarray  # each class's probability, summed over the seconds
    peaks: np.ndarray  # of its smoothed probability
    first: tuple[Result, Frame]
    last: tuple[Result, Frame]
    led: tuple[Result, Frame]  # the last frame that named the leading class
    present_s: float = 0.0
    is_real: bool = False
    best: dict[int, tuple[Result, Frame]] = field(default_factory=dict)

    def add(
        self, seen: tuple[Result, Frame], evidence: np.ndarray, seconds: float, alone: bool
    ) -> None:
        """A frame that is `alone`, after one with nothing in it, may be a stray guess."""
        index, confidence = seen[0].class_index, seen[0].confidence
        self.votes += seconds * evidence
        self.present_s += seconds
        if not alone:
            self.last = seen
            self.led = seen if index == self.votes.argmax() else self.led
        if index not in self.best or confidence > self.best[index][0].confidence:
            self.best[index] = seen
        if len(self.best) > KEPT_PICTURES:
            del self.best[min(self.best, key=self.votes.__getitem__)]


class Visits:
    def __init__(self, labels: Sequence[str], reporting: Reporting) -> None:
        self._labels, self._rules = labels, reporting
        names = [label.casefold() for label in labels]
        if unknown := [name for name in reporting.ignore if name.casefold() not in names]:
            raise FoveateError(f"The model has no label {unknown[0]!r} to ignore.")
        empty = EMPTY_LABELS | {name.casefold() for name in reporting.ignore}
        self._empty = {index for index, name in enumerate(names) if name in empty}
        self._knows_empty = not EMPTY_LABELS.isdisjoint(names)
        self._visit: _Visit | None = None
        self.finish()

    def finish(self) -> list[Event]:
        """Ends any visit, and forgets what was seen."""
        self._smoothed, self._emptiness = np.zeros(len(self._labels)), 0.0
        self._scene_s: float | None = None
        self._went_on = False
        self.state = NONE
        return self._end()

    def _presence(self, probabilities: np.ndarray) -> float:
        """A model that knows an empty scene can tell that something is there, but not what."""
        return float(probabilities.sum() if self._knows_empty else probabilities.max())

    def _goes_on(self, probabilities: np.ndarray) -> bool:
        """Doubt keeps a visit going, but only doubt about its own label: scenery has some too."""
        least = self._rules.min_confidence
        votes = self._visit.votes if self._visit and self._visit.votes.any() else probabilities
        return self._presence(probabilities) >= least or probabilities[votes.argmax()] >= least / 2

    def see(self, result: Result, frame: Frame, is_empty: bool, period_s: float) -> list[Event]:
        rules, least = self._rules, self._rules.min_confidence
        seconds = period_s if self._scene_s is None else frame.scene_s - self._scene_s
        self._scene_s, evidence, emptiness = frame.scene_s, np.zeros(len(self._labels)), 0.0
        for guess in () if is_empty else result.top:
            if guess.class_index in self._empty:
                emptiness += guess.confidence
            else:
                evidence[guess.class_index] = guess.confidence
        share = 1 - math.exp(-2 * seconds / rules.smoothing_s)
        # The floor keeps what has faded from becoming subnormal, and so slow.
        self._smoothed += share * (evidence + 1e-12 - self._smoothed)
        self._emptiness += share * (emptiness + is_empty - self._emptiness)
        now, steady = self._presence(evidence), self._presence(self._smoothed)
        alone = not self._went_on and seconds < rules.smoothing_s
        events = self._end_if_over(frame.scene_s)
        if self._visit is None and now >= least:
            seen, blank = (result, frame), np.zeros(len(self._labels))
            self._visit = _Visit(blank, blank.copy(), seen, seen, seen)
        self._went_on = self._goes_on(evidence)
        if (visit := self._visit) and self._went_on and steady >= least / 2:
            visit.add((result, frame), evidence, seconds, alone)
            np.maximum(visit.peaks, self._smoothed, out=visit.peaks)
            visit.is_real |= steady >= least and visit.present_s > rules.smoothing_s
        self._settle(is_empty or emptiness > 0.5)
        return events

    def _settle(self, looks_empty: bool) -> None:
        best = int(self._smoothed.argmax())
        # The gap between the two thresholds keeps the state from flapping.
        least = self._rules.min_confidence * (0.7 if self._labels[best] == self.state else 1)
        if self._smoothed[best] >= least:
            self.state = self._labels[best]
        elif self._emptiness > 0.5 or (
            self.state == NONE and (looks_empty or self._emptiness > 0.3)
        ):
            self.state = NONE
        else:
            self.state = UNCERTAIN

    def _end_if_over(self, scene_s: float) -> list[Event]:
        if (visit := self._visit) is None:
            return []
        patience_s = self._rules.gap_s if visit.is_real else self._rules.smoothing_s
        is_gone = not self._goes_on(self._smoothed) and scene_s - visit.last[1].scene_s > patience_s
        never_came = not visit.is_real and visit.present_s > UNSURE_SMOOTHINGS * patience_s
        if is_gone or never_came:
            return self._end()
        leader = self._labels[int(visit.votes.argmax())]
        if self.state not in (leader, NONE, UNCERTAIN) and (
            scene_s - visit.led[1].scene_s > 2 * self._rules.gap_s
        ):  # another has taken its place, with no gap between them
            successor, visit.last = visit.last, visit.led
            events, blank = self._end(), np.zeros(len(self._labels))
            self._visit = _Visit(blank, blank.copy(), visit.led, successor, successor, is_real=True)
            return events
        return []

    def _end(self) -> list[Event]:
        visit, self._visit = self._visit, None
        if visit is None or not visit.is_real or not visit.best:
            return []
        index = int(visit.votes.argmax())
        confidence = float(max(visit.peaks[index], visit.votes[index] / visit.present_s))
        is_sure = confidence >= self._rules.min_confidence
        (start, first), (end, last) = visit.first, visit.last
        event = Event(
            event="visit",
            time=end.time,
            label=self._labels[index] if is_sure else UNCERTAIN,
            class_index=index if is_sure else None,
            confidence=confidence,
            start=start.time,
            end=end.time,
            duration_s=last.scene_s - first.scene_s,
            frames=(first.number, last.number),
        )
        event.picture = visit.best.get(index, visit.last)[1].image
        return [event]

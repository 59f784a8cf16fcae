"""What a board has once for each camera: its source, what it is watching, and its results."""

import itertools
import math
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from foveate.edge.images import Image
from foveate.edge.observer import Observer
from foveate.edge.progress import log
from foveate.edge.records import UNCERTAIN, Event, FrameResult, Result, SeenObject
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.frames import Frame, Source
from foveate.edge.tally import Tally
from foveate.edge.tracking.subjects import Answer
from foveate.edge.tracking.tracked import TrackedObject
from foveate.edge.tracking.visits import Moment, Naming, Reporting, Visit
from foveate.edge.tracking.watcher import Watcher

NAME = "camera"


class Camera:
    def __init__(
        self, source: Source, recognizer: Recognizer, reporting: Reporting, reuse: bool
    ) -> None:
        self.name, self.source, self.reporting = NAME, source, reporting
        self._recognizer, self._reuse = recognizer, reuse
        self._naming = Naming(recognizer.labels, recognizer.groups, reporting)
        run = uuid.uuid4().hex[:8]  # so that no visit of another run has the same id
        self._ids = (f"{run}-{number}" for number in itertools.count(1))
        self._file: Path | None = None
        self._is_still = False
        self.watcher = self._new_watcher()
        self.tally = Tally()
        self.latest: tuple[FrameResult, Frame] | None = None  # None while it is down
        self.fault: str | None = None
        self.captured, self.number = -math.inf, -1  # of the last frame
        self._described: tuple[Answer, Result] | None = None

    def _new_watcher(self) -> Watcher:
        geometry, is_fixed = self._recognizer.steps.geometry, not self._is_still
        return Watcher(geometry, self._naming, self.reporting, self._ids, self._reuse, is_fixed)

    def is_another_scene(self, frame: Frame) -> bool:
        """As each video of a folder is."""
        return (frame.file, frame.is_still) != (self._file, self._is_still)

    def cut_to(self, frame: Frame) -> list[Event]:
        events = self.finish()
        self._file, self._is_still = frame.file, frame.is_still
        self.watcher = self._new_watcher()
        return events

    def see(self, frame: Frame) -> None:
        now = Moment(frame.number, frame.scene_s, time.time(), frame.offset_s)
        self.watcher.see(frame, now, self.source.period_s)

    @property
    def may_wait(self) -> bool:
        """Whether a frame's result should wait for all its observations."""
        return self.source.every_frame or not (self._reuse and self.watcher.is_tracking)

    def answer(self) -> Answer:
        """That of the leading object, or else the whole frame's."""
        leading = self.watcher.leading() if self._reuse else None
        answer = leading.answer if leading else self.watcher.scene.answer
        assert answer is not None
        return answer

    def describe(self, answer: Answer) -> Result:
        """Worked out once for each answer, which stands for many frames."""
        if not self._described or self._described[0] is not answer:
            looks = answer.belief, answer.fixations, answer.scales
            self._described = answer, self._recognizer.result(*looks, "tau", 0, 0)
        return self._described[1]

    def objects(self, frame: Frame, observer: Observer) -> list[SeenObject]:
        def seen(one: TrackedObject) -> SeenObject:
            assert one.name and one.answer and one.box
            label, class_index, confidence, _ = one.name
            box, reason = one.box.shifted(*frame.origin), observer.stop_reason(one.answer)
            facts = one.id, label, class_index, confidence, box
            return SeenObject(*facts, [*one.answer.fixations], reason)

        return list(map(seen, self.watcher.present()))

    def unsure(self) -> tuple[Image, str] | None:
        """The window of an object or frame that the model could not name, and its best guess."""
        answers = [
            one.answer
            for one in self.watcher.present()
            if one.name and one.name.class_index is None and one.answer
        ]
        if not self.watcher.is_tracking and self.watcher.state == UNCERTAIN:
            answers = [self.answer()]
        for answer in answers:
            probabilities, view = answer.belief.probabilities, answer.surest
            if probabilities.max() < self.reporting.min_confidence:
                guess = self._recognizer.labels[int(probabilities.argmax())]
                return view.window.window(view.image), guess
        return None

    def events(self, visits: Sequence[Visit]) -> list[Event]:
        return [visit.event(self.name, self._file) for visit in visits]

    def finish(self) -> list[Event]:
        """Ends every visit, and forgets the scene."""
        watcher, self.watcher = self.watcher, self._new_watcher()
        return self.events(watcher.finish())

    def go_down(self, fault: str) -> list[Event]:
        was_down, self.fault, self.latest = self.fault is not None, fault, None
        self.tally.forget()
        if was_down:
            return []
        log.warning("%s is down: %s. Trying again.", self.source.name, fault)
        down = Event(event="camera_down", time=time.time(), camera=self.name, reason=fault)
        return [*self.finish(), down]

    def record(self, result: FrameResult, frame: Frame) -> list[Event]:
        was_down, self.fault, self.latest = self.fault is not None, None, (result, frame)
        self.captured, self.number = frame.captured, frame.number
        self.tally.add(result)
        if not was_down:
            return []
        log.warning("%s is back.", self.source.name)
        return [Event(event="camera_up", time=result.time, camera=self.name)]

"""What a board has once for each camera: its source, what it is watching, and its results."""

import itertools
import math
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from foveate.edge.control.taus import TauRange
from foveate.edge.images import Image
from foveate.edge.masks import Mask, with_masks
from foveate.edge.progress import log
from foveate.edge.records import (
    UNCERTAIN,
    UNNAMED,
    CameraStatus,
    Connection,
    Event,
    FrameResult,
    Result,
    SeenObject,
    StopReason,
)
from foveate.edge.runtime.geometry import pixels_of
from foveate.edge.runtime.recognizer import Recognizer, check_tau
from foveate.edge.runtime.steps import Belief
from foveate.edge.sources.frames import Frame, Source
from foveate.edge.tally import Tally
from foveate.edge.tracking import scheduler
from foveate.edge.tracking.subjects import Answer, Subject
from foveate.edge.tracking.tracked import TrackedObject
from foveate.edge.tracking.visits import Moment, Naming, Reporting, Visit
from foveate.edge.tracking.watcher import Watcher


class Camera:
    """For each frame: `see` it, let the observer serve it, `conclude`, and `record` the result."""

    def __init__(
        self,
        recognizer: Recognizer,
        source: Source,
        reporting: Reporting | None = None,
        tau: float | None = None,
        reuse: bool = True,
        name: str | None = None,
    ) -> None:
        self.name, self.is_named = name or UNNAMED, name is not None
        self.identity = name or source.name
        self.recognizer, self.source, self._reuse = recognizer, source, reuse
        self.reporting, self.fixed_tau = reporting or Reporting(), tau and check_tau(tau)
        self.taus = TauRange.of(recognizer.table, tau)
        self.tau = self.taus.usual
        self.refusal: StopReason | None = None  # why a fixation that it wanted was not made
        self.stride = 1.0  # of its source's frames, the loop means to take one in so many
        self.masks: list[Mask] = []  # those that were drawn
        self._naming = Naming(recognizer.labels, recognizer.groups, self.reporting)
        run = uuid.uuid4().hex[:8]  # so that no event of another run or camera has the same id
        self._ids = (f"{run}-{number}" for number in itertools.count(1))
        self._file: Path | None = None
        self._is_still = False
        self.watcher, self._tally = self._new_watcher(), Tally()
        self.frame: Frame | None = None  # that has been seen, and has no result yet
        self.latest: tuple[FrameResult, Frame] | None = None  # None while it is down
        self.connection: Connection = "starting"
        self._fault: str | None = None
        self.captured, self._number, self._started = -math.inf, -1, 0.0  # of the last frame
        self._glances: list[Belief] = []  # since the last result, as are the new fixations
        self.new_fixations = self._observations = 0
        self._described: tuple[Answer, Result] | None = None

    def _new_watcher(self) -> Watcher:
        geometry, is_fixed = self.recognizer.steps.geometry, not self._is_still
        return Watcher(geometry, self._naming, self.reporting, self._ids, self._reuse, is_fixed)

    def is_another_scene(self, frame: Frame) -> bool:
        """As each video of a folder is."""
        return (frame.file, frame.is_still) != (self._file, self._is_still)

    def cut_to(self, frame: Frame) -> list[Event]:
        events = self.finish()
        self._file, self._is_still = frame.file, frame.is_still
        self.watcher = self._new_watcher()
        return events

    def passes_over(self, frame: Frame) -> bool:
        """It does so with a frame in which nothing has happened."""
        if is_idle := not self.is_another_scene(frame) and self.watcher.is_idle(frame):
            self.captured, self._number = frame.captured, frame.number
        return is_idle

    def see(self, frame: Frame) -> None:
        self.frame, self._started = frame, time.perf_counter()
        now = Moment(frame.number, frame.scene_s, time.time(), frame.offset_s)
        self.watcher.see(with_masks(frame, self.masks), now, self.source.period_s)

    def wants(self, subject: Subject) -> bool:
        return scheduler.wants(subject, self.recognizer.steps.geometry, self.tau)

    def count(self, answer: Answer) -> None:
        """An observation has been made for it."""
        self._observations += 1
        if answer.scales:
            self.new_fixations += 1
        else:
            self._glances.append(answer.belief)

    def stop_reason(self, answer: Answer) -> StopReason:
        reason = scheduler.settled_by(answer, self.recognizer.steps.geometry, self.tau)
        if reason == "tau" and answer.belief.stop_score < self.taus.usual:
            return "budget"  # only a lowered tau let it stop
        return reason or self.refusal or "waiting"

    @property
    def is_cut_short(self) -> bool:
        """Whether this frame's fixations are not all that its tau would take."""
        return self.refusal is not None or self.watcher.is_tracking

    @property
    def may_wait(self) -> bool:
        """Whether a frame's result should wait for all its observations."""
        return self.source.every_frame or not (self._reuse and self.watcher.is_tracking)

    def _answer(self) -> Answer:
        """That of the leading object, or else the whole frame's."""
        leading = self.watcher.leading() if self._reuse else None
        answer = leading.answer if leading else self.watcher.scene.answer
        assert answer is not None
        return answer

    def _describe(self, answer: Answer) -> Result:
        """Worked out once for each answer, which stands for many frames."""
        if not self._described or self._described[0] is not answer:
            looks = answer.belief, answer.fixations, answer.scales
            self._described = answer, self.recognizer.result(*looks, "tau", 0, 0)
        return self._described[1]

    def _objects(self, frame: Frame) -> list[SeenObject]:
        def seen(one: TrackedObject) -> SeenObject:
            assert one.name and one.answer and one.box
            label, class_index, confidence, _ = one.name
            box, reason = one.box.shifted(*frame.origin), self.stop_reason(one.answer)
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
            answers = [self._answer()]
        for answer in answers:
            probabilities, view = answer.belief.probabilities, answer.surest
            if probabilities.max() < self.reporting.min_confidence:
                guess = self.recognizer.labels[int(probabilities.argmax())]
                return pixels_of(view.window.window(view.image)), guess
        return None

    def _events(self, watcher: Watcher, visits: Sequence[Visit]) -> list[Event]:
        arrivals = [visit.arrival(self.name, self._file, time.time()) for visit in watcher.arrivals]
        return arrivals + [visit.event(self.name, self._file) for visit in visits]

    def conclude(
        self, frame: Frame, is_owed: Callable[[Subject], bool]
    ) -> tuple[dict[str, Any], list[Event]]:
        """The fields of the frame's result that are the camera's own, and its events."""
        events = self._events(self.watcher, self.watcher.conclude(is_owed))
        answer, objects = self._answer(), self._objects(frame)
        glance = answer.belief.history()[0]
        fields = msgspec.structs.asdict(self._describe(answer))
        fields.update(
            time=time.time(),
            stop_reason=self.stop_reason(answer),
            tau=self.tau,
            latency_ms=1000 * (time.perf_counter() - self._started),
            camera=self.name,
            frame=frame.number,
            state=self.watcher.state,
            objects=objects,
            age_ms=1000 * (time.monotonic() - frame.captured),
            dropped=max(int((frame.number - self._number) / self.stride + 1e-6) - 1, 0),
            reused=not any(one is glance for one in self._glances),
            new_fixations=self.new_fixations,
        )
        self.frame, self._glances, self.new_fixations = None, [], 0
        return fields, events

    def record(self, result: FrameResult, frame: Frame) -> list[Event]:
        was_down, self._fault, self.connection = self._fault is not None, None, "up"
        self.latest, self.captured, self._number = (result, frame), frame.captured, frame.number
        self._tally.add(result)
        if not was_down:
            return []
        log.warning("%s is back.", self.title)
        return [Event(event="camera_up", time=result.time, camera=self.name, id=next(self._ids))]

    def finish(self) -> list[Event]:
        """Ends every visit, and forgets the scene."""
        watcher, self.watcher, self.frame = self.watcher, self._new_watcher(), None
        return self._events(watcher, watcher.finish())

    def end(self) -> list[Event]:
        """Its file is over."""
        self.connection = "ended"
        return self.finish()

    def go_down(self, fault: str, for_good: bool) -> list[Event]:
        was_down, self._fault, self.latest = self._fault is not None, fault, None
        self.connection = "down"
        self._tally.forget()
        if for_good or not was_down:
            next_step = "The others go on without it" if for_good else "Trying again"
            log.warning("%s is down: %s. %s.", self.title, fault, next_step)
        if was_down:
            return []
        facts: dict[str, Any] = {"camera": self.name, "id": next(self._ids), "reason": fault}
        return [*self.finish(), Event(event="camera_down", time=time.time(), **facts)]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.source.name})" if self.is_named else self.source.name

    def status(self) -> CameraStatus:
        last = self.latest[0] if self.latest else None
        return CameraStatus(
            name=self.name,
            source=self.source.name,
            model=self.recognizer.description,
            connection=self.connection,
            fault=self._fault,
            tau=self.tau,
            observations=self._observations,
            state=last.state if last else None,
            label=last.label if last else None,
            confidence=last.confidence if last else None,
            **self._tally.figures(),
        )

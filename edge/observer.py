"""Makes the observations that the scheduler chooses: the board's one model, for every camera."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foveate.edge.control.controller import Controller
from foveate.edge.control.costs import StepCosts
from foveate.edge.records import StopReason
from foveate.edge.runtime.steps import Belief, Steps
from foveate.edge.tracking import scheduler
from foveate.edge.tracking.subjects import Answer, Observation, Subject

PROFILE_RUNS = 3


def profile(steps: Steps) -> StepCosts:
    """Times the steps on this device, which also warms them up."""
    frame, runs = np.full((480, 640, 3), 128, np.uint8), []
    for _ in range(PROFILE_RUNS):
        started = time.perf_counter()
        belief = steps.glance(frame)
        glanced = time.perf_counter()
        if steps.geometry.max_fixations:
            steps.fixate(frame, belief)
        runs.append((1000 * (glanced - started), 1000 * (time.perf_counter() - glanced)))
    return StepCosts(*np.min(runs, axis=0).tolist())


@dataclass
class Work:
    """The observations that ended during one frame."""

    glances: list[Belief] = field(default_factory=list)
    glances_ms: list[float] = field(default_factory=list)
    fixations_ms: list[float] = field(default_factory=list)
    background_ms: float = 0.0  # of those, what the frame did not wait for
    first_score: float = 1.0  # the least that the stop rule met; 1 where nothing was to decide
    refusal: StopReason | None = None  # why a fixation that was wanted was not made

    def has_glanced_for(self, answer: Answer) -> bool:
        return any(glance is answer.belief.history()[0] for glance in self.glances)


class _Pending(NamedTuple):
    subject: Subject
    observation: Observation
    future: "Future[tuple[Answer, float]]"


class Observer:
    """An observation that would hold up the next frame runs on a thread, one at a time."""

    def __init__(self, steps: Steps, controller: Controller) -> None:
        self._steps, self._controller = steps, controller
        self._thread = ThreadPoolExecutor(1, "observer")
        self._pending: _Pending | None = None
        self._refusal: StopReason | None = None

    def serve(
        self, subjects: Callable[[], Sequence[Subject]], captured: float, until: float
    ) -> Work:
        """Observes for as long as tau and the budgets allow, and returns by `until` if it can.

        Both times are on time.monotonic. With `until` infinite, nothing is left to the thread.
        """
        work, controller, geometry = Work(), self._controller, self._steps.geometry
        tau, cap = controller.settings.tau, controller.settings.cap
        if self._pending:
            started = time.perf_counter()
            if wait([self._pending.future], None if until == math.inf else 0).not_done:
                return work
            (subject, observation, future), self._pending = self._pending, None
            answer, milliseconds = future.result()
            work.background_ms = max(milliseconds - 1000 * (time.perf_counter() - started), 0)
            self._record(subject, observation, answer, milliseconds, work)
        while (chosen := scheduler.choose(subjects(), geometry, tau)) and chosen.view:
            observation, now = Observation(chosen.view, chosen.progress), time.monotonic()
            timing = controller.costs.glance if observation.is_glance else controller.costs.fixation
            if not observation.is_glance:
                if len(work.fixations_ms) >= cap:
                    work.refusal = "budget"
                elif until == math.inf and not controller.fixation_fits(1000 * (now - captured)):
                    work.refusal = "deadline"
                if work.refusal:
                    break
            # A frame's result needs an answer, so the scene's first glance is always waited for.
            must_wait = chosen.answer is None and not chosen.is_urgent
            if now + timing.worst_ms / 1000 > until and not must_wait:
                future = self._thread.submit(self._timed, observation)
                self._pending = _Pending(chosen, observation, future)
                break
            self._record(chosen, observation, *self._timed(observation), work)
        self._refusal = work.refusal
        return work

    def _timed(self, observation: Observation) -> tuple[Answer, float]:
        started = time.perf_counter()
        return observation.make(self._steps), 1000 * (time.perf_counter() - started)

    def _record(
        self, subject: Subject, made: Observation, answer: Answer, milliseconds: float, work: Work
    ) -> None:
        (work.glances_ms if made.is_glance else work.fixations_ms).append(milliseconds)
        if subject.progress is not made.earlier:  # it was restarted meanwhile
            return
        subject.record(answer, self.stop_reason(answer) == "tau")
        if made.is_glance:
            work.glances.append(answer.belief)
            if self._steps.geometry.max_fixations:
                work.first_score = min(work.first_score, answer.belief.stop_score)

    def is_owed(self, subject: Subject) -> bool:
        """Whether its next observation is under way, or only waits for its turn."""
        if self._pending and self._pending.subject is subject:
            return True
        geometry, tau = self._steps.geometry, self._controller.settings.tau
        return not self._refusal and scheduler.choose([subject], geometry, tau) is not None

    def stop_reason(self, answer: Answer) -> StopReason:
        controller = self._controller
        reason = scheduler.settled_by(answer, self._steps.geometry, controller.settings.tau)
        if reason == "tau" and answer.belief.stop_score < controller.usual_tau:
            return "budget"  # only a lowered tau let it stop
        return reason or self._refusal or "waiting"

    def close(self) -> None:
        self._thread.shutdown()

"""Makes the observations that the scheduler chooses: one at a time, for every camera."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import numpy as np

from foveate.edge.camera import Camera
from foveate.edge.control.controller import Controller
from foveate.edge.control.costs import StepCosts
from foveate.edge.records import StopReason
from foveate.edge.runtime.steps import Steps
from foveate.edge.tracking.scheduler import Scheduler
from foveate.edge.tracking.subjects import Answer, Observation, Subject
from foveate.edge.tracking.watcher import Watcher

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


def profile_each(cameras: Sequence[Camera]) -> dict[Camera, StepCosts]:
    """Cameras that share a model share its costs."""
    models = {id(camera.recognizer): camera.recognizer for camera in cameras}
    costs = {key: profile(model.steps) for key, model in models.items()}
    return {camera: costs[id(camera.recognizer)] for camera in cameras}


@dataclass
class Work:
    """What the models did for all cameras, between two frames' results."""

    glances_ms: list[float] = field(default_factory=list)  # of those that ended
    fixations_ms: list[float] = field(default_factory=list)
    fixating_ms: float = 0.0  # a fixation on the thread counts while it runs
    background_ms: float = 0.0  # what the loop did not wait for
    first_score: float = 1.0  # the least that the stop rule met; 1 where nothing was to decide


@dataclass
class _Job:
    camera: Camera
    subject: Subject
    observation: Observation
    started: float = field(default_factory=time.perf_counter)
    counted_ms: float = 0.0

    def make(self) -> tuple[Answer, float]:
        started = time.perf_counter()
        answer = self.observation.make(self.camera.recognizer.steps)
        return answer, 1000 * (time.perf_counter() - started)


class Observer:
    """An observation that would hold up a next frame runs on a thread, one at a time."""

    def __init__(
        self, controller: Controller, costs: Mapping[Camera, StepCosts], wake: Callable[[], None]
    ) -> None:
        """`wake` is called from the thread, when it has an answer."""
        self._controller, self._costs, self._wake = controller, costs, wake
        self._scheduler, self._work = Scheduler[Camera](), Work()
        self._thread = ThreadPoolExecutor(1, "observer")
        self._pending: tuple[_Job, Future[tuple[Answer, float]]] | None = None

    def serve(
        self, cameras: Sequence[Camera], subjects: Callable[[Watcher], list[Subject]], until: float
    ) -> None:
        """Observes for as long as tau and the budgets allow, and returns by `until` if it can.

        That is on time.monotonic. With `until` infinite, nothing is left to the thread.
        """
        if not self._collect(may_block=until == math.inf):
            return
        for camera in cameras:
            camera.refusal = None
        while True:
            wanting = {c: list(filter(c.wants, subjects(c.watcher))) for c in cameras}
            allowed = {camera: each for camera, each in wanting.items() if not camera.refusal}
            if not (chosen := self._scheduler.choose(allowed)):
                return
            (camera, subject), costs = chosen, self._costs[chosen[0]]
            assert subject.view is not None
            job = _Job(camera, subject, Observation(subject.view, subject.progress))
            if not job.observation.is_glance:
                if refusal := self._refusal(camera):
                    camera.refusal = refusal
                    continue
                self._scheduler.fixated(camera, wanting)
            timing = costs.glance if job.observation.is_glance else costs.fixation
            # A frame's result needs an answer, so the scene's first glance is waited for.
            must_wait = subject.answer is None and not subject.is_urgent
            if time.monotonic() + timing.worst_ms / 1000 > until and not must_wait:
                self._pending = job, self._thread.submit(job.make)
                self._pending[1].add_done_callback(lambda _: self._wake())
                return
            self._record(job, *job.make())

    def _refusal(self, camera: Camera) -> StopReason | None:
        """Why it may not have a fixation just now."""
        controller, costs = self._controller, self._costs[camera]
        cap, is_short = controller.settings.cap, controller.settings.cap < controller.max_fixations
        if (len(self._work.fixations_ms) if is_short else camera.new_fixations) >= cap:
            return "budget"
        if camera.frame and camera.may_wait:
            age_ms = 1000 * (time.monotonic() - camera.frame.captured)
            if not controller.fixation_fits(age_ms, costs):
                if costs is not controller.costs:
                    costs.fixations_skipped(camera.source.period_s)
                return "deadline"
        return None

    def _collect(self, may_block: bool) -> bool:
        """Whether the thread is free. Its time counts as it passes, as a power sensor sees it."""
        if self._pending is None:
            return True
        (job, future), called = self._pending, time.perf_counter()
        is_done = bool(wait([future], None if may_block else 0).done)
        waited_ms = 1000 * (time.perf_counter() - called)
        so_far_ms = future.result()[1] if is_done else 1000 * (called - job.started)
        self._work.background_ms += max(self._count(job, so_far_ms) - waited_ms, 0)
        if is_done:
            self._pending = None
            self._record(job, *future.result())
        return is_done

    def _count(self, job: _Job, so_far_ms: float) -> float:
        new_ms, job.counted_ms = max(so_far_ms - job.counted_ms, 0), so_far_ms
        self._work.fixating_ms += new_ms * (not job.observation.is_glance)
        return new_ms

    def _record(self, job: _Job, answer: Answer, milliseconds: float) -> None:
        camera, work, is_glance = job.camera, self._work, job.observation.is_glance
        self._count(job, milliseconds)
        (work.glances_ms if is_glance else work.fixations_ms).append(milliseconds)
        if (costs := self._costs[camera]) is not self._controller.costs:
            (costs.glance if is_glance else costs.fixation).add(milliseconds)
        camera.count(answer)
        if job.subject.progress is not job.observation.earlier:  # it was restarted meanwhile
            return
        job.subject.record(answer, camera.stop_reason(answer) == "tau")
        if is_glance and camera.recognizer.steps.geometry.max_fixations:
            score = self._controller.taus.matching(answer.belief.stop_score, camera.taus)
            work.first_score = min(work.first_score, score)

    def take_work(self) -> Work:
        work, self._work = self._work, Work()
        return work

    def is_owed(self, camera: Camera, subject: Subject) -> bool:
        """Whether its next observation is under way, or only waits for its turn."""
        if self._pending and self._pending[0].subject is subject:
            return True
        return camera.wants(subject) and not camera.refusal

    def is_busy_with(self, camera: Camera) -> bool:
        """Whether its frame has to wait for an observation."""
        if camera.watcher.scene.answer is None:
            return True
        return camera.may_wait and any(self.is_owed(camera, s) for s in camera.watcher.subjects())

    def close(self) -> None:
        self._thread.shutdown()

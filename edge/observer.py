"""Makes the observations that the scheduler chooses: for every camera, and on a GPU in batches."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import numpy as np

from foveate.edge.camera import Camera
from foveate.edge.control.controller import Controller
from foveate.edge.control.costs import StepCosts, Timing
from foveate.edge.lazy_images import preview_of
from foveate.edge.records import StopReason
from foveate.edge.runtime.recognizer import Recognizer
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


def batch_ms(recognizer: Recognizer) -> float:
    """Of a whole batch of glances, each with its fixation."""
    steps, frame, runs = recognizer.steps, np.full((480, 640, 3), 128, np.uint8), []

    def look(_: int) -> None:
        belief = steps.glance(frame)
        if steps.geometry.max_fixations:
            steps.fixate(frame, belief)

    with ThreadPoolExecutor(recognizer.batch) as threads:
        for _ in range(1 + PROFILE_RUNS):
            started = time.perf_counter()
            list(threads.map(look, range(recognizer.batch)))
            runs.append(1000 * (time.perf_counter() - started))
    return min(runs)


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

    def make(self) -> Answer:
        return self.observation.make(self.camera.recognizer.steps)

    @property
    def needs_decoding(self) -> bool:
        """Its frame is a large stream's, which may take far longer than the step does."""
        return preview_of(self.observation.view.image) is not self.observation.view.image


@dataclass
class _Batch:
    """Observations that are due together. They share its time equally."""

    jobs: list[_Job]
    started: float = field(default_factory=time.perf_counter)
    counted_ms: float = 0.0

    def make(self, threads: ThreadPoolExecutor) -> tuple[list[Answer], float]:
        started, (first, *others) = time.perf_counter(), self.jobs
        answers = threads.map(_Job.make, others)
        return [first.make(), *answers], 1000 * (time.perf_counter() - started)


class Observer:
    """A batch that would hold up a next frame runs on a thread, one at a time."""

    def __init__(
        self, controller: Controller, costs: Mapping[Camera, StepCosts], wake: Callable[[], None]
    ) -> None:
        """`wake` is called from the thread, when it has an answer."""
        self._controller, self._costs, self._wake = controller, costs, wake
        self._scheduler, self._work = Scheduler[Camera](), Work()
        self._thread = ThreadPoolExecutor(1, "observer")
        self._batch = min(camera.recognizer.batch for camera in costs)
        self._helpers = ThreadPoolExecutor(max(self._batch - 1, 1), "batch")
        self._pending: tuple[_Batch, Future[tuple[list[Answer], float]]] | None = None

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
        while jobs := self._due(cameras, subjects):
            batch, worst_s = _Batch(jobs), sum(self._timing(job).worst_ms for job in jobs) / 1000
            # A frame's result needs an answer, so the scene's first glance is waited for.
            must_wait = any(j.subject.answer is None and not j.subject.is_urgent for j in jobs)
            is_slow = until < math.inf and any(job.needs_decoding for job in jobs)
            if (is_slow or time.monotonic() + worst_s > until) and not must_wait:
                self._pending = batch, self._thread.submit(batch.make, self._helpers)
                self._pending[1].add_done_callback(lambda _: self._wake())
                return
            self._record_all(batch, *batch.make(self._helpers))

    def _due(
        self, cameras: Sequence[Camera], subjects: Callable[[Watcher], list[Subject]]
    ) -> list[_Job]:
        """The scheduler's next choices, one for a subject."""
        jobs: list[_Job] = []
        wanting = {c: list(filter(c.wants, subjects(c.watcher))) for c in cameras}
        while len(jobs) < self._batch:
            allowed = {camera: each for camera, each in wanting.items() if not camera.refusal}
            if not (chosen := self._scheduler.choose(allowed)):
                break
            camera, subject = chosen
            assert subject.view is not None
            job = _Job(camera, subject, Observation(subject.view, subject.progress))
            if not job.observation.is_glance:
                fixating = [one.camera for one in jobs if not one.observation.is_glance]
                if refusal := self._refusal(camera, fixating):
                    camera.refusal = refusal
                    continue
                self._scheduler.fixated(camera, wanting)
            wanting[camera].remove(subject)
            jobs.append(job)
        return jobs

    def _timing(self, job: _Job) -> Timing:
        costs = self._costs[job.camera]
        return costs.glance if job.observation.is_glance else costs.fixation

    def _refusal(self, camera: Camera, fixating: list[Camera]) -> StopReason | None:
        """Why it may not have a fixation just now, beside those of the cameras `fixating`."""
        controller, costs = self._controller, self._costs[camera]
        cap, is_short = controller.settings.cap, controller.settings.cap < controller.max_fixations
        by_all = len(self._work.fixations_ms) + len(fixating)
        if (by_all if is_short else camera.new_fixations + fixating.count(camera)) >= cap:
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
        (batch, future), called = self._pending, time.perf_counter()
        is_done = bool(wait([future], None if may_block else 0).done)
        waited_ms = 1000 * (time.perf_counter() - called)
        so_far_ms = future.result()[1] if is_done else 1000 * (called - batch.started)
        self._work.background_ms += max(self._count(batch, so_far_ms) - waited_ms, 0)
        if is_done:
            self._pending = None
            self._record_all(batch, *future.result())
        return is_done

    def _count(self, batch: _Batch, so_far_ms: float) -> float:
        new_ms, batch.counted_ms = max(so_far_ms - batch.counted_ms, 0), so_far_ms
        fixations = sum(not job.observation.is_glance for job in batch.jobs)
        self._work.fixating_ms += new_ms * fixations / len(batch.jobs)
        return new_ms

    def _record_all(self, batch: _Batch, answers: list[Answer], milliseconds: float) -> None:
        self._count(batch, milliseconds)
        for job, answer in zip(batch.jobs, answers, strict=True):
            self._record(job, answer, milliseconds / len(answers))

    def _record(self, job: _Job, answer: Answer, milliseconds: float) -> None:
        camera, work, is_glance = job.camera, self._work, job.observation.is_glance
        (work.glances_ms if is_glance else work.fixations_ms).append(milliseconds)
        if self._costs[camera] is not self._controller.costs:
            self._timing(job).add(milliseconds)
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
        if self._pending and any(job.subject is subject for job in self._pending[0].jobs):
            return True
        return camera.wants(subject) and not camera.refusal

    def is_busy_with(self, camera: Camera) -> bool:
        """Whether its frame has to wait for an observation."""
        if camera.watcher.scene.answer is None:
            return True
        return camera.may_wait and any(self.is_owed(camera, s) for s in camera.watcher.subjects())

    def close(self) -> None:
        self._thread.shutdown()
        self._helpers.shutdown()

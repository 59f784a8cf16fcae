"""Something to be named, be it an object or a whole frame: its belief, and where to look next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foveate.edge.lazy_images import AnyImage
from foveate.edge.runtime.geometry import Aim, Box
from foveate.edge.runtime.steps import Belief, Steps

SAME_GLANCE = 0.75  # the overlap of two glances' probabilities


class View(NamedTuple):
    """A subject in one frame."""

    image: AnyImage
    box: Box  # the subject
    window: Box  # what the model is given, as if it were the whole picture
    origin: tuple[int, int]  # of `image`, in the camera's whole frame
    aim: Aim | None = None  # for a fixation, where the model's own policy is not to choose


class Answer(NamedTuple):
    belief: Belief
    fixations: tuple[Box, ...]  # in the camera's whole frame
    scales: tuple[float, ...]
    surest: View  # where the belief's label was seen best
    is_provisional: bool = False  # a fixation is owed, whatever the stop score


class Observation(NamedTuple):
    """One glance or fixation. It holds all that it reads, so another thread may make it."""

    view: View
    earlier: Answer | None

    @property
    def is_glance(self) -> bool:
        return self.earlier is None

    def make(self, steps: Steps) -> Answer:
        view, earlier = self
        window, corner = steps.geometry.show(view.image, view.window)
        if earlier is None:
            return Answer(steps.glance(window), (), (), view, view.aim is not None)
        belief = steps.fixate(window, earlier.belief, view.aim)
        crop, best = belief.boxes[-1], belief.probabilities.argmax()
        is_surer = belief.probabilities[best] >= earlier.belief.probabilities[best]
        return Answer(
            belief,
            (*earlier.fixations, crop.shifted(*corner).clipped(view.window).shifted(*view.origin)),
            (*earlier.scales, steps.geometry.scale(window, crop)),
            view if is_surer else earlier.surest,
        )


@dataclass(eq=False)
class Subject:
    view: View | None = None  # for its next observation; None while there is none worth making
    is_urgent: bool = True  # a scene behind tracked objects is not
    moves: bool = False  # a later frame will give a new view, so each is used for one fixation
    progress: Answer | None = None  # None until its glance
    familiar: Sequence[np.ndarray] = ()  # glances whose outcome is known without a fixation
    is_familiar: bool = False  # its own glance was like one of those, so any old answer stands
    _standing: Answer | None = field(default=None, init=False)
    _catch_up: int = field(default=0, init=False)

    @property
    def answer(self) -> Answer | None:
        return self._standing or self.progress

    def restart(self, keep_answer: bool) -> None:
        """The old answer stands until the glance. A kept one stands until the new one has had
        as many fixations, so that a tight budget cannot make it worse."""
        self._standing, self.progress, self.is_familiar = self.answer, None, False
        self._catch_up = len(self._standing.scales) if self._standing and keep_answer else 0

    def record(self, answer: Answer, is_settled: bool) -> None:
        if self.progress is None:
            glance = answer.belief.softmax
            overlaps = (np.minimum(glance, other).sum() for other in self.familiar)
            self.is_familiar = max(overlaps, default=0) > SAME_GLANCE
        elif self.moves:
            self.view = None
        self.progress = answer
        if not self.is_familiar and (is_settled or len(answer.scales) >= self._catch_up):
            self._standing = None

"""Gives the next observation to the subject that will gain most from it, on any camera."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, TypeVar

from foveate.edge.records import StopReason
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import stop_reason
from foveate.edge.tracking.subjects import Answer, Subject

Camera = TypeVar("Camera", bound=Hashable)
LEAST_GAIN = 0.02


def settled_by(answer: Answer, geometry: Geometry, tau: float) -> StopReason | None:
    """None while it wants another fixation."""
    if answer.is_provisional and len(answer.scales) < geometry.max_fixations and tau > 0:
        return None
    return stop_reason(answer.belief, geometry, tau)


def wants(subject: Subject, geometry: Geometry, tau: float) -> bool:
    """False where it is settled, or is waiting for a better view."""
    is_settled = subject.progress and settled_by(subject.progress, geometry, tau)
    return subject.view is not None and not (is_settled or subject.is_familiar)


def _gain(subject: Subject) -> tuple[bool, bool, float]:
    """A glance is cheap and gives a first name. A fixation is worth the doubt that is left,
    and less for each one that has failed to remove it."""
    if (answer := subject.progress) is None:
        return True, subject.is_urgent, 0.0
    return False, subject.is_urgent, (1 - answer.belief.stop_score) / (1 + len(answer.scales)) ** 2


class Scheduler(Generic[Camera]):
    """A camera's gain doubles each time that it is passed over, so that none starves (aging)."""

    def __init__(self) -> None:
        self._passed_over: dict[Camera, int] = {}

    def choose(self, wanting: Mapping[Camera, Sequence[Subject]]) -> tuple[Camera, Subject] | None:
        def priority(pair: tuple[Camera, Subject]) -> tuple[bool, bool, float]:
            is_glance, is_urgent, gain = _gain(pair[1])
            turns = min(self._passed_over.get(pair[0], 0), 64)
            return is_glance, is_urgent, (gain + LEAST_GAIN) * 2**turns

        best = ((camera, max(each, key=_gain)) for camera, each in wanting.items() if each)
        return max(best, key=priority, default=None)

    def fixated(self, chosen: Camera, wanting: Mapping[Camera, Sequence[Subject]]) -> None:
        for camera, subjects in wanting.items():
            is_waiting = any(subject.is_urgent for subject in subjects)
            self._passed_over[camera] = self._passed_over.get(camera, 0) + is_waiting
        self._passed_over[chosen] = 0

"""Gives the next observation to the subject that will gain most from it, on any camera."""

from collections.abc import Iterable

from foveate.edge.records import StopReason
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import stop_reason
from foveate.edge.tracking.subjects import Answer, Subject


def settled_by(answer: Answer, geometry: Geometry, tau: float) -> StopReason | None:
    """None while it wants another fixation."""
    if answer.is_provisional and len(answer.scales) < geometry.max_fixations and tau > 0:
        return None
    return stop_reason(answer.belief, geometry, tau)


def _gain(subject: Subject) -> tuple[bool, bool, float]:
    """A glance is cheap and gives a first name. A fixation is worth the doubt that is left,
    and less for each one that has failed to remove it."""
    if (answer := subject.progress) is None:
        return True, subject.is_urgent, 0.0
    return False, subject.is_urgent, (1 - answer.belief.stop_score) / (1 + len(answer.scales)) ** 2


def choose(subjects: Iterable[Subject], geometry: Geometry, tau: float) -> Subject | None:
    """None where all are settled, or are waiting for a better view."""

    def wants(subject: Subject) -> bool:
        is_settled = subject.progress and settled_by(subject.progress, geometry, tau)
        return subject.view is not None and not (is_settled or subject.is_familiar)

    return max(filter(wants, subjects), key=_gain, default=None)

"""Running estimates of what a glance and a fixation cost on this device."""

from dataclasses import dataclass

SMOOTHING = 0.1
WORST_DEVIATIONS, WORST_MARGIN = 3, 1.08
STALE_FIXATION_S = 0.5


def smoothed(mean: float, value: float, share: float = SMOOTHING) -> float:
    return mean + min(share, 1) * (value - mean)


@dataclass
class Timing:
    mean_ms: float
    deviation_ms: float = 0.0

    def add(self, milliseconds: float) -> None:
        # One stall must not pass for the new normal.
        milliseconds = min(milliseconds, 1.5 * self.mean_ms)
        self.deviation_ms = smoothed(self.deviation_ms, abs(milliseconds - self.mean_ms))
        self.mean_ms = max(smoothed(self.mean_ms, milliseconds), 1e-3)

    @property
    def worst_ms(self) -> float:
        return WORST_MARGIN * self.mean_ms + WORST_DEVIATIONS * self.deviation_ms


class StepCosts:
    def __init__(self, glance_ms: float, fixation_ms: float) -> None:
        self.glance, self.fixation = Timing(max(glance_ms, 1e-3)), Timing(max(fixation_ms, 1e-3))
        self._first_ms = self.fixation.mean_ms

    def fixations_skipped(self, seconds: float) -> None:
        """Eases a high estimate back, or it would forbid the very fixations that correct it."""
        share, fixation = seconds / STALE_FIXATION_S, self.fixation
        fixation.deviation_ms = smoothed(fixation.deviation_ms, 0, share)
        fixation.mean_ms = smoothed(fixation.mean_ms, min(self._first_ms, fixation.mean_ms), share)

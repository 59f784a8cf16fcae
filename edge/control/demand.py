"""How many fixations each tau would take on what the camera sees now."""

import numpy as np

from foveate.edge.control.costs import smoothed
from foveate.edge.runtime.bundle import TauTable

TAUS = np.linspace(0, 1, 201)
MEMORY_S = 2.0
FEWEST_FRAMES, MOST_FRAMES = 8, 120


class Demand:
    """The share of frames that would fixate, from live stop scores, times how deep they go.

    Both start from the bundle's table. Depth is only seen at the taus in use, so it keeps the
    table's shape and is corrected by one factor.
    """

    def __init__(self, table: TauTable, max_fixations: int) -> None:
        rows = [(row.tau, row.fixated, row.fixations) for row in table.rows] or [(1, 0, 0)]
        taus, fixated, fixations = np.array(rows, float).T
        self._share = np.interp(TAUS, taus, fixated)
        depth = np.interp(TAUS, taus, fixations / np.maximum(fixated, 1e-6))
        self._depth = np.maximum.accumulate(depth.clip(1, max(max_fixations, 1)))
        self._depth_factor = 1.0
        self._tie_break = TAUS * 1e-6  # keeps the curve rising, and so invertible

    def record(
        self, score: float, tau: float, fixations: int | None, interval_s: float, cameras: int
    ) -> None:
        """`score` is the frame's first stop score; `fixations` is None if it was cut short."""
        frames = min(max(MEMORY_S / interval_s, FEWEST_FRAMES), MOST_FRAMES * cameras)
        self._share += ((score < TAUS) - self._share) / frames
        if fixations:
            ratio = fixations / float(self._depth[round(tau * (len(TAUS) - 1))])
            self._depth_factor = smoothed(self._depth_factor, ratio, 2 / frames)

    def tau_for(self, fixations: float) -> float:
        curve = self._share * self._depth + self._tie_break
        return float(np.interp(fixations / self._depth_factor, curve, TAUS))

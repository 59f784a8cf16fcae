"""Keeps account of work against an allowance, since one frame can cost ten times another."""

from collections import deque
from itertools import islice

WINDOW_S = 10.0  # budgets hold as means over this long
REPAY_FRAMES = 30  # a debt or a surplus is spread over about this many frames of each camera,
REPAY_S = 1.5  # or over this long, if that is sooner
FORESEEN_FRAMES = 6


class Account:
    """All amounts are milliseconds of work. `tolerance` is the error allowed in one window."""

    def __init__(self) -> None:
        self.credit = 0.0
        self._history: deque[tuple[float, float]] = deque()

    def record(self, now_s: float, surplus: float, tolerance: float, at_limit: int) -> None:
        """`at_limit` is 1 where no more could have been spent, and -1 where no less.

        What no setting could have changed is soon forgotten, so that it is never made up for.
        """
        self._history.append((now_s, self.credit))
        while self._history[0][0] < now_s - WINDOW_S:
            self._history.popleft()
        before, self.credit = self.credit, self.credit + surplus
        if at_limit * surplus > 0:
            self.credit = at_limit * min(
                at_limit * self.credit, max(at_limit * before, tolerance / 4)
            )
        self.credit = min(max(self.credit, -4 * tolerance - 250), 4 * tolerance + 250)

    def correction(self, interval_s: float, tolerance: float, cameras: int) -> float:
        """What to add to the next frame's allowance: gentle, until a window nears its limit."""
        frames = min(max(REPAY_S / interval_s, 2), REPAY_FRAMES * cameras)
        # Spending cannot be forced at a moment's notice, so a shortfall is seen coming.
        over = min(self.credit - max(self._window_starts(2)) + tolerance / 2, 0)
        under = max(self.credit - min(self._window_starts(FORESEEN_FRAMES)) - tolerance / 2, 0)
        return self.credit / frames + over / 2 + under

    def headroom(self, tolerance: float) -> float:
        """How far the next frame may go over its allowance before a window would."""
        return self.credit - max(self._window_starts(2)) + 0.85 * tolerance

    def _window_starts(self, count: int) -> list[float]:
        """The credit at the start of the windows that end with the next few frames."""
        return [credit for _, credit in islice(self._history, count)] or [self.credit]

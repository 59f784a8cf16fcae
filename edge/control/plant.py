"""Learns how the board's power and temperature answer to work.

Each model says what duty, the share of the time that the loop works, a limit allows.
"""

import math

from foveate.edge.control.costs import smoothed

SENSOR_LAGS_S = (0.02, 0.08, 0.2, 0.45, 1.0, 2.0)
ESTIMATE_LAG_S = 0.08
TREND_S = 1.0  # slower changes than this are put down to the floor, not to our work
FLOOR_S = 0.7
SLOPE_MEMORY_S = 30.0
PRIOR_WEIGHT = 0.001
BLIND_CAUTION = 0.9  # of the allowed duty, while the sensor is silent

HEAT_MARGIN_C = 1.0
DUTY_PER_C = 0.12
HEAT_INTEGRAL_S = 15.0


class _LagGuess:
    """A regression of power on duty, were the sensor to lag by `lag_s`."""

    def __init__(self, lag_s: float) -> None:
        self.lag_s = lag_s
        self.duty = self.trend = self.variance = self.covariance = 0.0

    def work(self, seconds: float, duty: float) -> None:
        self.duty = smoothed(self.duty, duty, 1 - math.exp(-seconds / self.lag_s))

    def sample(self, seconds: float, power_swing: float) -> None:
        self.trend = smoothed(self.trend, self.duty, seconds / TREND_S)
        swing, share = self.duty - self.trend, seconds / SLOPE_MEMORY_S
        self.variance = smoothed(self.variance, swing * swing, share)
        self.covariance = smoothed(self.covariance, swing * power_swing, share)

    def fit(self) -> float:
        return self.covariance / math.sqrt(self.variance + 1e-9)


class PowerModel:
    """Watts = floor + slope x duty. The floor holds idle power and other programs' work."""

    def __init__(self, idle_w: float, busy_w: float, known: bool = False) -> None:
        """Readings that are `known` were estimated from these very figures, and lag little."""
        self._least_floor_w = idle_w if known else -math.inf
        self.floor_w, self.slope_w, self._prior_slope_w = idle_w, busy_w, busy_w
        self.blind = False
        self._guesses = [_LagGuess(lag) for lag in ([ESTIMATE_LAG_S] if known else SENSOR_LAGS_S)]
        self._best = self._guesses[0 if known else 2]
        self._trend_w: float | None = None
        self._duty = self._mean_w = 0.0

    def work(self, seconds: float, duty: float) -> None:
        for guess in self._guesses:
            guess.work(seconds, duty)

    def sample(self, seconds: float, watts: float | None) -> None:
        self.blind = watts is None
        if watts is None:
            return
        share = seconds / FLOOR_S
        if self._trend_w is None:
            self._trend_w, share = watts, 1
            for guess in self._guesses:
                guess.trend = guess.duty
        self._trend_w = smoothed(self._trend_w, watts, seconds / TREND_S)
        for guess in self._guesses:
            guess.sample(seconds, watts - self._trend_w)
        best = self._best = max(self._guesses, key=_LagGuess.fit)
        weight, prior = PRIOR_WEIGHT / SLOPE_MEMORY_S, self._prior_slope_w
        slope = (best.covariance + weight * prior) / (best.variance + weight)
        if self._least_floor_w < 0:
            self.slope_w = min(max(slope, prior / 4), prior * 8)
        # Both sides pass the same filter, so a wrong slope slows the loop but leaves no offset.
        self._mean_w = smoothed(self._mean_w, watts, share)
        self._duty = smoothed(self._duty, best.duty, share)
        self.floor_w = max(self._mean_w - self.slope_w * self._duty, self._least_floor_w)

    def watts(self) -> float:
        return max(self.floor_w + self.slope_w * self._best.duty, 0)

    def duty_for(self, watts: float) -> float:
        duty = (watts - self.floor_w) / self.slope_w
        return min(duty, BLIND_CAUTION * min(duty, 1)) if self.blind else duty


class HeatModel:
    """PI control whose integral is the duty really used, so that it cannot wind up."""

    def __init__(self) -> None:
        self.temperature_c: float | None = None
        self._duty = 0.0

    def work(self, seconds: float, duty: float) -> None:
        self._duty = smoothed(self._duty, duty, seconds / HEAT_INTEGRAL_S)

    def sample(self, seconds: float, temperature_c: float | None) -> None:
        """A silent sensor leaves the last reading standing."""
        if temperature_c is not None:
            last = temperature_c if self.temperature_c is None else self.temperature_c
            self.temperature_c = smoothed(last, temperature_c, seconds / 0.5)

    def duty_for(self, limit_c: float) -> float:
        if self.temperature_c is None:
            return math.inf
        return self._duty + DUTY_PER_C * (limit_c - HEAT_MARGIN_C - self.temperature_c)

"""Holds every budget at once. Numbers in, settings out: it touches no clock, file or thread.

Each budget becomes an allowance of work for the next frame, and the least one rules. It is met by
tau, then by a cap on fixations, and then, for power and heat only, by the frame rate, which
also sets how much is decoded.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from foveate.edge.control.account import WINDOW_S, Account
from foveate.edge.control.budget import Budget
from foveate.edge.control.costs import StepCosts, smoothed
from foveate.edge.control.demand import Demand
from foveate.edge.control.plant import HeatModel, PowerModel
from foveate.edge.control.taus import TauRange
from foveate.edge.runtime.bundle import TauTable

LATENCY_TOLERANCE, POWER_TOLERANCE = 0.05, 0.03
HEAT_TOLERANCE = 0.05  # of full duty
LONGEST_INTERVAL_S = 2.0  # for each camera


class Settings(NamedTuple):
    tau: float
    cap: int  # on this frame's fixations
    interval_s: float  # from the last frame's capture to this one's, at least
    ruling: str | None  # the budget that holds the loop back


class Spent(NamedTuple):
    """What one frame did."""

    interval_s: float  # since the end of the frame before
    latency_ms: float
    other_ms: float  # the loop's work outside recognition: decoding, outputs
    glance_ms: float | None  # None where the scene was reused
    fixations_ms: Sequence[float]
    fixating_ms: float  # of the latency; a slow fixation is spread over the frames that it lasts
    first_score: float  # that the stop rule met; 1 where nothing was left to decide
    cut_short: bool


class _Allowance(NamedTuple):
    name: str
    aim_ms: float  # for fixations, on average
    most_ms: float


class Controller:
    def __init__(
        self,
        table: TauTable,
        max_fixations: int,
        costs: StepCosts,
        power: PowerModel,
        period_s: float,
        tau: float | None = None,
    ) -> None:
        """`period_s` is of all cameras together. A given `tau` is never exceeded."""
        self.costs, self.power, self.heat, self.period_s = costs, power, HeatModel(), period_s
        self.max_fixations = max_fixations
        self.taus, self.cameras = TauRange.of(table, tau), 1
        self._demand = Demand(table, max_fixations)
        self._now_s, self._interval_s, self._last_interval_s = 0.0, period_s, period_s
        self._allowed: dict[str, float] = {}  # the duty that power and heat each allow
        self._fixed_ms, self._other_ms = costs.glance.mean_ms, 0.0
        self.budget = Budget()
        self._accounts = {name: Account() for name in ("latency", "power", "max-temp")}
        self.settings = self._decide()

    def set_budget(self, budget: Budget) -> None:
        self.budget = budget
        self._accounts = {name: Account() for name in self._accounts}
        self.settings = self._decide()

    def sense(self, seconds: float, watts: float | None, temperature_c: float | None) -> None:
        self.power.sample(seconds, watts)
        self.heat.sample(seconds, temperature_c)

    def record(self, spent: Spent) -> Settings:
        seconds, count = max(spent.interval_s, 1e-4), len(spent.fixations_ms)
        work_ms = spent.latency_ms + spent.other_ms
        self._now_s, self._last_interval_s = self._now_s + seconds, seconds
        self._interval_s = smoothed(self._interval_s, seconds)
        self._learn_costs(spent, seconds)
        taken = None if spent.cut_short else count
        self._demand.record(spent.first_score, self.settings.tau, taken, seconds, self.cameras)
        for model in (self.power, self.heat):
            model.work(seconds, min(work_ms / (1000 * seconds), self._most_duty))
        if self.budget.latency_ms:
            hopeless = not count and self._fixed_ms >= self.budget.latency_ms
            self._book("latency", self.budget.latency_ms - spent.latency_ms, hopeless)
        for name, duty in self._allowed.items():
            hopeless = self.settings.interval_s >= LONGEST_INTERVAL_S / self.cameras
            self._book(
                name, 1000 * seconds * min(max(duty, 0), self._most_duty) - work_ms, hopeless
            )
        self.settings = self._decide()
        return self.settings

    def fixation_fits(self, age_ms: float, costs: StepCosts) -> bool:
        """Whether one more fixation, at its likely worst, ends before the deadline."""
        deadline = self.budget.deadline_ms
        return deadline is None or age_ms + costs.fixation.worst_ms <= deadline

    def oldest_useful_ms(self) -> float:
        """A frame that has waited longer has lost a fixation to the deadline: take the next."""
        if self.budget.deadline_ms is None:
            return math.inf
        spare, fixation = self.budget.deadline_ms - self.costs.glance.worst_ms, self.costs.fixation
        fitting = min(max(spare // fixation.worst_ms, 0), self.max_fixations)
        return max(spare - fitting * fixation.worst_ms, 0) / 2

    def nearest_possible(self, budget: Budget) -> dict[str, float]:
        """For each limit that no setting can meet, the nearest figure that one can."""
        glance = self.costs.glance
        least_duty = (glance.mean_ms + self._other_ms) / (1000 * LONGEST_INTERVAL_S / self.cameras)
        least = {
            "power": (budget.power_w, self.power.floor_w + self.power.slope_w * least_duty),
            "latency": (budget.latency_ms, self._fixed_ms),
            "deadline": (budget.deadline_ms, glance.worst_ms),
        }
        return {name: floor for name, (limit, floor) in least.items() if limit and limit < floor}

    def _learn_costs(self, spent: Spent, seconds: float) -> None:
        if spent.glance_ms is not None:
            self.costs.glance.add(spent.glance_ms)
        for milliseconds in spent.fixations_ms:
            self.costs.fixation.add(milliseconds)
        if not spent.fixations_ms:
            self.costs.fixations_skipped(seconds)
        self._fixed_ms = smoothed(self._fixed_ms, spent.latency_ms - spent.fixating_ms)
        self._other_ms = smoothed(self._other_ms, spent.other_ms)

    @property
    def _most_duty(self) -> float:
        """The models take one core at most, and streams are decoded beside them."""
        return 1 + self._other_ms / (1000 * self._interval_s)

    def _duties(self) -> dict[str, float]:
        duties = {}
        if self.budget.power_w:
            duties["power"] = self.power.duty_for(self.budget.power_w)
        if self.budget.max_temp_c:
            duties["max-temp"] = self.heat.duty_for(self.budget.max_temp_c)
        return duties

    def _tolerance_ms(self, name: str) -> float:
        if name == "latency":
            return LATENCY_TOLERANCE * (self.budget.latency_ms or 0) * WINDOW_S / self._interval_s
        power_duty = POWER_TOLERANCE * (self.budget.power_w or 0) / self.power.slope_w
        return 1000 * WINDOW_S * (power_duty if name == "power" else HEAT_TOLERANCE)

    def _book(self, name: str, surplus_ms: float, hopeless: bool) -> None:
        at_limit = -1 if hopeless and surplus_ms < 0 else int(self.settings.ruling != name)
        self._accounts[name].record(self._now_s, surplus_ms, self._tolerance_ms(name), at_limit)

    def _allowance(self, name: str, spare_ms: float) -> _Allowance:
        account, tolerance = self._accounts[name], self._tolerance_ms(name)
        aim_ms = spare_ms + account.correction(self._interval_s, tolerance, self.cameras)
        # No window can be held more finely than one fixation.
        headroom_ms = account.headroom(max(tolerance, 1.2 * self.costs.fixation.mean_ms))
        return _Allowance(name, aim_ms, spare_ms + headroom_ms)

    def _decide(self) -> Settings:
        budget, allowances, interval_s, slowest = self.budget, [], 0.0, None
        if budget.latency_ms:
            allowances.append(self._allowance("latency", budget.latency_ms - self._fixed_ms))
        self._allowed = self._duties()
        for name, duty in self._allowed.items():
            if duty >= self._most_duty:
                continue
            earned_ms = 1000 * max(duty, 1e-6)  # in a second
            spare_ms = earned_ms * self.period_s - self._fixed_ms - self._other_ms
            allowances.append(allowance := self._allowance(name, spare_ms))
            # Where glances alone fit, a passing debt is repaid without dropping frames.
            short_ms = -(allowance.aim_ms if spare_ms < 0 else allowance.most_ms)
            needed_s = self.period_s + short_ms / earned_ms
            if short_ms > 0 and needed_s > interval_s:
                interval_s, slowest = needed_s, name
        # Slowing by degrees keeps the loop listening while its models are still unsure.
        gradual_s = max(2 * self._last_interval_s, 2 * self._interval_s * (self.cameras > 1), 0.1)
        interval_s = min(interval_s, gradual_s, LONGEST_INTERVAL_S / self.cameras)
        tau, cap, ruling = self._looking(allowances)
        return Settings(tau, cap, interval_s, slowest or ruling)

    def _looking(self, allowances: list[_Allowance]) -> tuple[float, int, str | None]:
        budget, fixation_ms = self.budget, self.costs.fixation.mean_ms
        has_budget = budget.power_w or budget.latency_ms or budget.deadline_ms
        tau = self.taus.useful if has_budget else self.taus.usual
        cap, ruling = self.max_fixations, None
        if allowances and self.max_fixations:
            least = min(allowances, key=lambda allowance: allowance.aim_ms)
            if (affordable := self._demand.tau_for(least.aim_ms / fixation_ms)) < tau:
                tau, ruling = affordable, least.name
            least = min(allowances, key=lambda allowance: allowance.most_ms)
            if least.most_ms < cap * fixation_ms:
                cap = max(int(least.most_ms / fixation_ms), 0)
                ruling = ruling or (None if cap else least.name)
        return tau, cap, ruling

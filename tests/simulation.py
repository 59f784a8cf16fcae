"""The controller in a world of numbers: no clock, no threads, no inference."""

import math
from dataclasses import dataclass, field

import numpy as np

from foveate.edge.control.controller import Controller, Spent
from foveate.edge.control.costs import StepCosts
from foveate.edge.control.plant import PowerModel
from foveate.edge.runtime.bundle import TauTable
from foveate.models import curves

FIXATIONS = 4


def generated_trace(rng, count, hardness=1.0):
    """Stop scores that rise with each look, and answers that are right about as often."""
    first = rng.beta(1.4 / hardness, 0.7, count)
    doubt = (1 - first)[:, None] * np.cumprod(rng.uniform(0.05, 0.9, (count, FIXATIONS)), 1)
    scores = np.c_[first, 1 - doubt]
    right = rng.random(count)[:, None] < 0.4 + 0.5 * scores
    scores[:, -1] = 0
    truth = np.ones(count, int)
    return curves.Trace(
        truth, right.astype(int), right, scores, scores, doubt, np.zeros((count, FIXATIONS, 4))
    )


def table_of(trace):
    return TauTable(0.5, curves.tau_rows(trace, range(1, FIXATIONS + 2)), "generated")


@dataclass
class World:
    rng: np.random.Generator
    trace: curves.Trace
    table: TauTable
    glance_ms: float = 3.5
    fixation_ms: float = 16.0
    period_s: float = 1 / 30
    idle_w: float = 4.0
    busy_w: float = 4.0
    lag_s: float = 0.3
    noise_w: float = 0.05
    degrees_per_w: float = 4.0
    heating_s: float = 20.0
    sensor_works: bool = True
    now: float = 0.0
    log: list = field(default_factory=list)

    def __post_init__(self):
        costs = StepCosts(self.glance_ms, self.fixation_ms)
        self.controller = Controller(
            self.table, FIXATIONS, costs, PowerModel(4, 1.5), self.period_s
        )
        self._sensor_w, self.temperature_c = self.idle_w, 30 + self.degrees_per_w * self.idle_w
        self._captured = -math.inf

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self._frame()

    def _frame(self):
        settings, period = self.controller.settings, self.period_s
        paced = self._captured + max(settings.interval_s - period / 2, period / 2)
        self._captured = period * math.ceil(max(paced, self.now - period) / period)
        image = self.rng.integers(len(self.trace.truth))
        scores, count = self.trace.stop_scores[image], 0
        while count < settings.cap and scores[count] < settings.tau:
            count += 1
        cut_short = count < FIXATIONS and scores[count] < settings.tau
        glance, *fixations = np.array([self.glance_ms] + [self.fixation_ms] * count) * (
            self.rng.uniform(0.95, 1.05, count + 1)
        )
        latency = glance + sum(fixations)
        seconds = max(self._captured, self.now) + latency / 1000 - self.now
        self.now += seconds
        watts = self.idle_w + self.busy_w * latency / 1000 / seconds
        self._sensor_w += (watts - self._sensor_w) * (1 - math.exp(-seconds / self.lag_s))
        settled_c = 30 + self.degrees_per_w * watts
        self.temperature_c += (settled_c - self.temperature_c) * seconds / self.heating_s
        steps = glance, fixations, sum(fixations)
        self.controller.record(Spent(seconds, latency, 0, *steps, scores[0], cut_short))
        reading = round((self._sensor_w + self.rng.normal(0, self.noise_w)) / 0.04) * 0.04
        self.controller.sense(seconds, reading if self.sensor_works else None, self.temperature_c)
        row = self.now, seconds, latency, watts, settings.tau, count, image, self.temperature_c
        self.log.append(row)

    def column(self, name, since=0.0):
        names = "time", "seconds", "latency", "watts", "tau", "fixations", "image", "temperature"
        rows = np.array(self.log)
        return rows[rows[:, 0] >= since, names.index(name)]

    def window_means(self, name, since):
        """Every 10 s mean that starts at `since` or later."""
        times, values = self.column("time", since), self.column(name, since)
        weights = self.column("seconds", since) if name == "watts" else np.ones(len(times))
        ends = np.searchsorted(times, times + 10)
        starts, ends = np.flatnonzero(ends < len(times)), ends[ends < len(times)]
        sums, totals = np.cumsum(values * weights), np.cumsum(weights)
        return (sums[ends] - sums[starts]) / (totals[ends] - totals[starts])

    def points_behind_best_fixed_tau(self, since):
        """Against the tau, chosen with hindsight, that takes no more fixations on these images."""
        seen = self.trace.take(self.column("image", since).astype(int))
        taken = self.column("fixations", since).astype(int)
        taus = (tau for tau in np.linspace(0, 1, 401) if seen.exits(tau).mean() <= taken.mean())
        best = max(curves.percent(seen.correct_at(tau)) for tau in taus)
        return best - curves.percent(curves.at(seen.correct, taken))

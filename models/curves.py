"""Accuracy against cost, by applying a stop rule to rollouts in which every step was run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveate.edge.runtime.bundle import TauRow

TAUS = [step / 100 for step in range(101)]


@dataclass(frozen=True)
class Trace:
    """Arrays are [images, steps], where step 0 is the glance."""

    truth: np.ndarray  # [images]
    predictions: np.ndarray
    top5: np.ndarray  # whether the truth is among the five best
    confidence: np.ndarray
    stop_scores: np.ndarray
    scales: np.ndarray  # [images, fixations]
    boxes: np.ndarray  # [images, fixations, 4], in shares of the frame

    @classmethod
    def of(
        cls,
        truth: np.ndarray,
        logits: np.ndarray,
        stop_scores: np.ndarray,
        scales: np.ndarray,
        boxes: np.ndarray,
    ) -> "Trace":
        own = np.take_along_axis(logits, truth[:, None, None], 2)
        confidence = 1 / np.exp(logits - logits.max(2, keepdims=True)).sum(2)
        top5 = (logits > own).sum(2) < 5
        return cls(truth, logits.argmax(2), top5, confidence, stop_scores, scales, boxes)

    @classmethod
    def join(cls, parts: Sequence["Trace"]) -> "Trace":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def take(self, rows: np.ndarray) -> "Trace":
        return Trace(*(column[rows] for column in vars(self).values()))

    @property
    def correct(self) -> np.ndarray:
        return self.predictions == self.truth[:, None]

    def exits(self, tau: float) -> np.ndarray:
        return first_reaching(self.stop_scores, tau)

    def answers_at(self, tau: float) -> np.ndarray:
        return at(self.predictions, self.exits(tau))

    def correct_at(self, tau: float) -> np.ndarray:
        return at(self.correct, self.exits(tau))


def first_reaching(scores: np.ndarray, threshold: float) -> np.ndarray:
    reached = scores >= threshold
    reached[:, -1] = True
    return reached.argmax(1)


def at(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), steps]


def percent(flags: np.ndarray) -> float:
    return 100 * float(flags.mean())


def balanced(right: np.ndarray, truth: np.ndarray) -> float:
    """The mean of the classes' accuracies, in percent."""
    counts = np.bincount(truth)
    return percent(np.bincount(truth, right)[counts > 0] / counts[counts > 0])


def mean_cost(costs: Sequence[float], steps: np.ndarray) -> float:
    return float(np.asarray(costs)[steps].mean())


def paired_difference(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """In points, with the half-width of its 95% interval."""
    difference = 100 * (ours.astype(float) - theirs)
    return float(difference.mean()), 1.96 * float(difference.std() / np.sqrt(len(difference)))


def tau_rows(trace: Trace, gmacs: Sequence[float], taus: Sequence[float] = TAUS) -> list[TauRow]:
    def row(tau: float) -> TauRow:
        exits = trace.exits(tau)
        top1, cost = percent(at(trace.correct, exits)), mean_cost(gmacs, exits)
        figures = top1, exits.mean(), (exits > 0).mean(), cost
        return TauRow(tau, *(round(float(figure), 3) for figure in figures))

    return [row(tau) for tau in (taus if len(gmacs) > 1 else [1.0])]


def stop_rule_curves(trace: Trace, costs: Sequence[float]) -> dict[str, np.ndarray]:
    """Rows of (mean cost, top-1) for each way of deciding when to stop."""
    correct = trace.correct

    def curve(choices: list[np.ndarray]) -> np.ndarray:
        return np.array([(mean_cost(costs, s), percent(at(correct, s))) for s in choices])

    def sweep(scores: np.ndarray) -> np.ndarray:
        thresholds = [*np.quantile(scores[:, :-1], np.linspace(0, 1, 201)), np.inf]
        return curve([first_reaching(scores, threshold) for threshold in thresholds])

    return {
        "learned": sweep(trace.stop_scores),
        "confidence": sweep(trace.confidence),
        "fixed steps": curve([np.full(len(correct), step) for step in range(len(costs))]),
    }


def area(curve: np.ndarray) -> float:
    """Mean top-1 over costs from the glance's to that of all steps."""
    cost, top1 = curve.T
    return float(np.interp(np.linspace(cost[0], cost[-1], 1001), cost, top1).mean())

"""Compares whole rollouts in lower precision with the float model's, on the same images."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from foveate.calibrate.evaluation import rollout_trace
from foveate.edge.images import read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import track
from foveate.edge.runtime.bundle import TauRow, TauTable
from foveate.edge.runtime.steps import GLANCE, Steps, head_name, observe
from foveate.models import curves
from foveate.models.curves import Trace
from foveate.models.folders import Sample

CONFIDENT = 0.8
FEWEST_CONFIDENT = 0.25  # of the images; the surest count as confident, however unsure they are
ONE_SIDED_95 = 1.645
STOP_GAINS = (0.5, 2.0)


def roll_out(steps: Steps, samples: Sequence[Sample], doing: str) -> Trace:
    def one(sample: Sample) -> Trace:
        photo = read_image(sample.path)
        frame = steps.geometry.region(photo).window(photo)
        belief, _ = observe(steps, frame, steps.glance(frame), tau=1)
        return rollout_trace(steps, frame, belief, sample.label or 0)

    return Trace.join(list(track(in_parallel(one, samples), doing, len(samples))))


def stop_lines(wanted: Trace, found: Trace) -> dict[str, tuple[float, float]]:
    """For each step, the line that gives its stop logits the float model's mean and spread.

    The float heads were fitted out of fold. Fitting them anew to labels would make them
    overconfident, since calibration images are often the training images.
    """
    lines = {}
    for step in range(wanted.stop_scores.shape[1] - 1):
        right, ours = (
            np.log(t.stop_scores[:, step] / (1 - t.stop_scores[:, step])) for t in (wanted, found)
        )
        if ours.std() > 1e-3 and not np.allclose(right, ours, atol=1e-3):
            gain = float(np.clip(right.std() / ours.std(), *STOP_GAINS))
            offset = float(right.mean() - gain * ours.mean())
            lines[head_name(step - 1) if step else GLANCE] = round(gain, 4), round(offset, 4)
    return lines


class Drop(msgspec.Struct):
    points: float
    error: float  # one standard error
    images: int
    measure: str

    def exceeds(self, limit: float) -> bool:
        """Beyond what sampling explains, so that a good model is rarely refused by chance."""
        return self.points - ONE_SIDED_95 * self.error > limit


def _drop(losses: np.ndarray, measure: str) -> Drop:
    points = 100 * losses.astype(float)
    return Drop(
        float(points.mean()), float(points.std()) / math.sqrt(len(points)), len(points), measure
    )


def drop(wanted: Trace, found: Trace, tau: float, labelled: bool) -> Drop:
    """At `tau`: in top-1, or without labels in agreement where the float model is confident."""
    exits = wanted.exits(tau)
    if labelled:
        return _drop(wanted.correct_at(tau).astype(int) - found.correct_at(tau), "top-1")
    confidence = curves.at(wanted.confidence, exits)
    sure = confidence >= min(CONFIDENT, np.quantile(confidence, 1 - FEWEST_CONFIDENT))
    differs = curves.at(wanted.predictions, exits) != curves.at(found.predictions, found.exits(tau))
    # A changed answer is a loss only as far as the float one was likelier right than wrong.
    return _drop((differs * (2 * confidence - 1).clip(0.2))[sure], "confident agreement")


def refit_table(
    table: TauTable, wanted: Trace, found: Trace, gmacs: list[float], labelled: bool
) -> TauTable:
    """The checkpoint's held-out table, moved by the differences measured here.

    The differences hold on training images too, whose own accuracy would be far too high.
    """
    if not table.rows:
        return table
    before, after, stored = (
        np.array([msgspec.structs.astuple(row) for row in rows])
        for rows in (
            *(curves.tau_rows(t, gmacs, [r.tau for r in table.rows]) for t in (wanted, found)),
            table.rows,
        )
    )
    taus, moved = stored[:, 0], stored + after - before
    # A few flipped images must not put a false peak into the curve, so only their trend is kept.
    trend = np.polyfit(taus, (after - before)[:, 1], min(1, len(taus) - 1))
    top1 = (stored[:, 1] + labelled * np.polyval(trend, taus)).clip(0, 100)
    limits = (0, 0, gmacs[0]), (len(gmacs) - 1, 1, gmacs[-1])
    costs = np.maximum.accumulate(moved[:, 2:].clip(*limits))
    rows = [TauRow(*row) for row in np.c_[taus, top1, costs].round(3).tolist()]
    kind = "images" if labelled else "unlabelled images, with top-1 inherited"
    return TauTable(
        table.default_tau, rows, f"{table.source}; refitted on {len(found.truth)} {kind}"
    )

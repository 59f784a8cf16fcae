"""Compares whole rollouts in lower precision with the float model's, on the same images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from foveate.calibrate.evaluation import rollout_trace
from foveate.calibrate.quantization.trial import points_at_risk, stray_points
from foveate.edge.images import Image, read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import track
from foveate.edge.runtime.bundle import TauRow, TauTable
from foveate.edge.runtime.geometry import Aim
from foveate.edge.runtime.steps import GLANCE, Steps, head_name, observe
from foveate.models import curves
from foveate.models.curves import Trace
from foveate.models.folders import Sample

CONFIDENT = 0.8
FEWEST_CONFIDENT = 0.25  # of the images; the surest count as confident, however unsure they are
ONE_SIDED_95 = 1.645
UNSEEN_ANSWERS = 0.5  # counted as lost, for whatever the images do not happen to show
STOP_GAINS = (0.5, 2.0)


class Rollout(NamedTuple):
    """What a model gave at each step, on one image."""

    aims: list[np.ndarray]
    logits: list[np.ndarray]


def _frame(steps: Steps, sample: Sample) -> Image:
    photo = read_image(sample.path)
    return steps.geometry.region(photo).window(photo)


def roll_out(steps: Steps, samples: Sequence[Sample], doing: str) -> tuple[Trace, list[Rollout]]:
    def one(sample: Sample) -> tuple[Trace, Rollout]:
        frame = _frame(steps, sample)
        last, _ = observe(steps, frame, steps.glance(frame), tau=1)
        outputs = [belief.outputs for belief in last.history()]
        rollout = Rollout([o["aim"] for o in outputs[:-1]], [o["logits"] for o in outputs])
        return rollout_trace(steps, frame, last, sample.label or 0), rollout

    traces, rollouts = zip(*track(in_parallel(one, samples), doing, len(samples)), strict=True)
    return Trace.join(traces), list(rollouts)


def usual_tau(trace: Trace, table: TauTable) -> float:
    """At which these images fixate as often as new ones. A model is too sure of its own."""
    wanted = table.default_row.fixations if table.rows else 0
    taus = [table.default_tau, *(tau for tau in curves.TAUS if tau > table.default_tau)]
    return next((tau for tau in taus if trace.exits(tau).mean() >= wanted), taus[-1])


def risks(
    steps: Steps,
    samples: Sequence[Sample],
    wanted: list[Rollout],
    exits: np.ndarray,
    top1: float | None,
) -> np.ndarray:
    """For each image, the points that `steps` put at risk on the float model's own crops."""

    def one(index: int) -> tuple[np.ndarray, float]:
        frame = _frame(steps, samples[index])
        belief, base, strays = steps.glance(frame), np.array([steps.geometry.base(frame)]), [0.0]
        for aim in wanted[index].aims[: exits[index]]:
            strays.append(stray_points(aim, belief.outputs["aim"], base))
            belief = steps.fixate(frame, belief, Aim(*aim[0].tolist()))
        return belief.outputs["logits"], max(strays)

    found = in_parallel(one, range(len(samples)))
    logits, strays = zip(*track(found, "Measuring the risk", len(samples)), strict=True)
    exact = [rollout.logits[step] for rollout, step in zip(wanted, exits, strict=True)]
    return points_at_risk(np.concatenate(exact), np.concatenate(logits), top1) + strays


def least_bound(images: int) -> float:
    """The smallest loss that so many images can rule out."""
    return 100 * UNSEEN_ANSWERS / images


def upper_bound(points: np.ndarray) -> float:
    """On the mean of each image's `points`."""
    error = points.std() / math.sqrt(len(points))
    return float(points.mean() + ONE_SIDED_95 * error) + least_bound(len(points))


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
    """Few answers change, so counting them says little. Every image's logits show its risk."""

    points: float  # counted
    error: float  # one standard error of that
    images: int
    measure: str
    expected: float  # from the risks
    bound: float  # on the expected loss

    def is_within(self, limit: float) -> bool:
        return max(self.points, self.bound) <= limit


def drop(wanted: Trace, found: Trace, at_risk: np.ndarray, tau: float, labelled: bool) -> Drop:
    """Counts at `tau`: top-1, or without labels agreement where the float model is confident."""
    if labelled:
        losses, measure = wanted.correct_at(tau).astype(int) - found.correct_at(tau), "top-1"
    else:
        confidence = curves.at(wanted.confidence, wanted.exits(tau))
        sure = confidence >= min(CONFIDENT, np.quantile(confidence, 1 - FEWEST_CONFIDENT))
        differs = wanted.answers_at(tau) != found.answers_at(tau)
        # A changed answer is a loss only as far as the float one was likelier right than wrong.
        losses, measure = (differs * (2 * confidence - 1).clip(0.2))[sure], "confident agreement"
    points = 100 * losses.astype(float)
    counted = float(points.mean()), float(points.std()) / math.sqrt(len(points))
    return Drop(*counted, len(points), measure, float(at_risk.mean()), upper_bound(at_risk))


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
    source = f"{table.source}; refitted on {len(found.truth)} {kind}"
    return msgspec.structs.replace(table, rows=rows, source=source)

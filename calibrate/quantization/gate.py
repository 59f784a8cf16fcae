"""Compares whole rollouts in lower precision with the float model's, on the same images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from foveate.calibrate.evaluation import rollout_trace
from foveate.calibrate.quantization.trial import points_at_risk, stray_points
from foveate.edge.images import Image, read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import track
from foveate.edge.runtime.bundle import TauRow, TauTable
from foveate.edge.runtime.geometry import Aim
from foveate.edge.runtime.steps import GLANCE, Belief, Steps, Tensors, head_name, observe
from foveate.models import curves
from foveate.models.backend import Recorder
from foveate.models.curves import Trace
from foveate.models.folders import Sample

CONFIDENT = 0.8
FEWEST_CONFIDENT = 0.25  # of the images; the surest count as confident, however unsure they are
ONE_SIDED_95 = 1.645
UNSEEN_ANSWERS = 0.5  # counted as lost, for whatever the images do not happen to show
STOP_GAINS = (0.5, 2.0)


class Rollout(NamedTuple):
    """What a model gave on one image, up to its exit."""

    aims: list[np.ndarray]
    logits: np.ndarray


def _frame(steps: Steps, sample: Sample) -> Image:
    photo = read_image(sample.path)
    return steps.geometry.region(photo).window(photo)


def _padded(trace: Trace, steps: int) -> Trace:
    """The steps that were not taken repeat the last, and are sure to stop."""

    def longer(column: np.ndarray, **mode: Any) -> np.ndarray:
        missing = steps - trace.predictions.shape[1]
        return np.pad(column, [(0, missing * (axis == 1)) for axis in range(column.ndim)], **mode)

    answers = (longer(c, mode="edge") for c in (trace.predictions, trace.top5, trace.confidence))
    scores = longer(trace.stop_scores, constant_values=1)
    return Trace(trace.truth, *answers, scores, longer(trace.scales), longer(trace.boxes))  # type: ignore[call-arg]


def _rolled_out(steps: Steps, frame: Image, sample: Sample, tau: float) -> tuple[Trace, Belief]:
    last, _ = observe(steps, frame, steps.glance_at_photo(frame), tau)
    trace = rollout_trace(steps, frame, last, sample.label or 0)
    return _padded(trace, steps.geometry.max_fixations + 1), last


def roll_out(
    steps: Steps, samples: Sequence[Sample], doing: str, tau: float = 1
) -> tuple[Trace, list[Rollout]]:
    def one(sample: Sample) -> tuple[Trace, Rollout]:
        trace, last = _rolled_out(steps, _frame(steps, sample), sample, tau)
        aims = [belief.outputs["aim"] for belief in last.history()[:-1]]
        return trace, Rollout(aims, last.outputs["logits"])

    traces, rollouts = zip(*track(in_parallel(one, samples), doing, len(samples)), strict=True)
    return Trace.join(traces), list(rollouts)


def calibrate(steps: Steps, samples: Sequence[Sample]) -> tuple[Trace, dict[str, list[Tensors]]]:
    """Full rollouts, and the inputs that each graph met in them, frame by frame."""

    def one(sample: Sample) -> tuple[Trace, dict[str, list[Tensors]]]:
        recorded = Steps(recorder := Recorder(steps.backend), steps.geometry)
        return _rolled_out(recorded, _frame(steps, sample), sample, 1)[0], recorder.inputs

    traces, met = zip(*track(in_parallel(one, samples), "Calibrating", len(samples)), strict=True)
    return Trace.join(traces), {name: [x for each in met for x in each[name]] for name in met[0]}


def usual_tau(trace: Trace, table: TauTable) -> float:
    """At which these images fixate as often as new ones. A model is too sure of its own."""
    wanted = table.default_row.fixations if table.rows else 0
    taus = [table.default_tau, *(tau for tau in curves.TAUS if tau > table.default_tau)]
    return next((tau for tau in taus if trace.exits(tau).mean() >= wanted), taus[-1])


def compare(
    steps: Steps,
    samples: Sequence[Sample],
    wanted: list[Rollout],
    tau: float,
    top1: float | None,
    doing: str,
) -> tuple[Trace, np.ndarray]:
    """Its own rollouts, and the points that it puts at risk on the float model's crops."""

    def one(index: int) -> tuple[Trace, np.ndarray, float]:
        frame = _frame(steps, samples[index])
        trace, last = _rolled_out(steps, frame, samples[index], tau)
        (belief, *later), base, strays = (
            last.history(),
            np.array([steps.geometry.base(frame)]),
            [0.0],
        )
        taken = {own.boxes: own for own in later}  # these are mostly the same crops
        for aim in wanted[index].aims:
            strays.append(stray_points(aim, belief.outputs["aim"], base))
            boxes = (*belief.boxes, steps.geometry.place(frame, target := Aim(*aim[0].tolist())))
            belief = taken.get(boxes) or steps.fixate(frame, belief, target)
        return trace, belief.outputs["logits"], max(strays)

    found = track(in_parallel(one, range(len(samples))), doing, len(samples))
    traces, logits, strays = zip(*found, strict=True)
    exact = np.concatenate([rollout.logits for rollout in wanted])
    return Trace.join(traces), points_at_risk(exact, np.concatenate(logits), top1) + strays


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

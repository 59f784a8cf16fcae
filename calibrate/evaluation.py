"""Accuracy of a recognizer on labelled images, through the device's own step loop."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.images import Image, read_image
from foveate.edge.progress import log, track
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import Belief, Steps, observe
from foveate.models import curves
from foveate.models.curves import Trace
from foveate.models.folders import Sample

NONE_READABLE = "None of the images can be read."
LISTED_TAUS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)


class Figures(msgspec.Struct):
    """Accuracies are in percent; the rest are means for a frame."""

    top1: float
    top5: float
    fixations: float
    gmacs: float
    latency_ms: float


class StepFigures(Figures):
    scale: float | None


class TauFigures(Figures):
    tau: float
    exits: list[float]  # the share of frames that stop after 0, 1, ... fixations


class ClassFigures(msgspec.Struct):
    label: str
    images: int
    top1: float


class Confusion(msgspec.Struct):
    label: str
    named: str
    images: int


class Evaluation(TauFigures):
    model: str
    images: int
    unreadable: int
    steps: list[StepFigures]  # every frame stopped at that step
    taus: list[TauFigures]
    classes: list[ClassFigures]
    areas: dict[str, float]  # mean top-1 under each stop rule's curve, with simulated exits
    balanced: float  # the mean of the classes' top-1
    majority: float  # the top-1 of always naming the commonest class
    confusions: list[Confusion]  # the commonest first
    unknown: dict[str, int] = {}  # images of each class that the model lacks, which are not scored


class Measured(msgspec.Struct):
    samples: list[Sample]  # those that could be read
    trace: Trace
    exits: dict[float, np.ndarray]  # for each tau, the fixations that each image took
    costs_ms: list[float]  # of stopping at each step


def _read(sample: Sample) -> Image | None:
    try:
        return read_image(sample.path)
    except ImageError as error:
        log.warning("%s", error)
        return None


def readable(samples: Sequence[Sample], doing: str) -> Iterator[tuple[Sample, Image]]:
    """Unreadable images are named and passed over."""
    found = False
    for sample in track(samples, doing, len(samples)):
        if (image := _read(sample)) is not None:
            found = True
            yield sample, image
    if not found:
        raise FoveateError(NONE_READABLE)


def rollout_trace(steps: Steps, frame: Image, belief: Belief, truth: int) -> Trace:
    history = belief.history()
    return Trace.of(
        np.array([truth]),
        np.stack([step.outputs["logits"] for step in history], 1),
        np.array([[step.stop_score for step in history]]),
        np.array([[steps.geometry.scale(frame, box) for box in belief.boxes]]),
        np.reshape([box.fractions(frame) for box in belief.boxes], (1, len(belief.boxes), 4)),
    )


def measure_image(
    recognizer: Recognizer, photo: Image, truth: int, taus: Sequence[float]
) -> tuple[Trace, list[int], list[float]]:
    """The trace, the exit at each of the rising `taus`, and the time to reach each step.

    The loop really stops at each tau, and is resumed from there for the next one.
    """
    steps, stamps, exits = recognizer.steps, [time.perf_counter()], []
    frame = steps.geometry.region(photo).window(photo)
    belief = steps.glance_at_photo(frame)

    def stamp_before_fixating(_: object) -> None:
        stamps.append(time.perf_counter())

    for tau in (*taus, 1):
        belief, _ = observe(steps, frame, belief, tau, stamp_before_fixating)
        exits.append(len(belief.boxes))
    stamps.append(time.perf_counter())
    trace = rollout_trace(steps, frame, belief, truth)
    return trace, exits[:-1], [1000 * (stamp - stamps[0]) for stamp in stamps[1:]]


def listed_taus(recognizer: Recognizer, tau: float) -> list[float]:
    return sorted({tau, *LISTED_TAUS}) if recognizer.steps.geometry.max_fixations else [tau]


def measure(
    recognizer: Recognizer, samples: Sequence[Sample], tau: float, threads: int = 1
) -> Measured:
    taus = listed_taus(recognizer, tau)

    def one(sample: Sample) -> tuple[Trace, list[int], list[float]] | None:
        photo = _read(sample)
        return None if photo is None else measure_image(recognizer, photo, sample.label or 0, taus)

    rows = list(track(recognizer.each(one, samples, threads), "Evaluating", len(samples)))
    if not (found := list(filter(None, rows))):
        raise FoveateError(NONE_READABLE)
    traces, exits, times = zip(*found, strict=True)
    by_tau = dict(zip(taus, np.array(exits).T, strict=True))
    read = list(itertools.compress(samples, rows))
    return Measured(read, Trace.join(traces), by_tau, np.mean(times, axis=0).tolist())


def summarise(
    recognizer: Recognizer, measured: Measured, tau: float, unreadable: int = 0
) -> Evaluation:
    trace, gmacs = measured.trace, recognizer.step_gmacs

    def figures(exits: np.ndarray) -> tuple[float, float, float, float, float]:
        return (
            curves.percent(curves.at(trace.correct, exits)),
            curves.percent(curves.at(trace.top5, exits)),
            float(exits.mean()),
            curves.mean_cost(gmacs, exits),
            curves.mean_cost(measured.costs_ms, exits),
        )

    def shares(exits: np.ndarray) -> list[float]:
        return (np.bincount(exits, minlength=len(gmacs)) / len(exits)).tolist()

    chosen, scales = measured.exits[tau], [None, *trace.scales.mean(0).tolist()]
    right = curves.at(trace.correct, chosen)
    counts, hits = np.bincount(trace.truth), np.bincount(trace.truth, right)
    pairs = np.c_[trace.truth, curves.at(trace.predictions, chosen)][~right].tolist()
    mixed = Counter((recognizer.labels[truth], recognizer.labels[named]) for truth, named in pairs)
    rules = curves.stop_rule_curves(trace, gmacs) if len(gmacs) > 1 else {}
    return Evaluation(
        *figures(chosen),
        tau=tau,
        exits=shares(chosen),
        model=recognizer.description,
        images=len(chosen),
        unreadable=unreadable,
        steps=[StepFigures(*figures(np.full_like(chosen, n)), s) for n, s in enumerate(scales)],
        taus=[TauFigures(*figures(e), t, shares(e)) for t, e in measured.exits.items()],
        classes=[
            ClassFigures(recognizer.labels[index], int(count), float(100 * hits[index] / count))
            for index, count in enumerate(counts)
            if count
        ],
        areas={name: curves.area(curve) for name, curve in rules.items()},
        balanced=curves.balanced(right, trace.truth),
        majority=float(100 * counts.max() / len(chosen)),
        confusions=[Confusion(*pair, count) for pair, count in mixed.most_common()],
    )

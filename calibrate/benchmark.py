"""A recognizer and static networks, timed side by side from decoded frame to result."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from foveate.calibrate import evaluation
from foveate.calibrate.footprint import Footprint
from foveate.calibrate.video_benchmark import VideoBenchmark
from foveate.edge.errors import FoveateError
from foveate.edge.images import MEDIA_SUFFIXES, Image, find_files
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.video import sample_frames
from foveate.models import curves, folders, labelling
from foveate.models.annotations import label_files
from foveate.models.curves import Trace
from foveate.models.folders import Sample

# Each network gets a block of frames in turn: long enough to find its weights in the
# processor's cache, as it would on a camera, and short enough to share the machine's noise.
BLOCK_FRAMES, BLOCK_BYTES = 50, 2**28
VIDEO_FRAMES = 300
CURVE_FIXATIONS = (0, 0.05, 0.12, 0.5, 1, 2)
RESAMPLES = 200
CASCADE_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Difference(msgspec.Struct):
    points: float
    interval: float  # half-width of the paired 95% interval


class Comparison(msgspec.Struct):
    speedup: float
    top1: Difference | None


class Entry(msgspec.Struct):
    name: str
    tau: float | None  # None for a static network
    latency_ms: float
    fixations: float
    gmacs: float
    top1: float | None  # None without labels
    against: dict[str, Comparison] = {}


class StopRule(msgspec.Struct):
    area: float
    lead_of_learned: Difference


class Benchmark(msgspec.Struct):
    frames: int
    unreadable: int
    threads: int
    default_tau: float
    ours: list[Entry]
    baselines: list[Entry]
    stop_rules: dict[str, StopRule]
    # The `tau` of each is the confidence under which the second network is asked.
    cascade: list[Entry] = []
    footprint: Footprint | None = None
    video: VideoBenchmark | None = None  # the camera loop, where the data is a video


@dataclass
class Workload:
    """A labelled folder, a plain folder of images, or a video."""

    source: Path
    recognizer: Recognizer
    samples: list[Sample] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.source.is_dir():
            return
        paths = list(find_files(self.source, MEDIA_SUFFIXES))
        if not paths:
            raise FoveateError(f"{self.source} has no images or videos.")
        if all(path.parent == self.source for path in paths) and not label_files(self.source):
            self.samples = [Sample(path, None) for path in folders.pictures_in(self.source)]
        else:
            names = self.recognizer.labels, self.recognizer.label_ids
            self.samples, _ = labelling.evaluation_samples(self.source, *names)

    @property
    def labelled(self) -> bool:
        return bool(self.samples) and self.samples[0].label is not None

    def first(self, count: int) -> list[Image]:
        return [
            frame for _, frame in itertools.islice(self.frames("Measuring the footprint"), count)
        ]

    def frames(self, doing: str) -> Iterator[tuple[int | None, Image]]:
        if self.samples:
            pairs = evaluation.readable(self.samples, doing)
            return ((sample.label, image) for sample, image in pairs)
        return ((None, frame) for _, frame in sample_frames(self.source, 1000, VIDEO_FRAMES))


@dataclass
class _Contender:
    name: str
    recognizer: Recognizer
    tau: float | None
    rows: list[tuple[float, int, int, float]] = field(default_factory=list)

    def run(self, frames: list[Image]) -> None:
        self.recognizer.classify(frames[0], self.tau)
        results = (self.recognizer.classify(frame, self.tau) for frame in frames)
        self.rows += [
            (r.latency_ms, len(r.fixations), r.class_index, r.confidence) for r in results
        ]

    def correct(self, ours: Recognizer, truth: np.ndarray) -> np.ndarray:
        theirs = self.recognizer
        if theirs.labels != ours.labels:
            truth = np.array(folders.match_labels(ours.labels, theirs.labels, theirs.label_ids))[
                truth
            ]
        return np.array(self.rows)[:, 2] == truth

    def entry(self, correct: np.ndarray | None) -> Entry:
        latencies, fixations, *_ = np.array(self.rows).T
        gmacs = self.recognizer.step_gmacs
        return Entry(
            self.name,
            self.tau,
            float(latencies.mean()),
            float(fixations.mean()),
            curves.mean_cost(gmacs, fixations.astype(int)),
            None if correct is None else curves.percent(correct),
        )


def curve_taus(recognizer: Recognizer) -> list[float]:
    """Taus that spread over the curve, chosen from the bundle's table and not from these images."""
    rows = recognizer.table.rows
    wanted = CURVE_FIXATIONS if rows else ()
    return [min(rows, key=lambda row: abs(row.fixations - n)).tau for n in wanted]


def _blocks(items: Iterable[tuple[int | None, Image]]) -> Iterator[list[tuple[int | None, Image]]]:
    stream = iter(items)
    for first in stream:
        yield [first, *itertools.islice(stream, min(BLOCK_FRAMES, BLOCK_BYTES // first[1].nbytes))]


def benchmark(
    recognizer: Recognizer,
    baselines: dict[str, Recognizer],
    workload: Workload,
    taus: Sequence[float],
    curve: bool,
    cascade: Sequence[str] = (),
) -> Benchmark:
    """`cascade` names two of the `baselines`, the cheaper first."""
    default_tau = recognizer.table.default_tau
    chosen = sorted({default_tau, *taus, *(curve_taus(recognizer) if curve else ())})
    ours = [_Contender(recognizer.description, recognizer, tau) for tau in chosen]
    rivals = [_Contender(name, baseline, None) for name, baseline in baselines.items()]
    stages = [rivals[list(baselines).index(name)] for name in cascade]
    labels, traces, times = [], [], []
    for block in _blocks(workload.frames("Timing")):
        for contender in (*ours, *rivals):
            contender.run([frame for _, frame in block])
        for label, frame in block:
            labels.append(label)
            if curve and label is not None and recognizer.steps.geometry.max_fixations:
                trace, _, step_times = evaluation.measure_image(recognizer, frame, label, [])
                traces.append(trace)
                times.append(step_times)
    if not labels:
        raise FoveateError(f"{workload.source} has no frames.")

    def judged(contender: _Contender) -> tuple[Entry, np.ndarray | None]:
        correct = None if labels[0] is None else contender.correct(recognizer, np.array(labels))
        return contender.entry(correct), correct

    entries, rival_entries = list(map(judged, ours)), list(map(judged, rivals))
    for (entry, right), (rival, rival_right) in itertools.product(entries, rival_entries):
        difference = None
        if right is not None and rival_right is not None:
            difference = Difference(*curves.paired_difference(right, rival_right))
        entry.against[rival.name] = Comparison(rival.latency_ms / entry.latency_ms, difference)
    return Benchmark(
        frames=len(labels),
        unreadable=max(0, len(workload.samples) - len(labels)),
        threads=recognizer.threads,
        default_tau=default_tau,
        ours=[entry for entry, _ in entries],
        baselines=[entry for entry, _ in rival_entries],
        cascade=_cascade(stages, recognizer, labels) if stages and labels[0] is not None else [],
        stop_rules=_stop_rules(Trace.join(traces), np.mean(times, 0).tolist()) if traces else {},
    )


def _cascade(stages: list[_Contender], ours: Recognizer, labels: list) -> list[Entry]:
    """From each image's own times and answers in the two networks."""
    first, second = stages
    (first_ms, *_, confidence), (second_ms, *_) = np.array(first.rows).T, np.array(second.rows).T
    right = [stage.correct(ours, np.array(labels)) for stage in stages]
    gmacs = [stage.recognizer.step_gmacs[0] for stage in stages]

    def entry(least: float) -> Entry:
        share = float((is_asked := confidence < least).mean())
        latency_ms = float((first_ms + is_asked * second_ms).mean())
        top1, name = (
            curves.percent(np.where(is_asked, *right[::-1])),
            f"{first.name}, {second.name}",
        )
        return Entry(name, least, latency_ms, share, gmacs[0] + share * gmacs[1], top1)

    return list(map(entry, CASCADE_CONFIDENCES))


def _stop_rules(trace: Trace, costs: list[float]) -> dict[str, StopRule]:
    """Areas under the simulated curves, with intervals from resampling the images."""

    def areas(rows: np.ndarray) -> dict[str, float]:
        rules = curves.stop_rule_curves(trace.take(rows), costs)
        return {name: curves.area(curve) for name, curve in rules.items()}

    count = len(trace.truth)
    whole = areas(np.arange(count))
    resampled = list(map(areas, np.random.default_rng(0).integers(count, size=(RESAMPLES, count))))
    spreads = {name: np.std([a["learned"] - a[name] for a in resampled]) for name in whole}
    return {
        name: StopRule(area, Difference(whole["learned"] - area, 1.96 * float(spreads[name])))
        for name, area in whole.items()
    }

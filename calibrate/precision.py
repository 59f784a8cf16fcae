"""Chooses each graph's precision by trial: INT8 stays only where it is faster and accurate."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.calibrate import int8
from foveate.edge.geometry import Geometry
from foveate.edge.images import Image, read_image
from foveate.edge.ort_backend import OrtBackend, OrtGraph
from foveate.edge.progress import log, track
from foveate.edge.steps import GLANCE, Steps, Tensors, observe
from foveate.models.backend import graph_inputs

MOST_POINTS_LOST = 1.0
RANGE_IMAGES = 16
TIMED_RUNS = 12


class Choice(NamedTuple):
    path: Path
    precision: str


def _quantized(path: Path, method: str, examples: list[Tensors]) -> Choice:
    target = path.with_name(path.name.replace(int8.FLOAT, method))
    if method == int8.DYNAMIC:
        int8.dynamic(path, target)
    else:
        int8.static(path, target, examples)
    return Choice(target, method)


def without_trial(exported: dict[str, Path]) -> dict[str, Choice]:
    """Dynamic INT8 wherever it applies. For networks that are known to pass the trial."""
    return {
        graph: _quantized(path, int8.DYNAMIC, [])
        if int8.DYNAMIC in int8.methods(path)
        else Choice(path, int8.FLOAT)
        for graph, path in exported.items()
    }


def _milliseconds(graphs: list[OrtGraph], example: Tensors) -> np.ndarray:
    """The best of several turns each, in CPU time, which other programs disturb least."""

    def once(graph: OrtGraph) -> float:
        started = time.thread_time()
        graph(example)
        return 1000 * (time.thread_time() - started)

    return np.min([[once(graph) for graph in graphs] for _ in range(TIMED_RUNS)], axis=0)


class Trial:
    """Compares other precisions with float, on the same frames and the same crops."""

    def __init__(self, graphs: dict[str, OrtGraph], geometry: Geometry, paths: list[Path]) -> None:
        self.geometry, self.paths = geometry, paths
        steps = Steps(OrtBackend(graphs), geometry)
        self.reference = [
            observe(steps, frame, steps.glance(frame), tau=1)[0].history()
            for frame in track(self.frames(), "Running in float", len(paths))
        ]

    def frames(self) -> Iterator[Image]:
        return (self.geometry.region(photo).window(photo) for photo in map(read_image, self.paths))

    def points_lost(self, graphs: dict[str, OrtGraph], depth: int) -> float:
        """At the worst of the first steps: the accuracy given up, by the float model's own odds.

        This needs no labels, and a swap between two equally likely classes costs nothing.
        """
        steps, losses = Steps(OrtBackend(graphs), self.geometry), []
        for frame, wanted in zip(self.frames(), self.reference, strict=True):
            belief = steps.glance(frame)
            for earlier in wanted[:depth]:
                belief = steps.fixate(frame, belief, earlier.aim)
            pairs = zip((b.probabilities for b in wanted), belief.history(), strict=False)
            losses.append([p.max() - p[found.probabilities.argmax()] for p, found in pairs])
        return 100 * float(np.mean(losses, axis=0).max())


def by_trial(exported: dict[str, Path], geometry: Geometry, paths: list[Path]) -> dict[str, Choice]:
    """Each trial includes the earlier choices, so the limit holds for all of them together."""
    chosen = {graph: Choice(path, int8.FLOAT) for graph, path in exported.items()}
    graphs = {graph: OrtGraph(path) for graph, path in exported.items()}
    trial = Trial(graphs, geometry, paths)
    frames = list(islice(trial.frames(), RANGE_IMAGES))
    examples = graph_inputs(Steps(OrtBackend(graphs), geometry), frames)
    for graph, path in exported.items():
        depth = 0 if graph == GLANCE else geometry.max_fixations
        for method in int8.methods(path):
            choice = _quantized(path, method, examples[graph])
            candidate = OrtGraph(choice.path)
            before, after = _milliseconds([graphs[graph], candidate], examples[graph][0])
            verdict = "no faster"
            if after < before:
                lost = trial.points_lost(graphs | {graph: candidate}, depth)
                verdict = f"{lost:.2f} points lost: too many"
                if lost <= MOST_POINTS_LOST:
                    chosen[graph], graphs[graph] = choice, candidate
                    verdict = f"{lost:.2f} points lost: kept"
            log.info("%s as %s: %.1f ms against %.1f, %s", graph, method, after, before, verdict)
    return chosen

"""A model that is ready to classify, and what it answers."""

import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foveate.edge.backends.loading import load
from foveate.edge.bundle import TauTable, open_bundle
from foveate.edge.errors import FoveateError
from foveate.edge.images import Image, check_image, read_image
from foveate.edge.records import Guess, Result, StopReason
from foveate.edge.steps import Belief, Steps, cumulative_costs, observe

TOP_LABELS = 5
MAX_THREADS = 256


def check_tau(tau: float) -> float:
    if not 0 <= tau <= 1:
        raise FoveateError(f"tau must be between 0 and 1, not {tau}.")
    return tau


@dataclass(frozen=True)
class Recognizer:
    steps: Steps
    labels: list[str]
    label_ids: list[str]
    table: TauTable
    gmacs: dict[str, float]  # of each graph
    description: str
    threads: int = 1
    backend: str = "torch"
    precisions: dict[str, str] = field(default_factory=dict)  # of each graph

    @classmethod
    def from_bundle(
        cls, folder: Path, threads: int = 1, backend: str = "auto", precision: str | None = None
    ) -> "Recognizer":
        if not 1 <= threads <= MAX_THREADS:
            raise FoveateError(f"threads must be between 1 and {MAX_THREADS}, not {threads}.")
        bundle = open_bundle(folder)
        manifest, (variant, graphs, runtime) = (
            bundle.manifest,
            load(bundle, backend, precision, threads),
        )
        return cls(
            Steps(graphs, manifest.geometry),
            manifest.labels,
            manifest.label_ids,
            variant.table,
            {name: graph.gmacs for name, graph in variant.graphs.items()},
            f"{manifest.description} ({variant.name})",
            threads,
            runtime.name,
            {name: graph.precision for name, graph in variant.graphs.items()},
        )

    @property
    def step_gmacs(self) -> list[float]:
        """Of stopping after 0, 1, ... fixations."""
        return cumulative_costs(self.steps.geometry, self.gmacs)

    def tau_or_default(self, tau: float | None) -> float:
        return self.table.default_tau if tau is None else check_tau(tau)

    def classify(self, image: object, tau: float | None = None) -> Result:
        """Classify a path, a PIL image, or a uint8 RGB array of shape (height, width, 3)."""
        tau = self.tau_or_default(tau)
        photo = _as_image(image)
        started = time.perf_counter()
        region = self.steps.geometry.region(photo)
        frame = region.window(photo)
        belief, reason = observe(self.steps, frame, self.steps.glance(frame), tau)
        return self.result(frame, belief, reason, tau, started, region[:2])

    def result(
        self,
        frame: Image,
        belief: Belief,
        reason: StopReason,
        tau: float,
        started: float,
        origin: tuple[int, int] = (0, 0),
    ) -> Result:
        probabilities = belief.probabilities
        count = min(TOP_LABELS, len(probabilities))
        best = np.argpartition(probabilities, -count)[-count:].tolist()
        top = sorted(
            (Guess(self.labels[index], index, float(probabilities[index])) for index in best),
            key=lambda guess: (-guess.confidence, guess.class_index),
        )
        return Result(
            time=time.time(),
            label=top[0].label,
            class_index=top[0].class_index,
            confidence=top[0].confidence,
            top=top,
            fixations=[box.shifted(*origin) for box in belief.boxes],
            scales=[self.steps.geometry.scale(frame, box) for box in belief.boxes],
            stop_scores=[step.stop_score for step in belief.history()],
            stop_reason=reason,
            tau=tau,
            latency_ms=1000 * (time.perf_counter() - started),
        )


def _as_image(image: object) -> Image:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if "PIL.Image" in sys.modules:  # optional, and already imported by anyone who passes one
        from PIL import Image as pil
        from PIL import ImageOps

        if isinstance(image, pil.Image):
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # convert() would clip these to white
                upright = pil.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    return check_image(image)

"""A model that is ready to classify, and what it answers."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image, Photo, check_image
from foveate.edge.parallel import Item, Outcome, in_parallel
from foveate.edge.records import MIN_CONFIDENCE, UNCERTAIN, Guess, Result, StopReason
from foveate.edge.runtime.backends.loading import load
from foveate.edge.runtime.bundle import TauTable, open_bundle
from foveate.edge.runtime.geometry import Box
from foveate.edge.runtime.steps import Belief, Steps, Veto, cumulative_costs, observe

TOP_LABELS = 5
MAX_THREADS = 256


def check_tau(tau: float) -> float:
    if not 0 <= tau <= 1:
        raise FoveateError(f"tau must be between 0 and 1, not {tau}.")
    return tau


def check_threads(threads: int) -> None:
    if not 1 <= threads <= MAX_THREADS:
        raise FoveateError(f"threads must be between 1 and {MAX_THREADS}, not {threads}.")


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
    groups: dict[str, list[int]] = field(default_factory=dict)
    batch: int = 1  # observations that are best made together

    @classmethod
    def from_bundle(
        cls,
        folder: Path,
        threads: int = 1,
        backend: str = "auto",
        precision: str | None = None,
        lazily: bool = False,
    ) -> "Recognizer":
        """If `lazily`, a graph may be opened and checked only when it is first run."""
        check_threads(threads)
        bundle = open_bundle(folder)
        manifest, (variant, graphs, runtime) = (
            bundle.manifest,
            load(bundle, backend, precision, threads, lazily),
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
            manifest.groups,
            runtime.batch,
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
        if not isinstance(image, str | os.PathLike):
            return self._classify(_as_image(image), tau)
        photo = Photo(Path(image))
        return self._classify_shrunk(photo, tau) or self._classify(photo.decode(), tau)

    def _classify(self, photo: Image, tau: float, veto: Veto | None = None) -> Result:
        started = time.perf_counter()
        region = self.steps.geometry.region(photo)
        frame = region.window(photo)
        belief, reason = observe(self.steps, frame, self.steps.glance_at_photo(frame), tau, veto)
        boxes = [box.shifted(*region[:2]) for box in belief.boxes]
        scales = [self.steps.geometry.scale(frame, box) for box in belief.boxes]
        return self.result(belief, boxes, scales, reason, tau, started)

    def _classify_shrunk(self, photo: Photo, tau: float) -> Result | None:
        """A large file, decoded at a half or less. None once a fixation needs finer pixels."""
        geometry, (shorter, longer) = self.steps.geometry, photo.sides or (0, 0)
        if (shrink := photo.shrink_to(geometry.shorter_side_needed)) == 1:
            return None
        small = photo.decode(shrink)
        frame = geometry.region(small).window(small)

        def too_coarse(belief: Belief) -> StopReason | None:
            side = geometry.place(frame, belief.aim).side * (geometry.detail_ratio or 1)
            return "budget" if side < geometry.crop_size else None

        if (result := self._classify(small, tau, too_coarse)).stop_reason == "budget":
            return None
        size = (longer, shorter) if small.shape[1] >= small.shape[0] else (shorter, longer)
        boxes = np.minimum(shrink * np.reshape(result.fixations, (-1, 4)), size * 2).astype(int)
        return msgspec.structs.replace(result, fixations=[Box(*box) for box in boxes.tolist()])

    def each(
        self, work: Callable[[Item], Outcome], items: Iterable[Item], threads: int
    ) -> Iterator[Outcome]:
        """In order. On a CPU, an image for each thread is faster than threads on each image."""
        check_threads(threads)
        return (
            in_parallel(work, items, threads)
            if threads > 1 and self.backend == "cpu"
            else map(work, items)
        )

    def result(
        self,
        belief: Belief,
        fixations: Sequence[Box],
        scales: Sequence[float],
        reason: StopReason,
        tau: float,
        started: float,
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
            familiarity=belief.familiarity,
            state=top[0].label if top[0].confidence >= MIN_CONFIDENCE else UNCERTAIN,
            top=top,
            fixations=[*fixations],
            scales=list(scales),
            stop_scores=[step.stop_score for step in belief.history()],
            stop_reason=reason,
            tau=tau,
            latency_ms=1000 * (time.perf_counter() - started),
        )


def _as_image(image: object) -> Image:
    if "PIL.Image" in sys.modules:  # optional, and already imported by anyone who passes one
        from PIL import Image as pil
        from PIL import ImageOps

        if isinstance(image, pil.Image):
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # convert() would clip these to white
                upright = pil.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    return check_image(image)

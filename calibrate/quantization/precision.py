"""Chooses, layer by layer, what one graph keeps in float."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.calibrate.quantization import half, int8, trial
from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.fusing import fuse_gelu
from foveate.calibrate.quantization.layers import find_layers, watch_layers
from foveate.calibrate.quantization.smoothing import smooth
from foveate.calibrate.quantization.static import in_static_int8
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import log, track
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.steps import Tensors

FLOAT, HALF, DYNAMIC, STATIC = "float", "fp16", "int8-dynamic", "int8-static"
TIMED_RUNS = 15
WORTHWHILE = 0.9  # of the time before
HALF_EXAMPLES, SMOOTHING_EXAMPLES = 16, 48
LEAST_INT8_SHARE = 0.25  # of the candidates' work


class Choice(NamedTuple):
    content: bytes
    precision: str
    int8_share: float = 0.0  # of the large layers' multiply-adds
    for_tensorrt: bool = False

    def open(self) -> OrtGraph:
        return OrtGraph(self.content, simulated=self.for_tensorrt)


def _editable(path: Path, for_tensorrt: bool) -> Editable:
    return Editable(path) if for_tensorrt else fuse_gelu(Editable(path))


def in_float(path: Path, for_tensorrt: bool) -> Choice:
    return Choice(_editable(path, for_tensorrt).serialize(), FLOAT)


def in_dynamic_int8(path: Path, examples: list[Tensors]) -> Choice:
    """Wherever it applies, for networks that are known to bear it. `examples` may be none."""
    graph = fuse_gelu(Editable(path))
    calibrated = _calibrated(graph, int8.PRODUCTS, examples) if examples else None
    rewriter = calibrated or int8.Rewriter(graph, int8.PRODUCTS, {})
    return _choice(rewriter, {layer.output for layer in rewriter.layers})


def _calibrated(
    graph: Editable, scheme: int8.Scheme, examples: list[Tensors]
) -> int8.Rewriter | None:
    if not (layers := int8.candidates(graph, scheme)):
        return None
    activities = watch_layers(
        graph, layers, examples[:: max(1, len(examples) // SMOOTHING_EXAMPLES)]
    )
    graph = smooth(graph, {layer.output for layer in layers}, activities, scheme.weight_levels)
    activities = watch_layers(graph, int8.candidates(graph, scheme), examples, sample=True)
    return int8.Rewriter(graph, scheme, activities)


def _choice(rewriter: int8.Rewriter, chosen: set[str], graph: Editable | None = None) -> Choice:
    layers = find_layers(rewriter.graph)
    ours = [layer for layer in layers if layer.output in chosen]
    share = sum(layer.macs for layer in ours) / max(sum(layer.macs for layer in layers), 1)
    content = (graph or rewriter.rewrite(chosen)).serialize()
    return Choice(
        content,
        (STATIC if rewriter.scheme.symmetric else DYNAMIC) if ours else FLOAT,
        share,
        rewriter.scheme.symmetric,
    )


def milliseconds(choices: list[Choice], example: Tensors) -> np.ndarray:
    """The best of several turns each, in CPU time, which other programs disturb least."""
    graphs = [choice.open() for choice in choices]

    def once(graph: OrtGraph) -> float:
        started = time.thread_time()
        graph(example)
        return 1000 * (time.thread_time() - started)

    return np.min([[once(graph) for graph in graphs] for _ in range(TIMED_RUNS)], axis=0)


@dataclass
class Chooser:
    path: Path
    trial: trial.Trial
    for_tensorrt: bool = False
    may_split: bool = True  # into layers in INT8 and sensitive ones in float
    _known_noises: dict[int8.Scheme, dict[str, float]] = field(default_factory=dict)

    def _graph(self) -> Editable:
        """Read anew each time, since all the graphs together would fill a laptop's memory."""
        return _editable(self.path, self.for_tensorrt)

    def in_float(self) -> Choice:
        return in_float(self.path, self.for_tensorrt)

    def in_half(self) -> Choice:
        if not (layers := half.trunk(graph := self._graph())):
            return self.in_float()
        return Choice(half.to_half(graph, layers, self._risky).serialize(), HALF)

    @cached_property
    def _risky(self) -> set[str]:
        examples = self.trial.examples
        return half.risky_tensors(
            self._graph(), examples[:: max(1, len(examples) // HALF_EXAMPLES)]
        )

    def fastest_here(self, allowance: float) -> Choice:
        best = self.in_float()
        best = self.in_int8(int8.PRODUCTS, allowance, rival=best) or best
        return self.in_static_int8(allowance, rival=best) or best

    def _is_faster(self, choice: Choice, rival: Choice, said: str) -> bool:
        before, after = milliseconds([rival, choice], self.trial.examples[0])
        if after > WORTHWHILE * before:
            log.info("%s take %.2f ms against %.2f: no gain", said, after, before)
        return after <= WORTHWHILE * before

    def _risk(self, choice: Choice, allowance: float, said: str) -> tuple[float, float]:
        """The points that it would lose, and those that it may."""
        lost = self.trial.points_lost(choice.open())
        earned = allowance * choice.int8_share  # a small saving must not cost much
        log.info("%s put %.2f points at risk, of %.2f allowed", said, lost, earned)
        return lost, earned

    def in_static_int8(self, allowance: float, rival: Choice | None = None) -> Choice | None:
        """A convolutional graph's convolutions, all or none."""
        if not (allowance and int8.is_convolutional(graph := self._graph())):
            return None
        layers, said = find_layers(graph), f"{self.trial.name}: its convolutions in {STATIC}"
        ours = {layer.output: layer.macs for layer in layers if layer.is_convolution}
        share = sum(ours.values()) / sum(layer.macs for layer in layers)
        choice = Choice(in_static_int8(graph, list(ours), self.trial.examples), STATIC, share)
        if rival and not self._is_faster(choice, rival, said):
            return None
        lost, earned = self._risk(choice, allowance, said)
        return choice if lost <= earned else None

    def in_int8(
        self, scheme: int8.Scheme, allowance: float, rival: Choice | None = None
    ) -> Choice | None:
        """With as many layers as lose no more than their share of `allowance` points, if enough do.

        With a `rival`, it must also be faster than that on this machine.
        """
        if not allowance or not (
            rewriter := _calibrated(self._graph(), scheme, self.trial.examples)
        ):
            return None
        layers, name = rewriter.layers, self.trial.name
        chosen, noises = {layer.output for layer in layers}, self._known_noises.get(scheme)
        work = {layer.output: layer.macs for layer in layers}
        while sum(work[layer] for layer in chosen) >= LEAST_INT8_SHARE * sum(work.values()):
            choice = _choice(rewriter, chosen)
            said = f"{name}: {len(chosen)} of {len(layers)} layers in {choice.precision}"
            if rival and not self._is_faster(choice, rival, said):
                return None
            lost, earned = self._risk(choice, allowance, said)
            if lost <= earned:
                return self._with_half(rewriter, chosen) if scheme.symmetric else choice
            if not self.may_split:
                return None
            noises = self._known_noises[scheme] = noises or self._noises(rewriter)
            # The loss grows with the summed noise, so that says how much of it has to go.
            kept_noise = sum(noises[layer] for layer in chosen) * min(earned / lost, 0.85)
            for layer in sorted(chosen, key=lambda n: (-noises[n] / work[n] ** 0.5, n)):
                chosen.remove(layer)
                if sum(noises[layer] for layer in chosen) <= kept_noise:
                    break
        return None

    def _noises(self, rewriter: int8.Rewriter) -> dict[str, float]:
        """What each layer adds to the outputs' error, when it alone is in INT8."""
        cases, names = self.trial.few(), [layer.output for layer in rewriter.layers]

        def alone(name: str) -> float:
            return self.trial.noise(_choice(rewriter, {name}).open(), cases)

        doing = f"{self.trial.name}: measuring each layer's sensitivity"
        found = track(in_parallel(alone, names, most_threads=2), doing, len(names))
        return dict(zip(names, found, strict=True))

    def _with_half(self, rewriter: int8.Rewriter, chosen: set[str]) -> Choice:
        graph = half.to_half(rewriter.rewrite(chosen), half.trunk(self._graph()), self._risky)
        return _choice(rewriter, chosen, graph)

"""Replays a bundle's reference inputs. A graph can build cleanly and still compute wrongly."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.edge.errors import BundleError
from foveate.edge.runtime.steps import Backend, Tensors

AIM_TOLERANCE = 0.1  # of the frame or of the scale, whatever the precision
STOP_RANGE = 4.0


class Case(NamedTuple):
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]


Reference = dict[str, list[Case]]


def record(backend: Backend, inputs: Mapping[str, Sequence[Tensors]]) -> Reference:
    return {
        graph: [Case(dict(each), dict(backend.run(graph, each))) for each in examples]
        for graph, examples in inputs.items()
    }


def read_reference(path: Path, only: str | None = None) -> Reference:
    cases: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(lambda: Case({}, {})))
    with np.load(path) as stored:
        for key in stored.files:
            graph, number, side, tensor = key.split(".")
            if only in (None, graph):
                cases[graph][number][side == "out"][tensor] = stored[key]
    return {graph: list(numbered.values()) for graph, numbered in cases.items()}


def write_reference(path: Path, reference: Reference) -> None:
    tensors: dict = {
        f"{graph}.{number}.{side}.{name}": value
        for graph, cases in reference.items()
        for number, case in enumerate(cases)
        for side, values in zip(("in", "out"), case, strict=True)
        for name, value in values.items()
    }
    np.savez_compressed(path, **tensors)


def mismatch(found: np.ndarray, wanted: np.ndarray) -> float:
    """The error's size as a share of the spread of `wanted`. Unrelated tensors give 1 or more."""
    found = np.asarray(found, np.float64)
    if found.shape != wanted.shape or not np.isfinite(found).all():
        return np.inf
    spread = max(float(wanted.std()), 1 if wanted.size > 1 else STOP_RANGE)
    return float(np.sqrt(np.square(found - wanted).mean())) / spread


def _aim_distance(found: np.ndarray, wanted: np.ndarray) -> float:
    if mismatch(found, wanted) == np.inf:
        return np.inf
    return float((np.abs(np.asarray(found) - wanted) / np.maximum(wanted, 1)).max())


def mismatches(found: list[Tensors], cases: list[Case]) -> dict[str, float]:
    """Of each output, its mean over the cases. A near tie may move one aim, so the least counts."""

    def error(name: str) -> float:
        pairs = [(f[name], case.outputs[name]) for f, case in zip(found, cases, strict=True)]
        if name == "aim":
            return min(_aim_distance(*pair) for pair in pairs)
        return float(np.mean([mismatch(*pair) for pair in pairs]))

    return {name: error(name) for name in cases[0].outputs}


def check(backend: Backend, reference: Reference, tolerances: Mapping[str, float]) -> None:
    for graph, tolerance in tolerances.items():
        if not (cases := reference.get(graph)):
            raise BundleError(f"there are no reference inputs for {graph}")
        found = [backend.run(graph, case.inputs) for case in cases]
        for name, error in mismatches(found, cases).items():
            allowed = AIM_TOLERANCE if name == "aim" else tolerance
            if not error <= allowed:
                raise BundleError(
                    f"{graph} gives the wrong {name} on the reference inputs "
                    f"(an error of {error:.0%}, where {allowed:.0%} is allowed)"
                )

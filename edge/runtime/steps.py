"""The step contract, and the one loop that every preset, backend and command goes through."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from foveate.edge.errors import BundleError
from foveate.edge.lazy_images import AnyImage
from foveate.edge.records import StopReason
from foveate.edge.runtime.geometry import Aim, Box, Geometry

Tensors = Mapping[str, np.ndarray]
Graph = Callable[[Tensors], Tensors]
GLANCE, ENCODE, FEATURES = "glance", "encode", "features"
READ_BY_HOST = ("logits", "stop", "aim", "familiarity")


def head_name(index: int) -> str:
    return f"head{index + 1}"


def graph_names(geometry: Geometry) -> list[str]:
    heads = [head_name(index) for index in range(geometry.max_fixations)]
    return [GLANCE, ENCODE, *heads] if heads else [GLANCE]


def output_name(name: str) -> str:
    """An ONNX graph cannot give an output the name of an input, so such outputs have a prefix."""
    return name.removeprefix("next_")


def cumulative_costs(geometry: Geometry, per_graph: Mapping[str, float]) -> list[float]:
    """The cost of stopping after 0, 1, ... fixations, from the cost of each graph."""
    costs = [per_graph[GLANCE]]
    encodes = 2 if geometry.detail_ratio else 1
    for index in range(geometry.max_fixations):
        costs.append(costs[-1] + encodes * per_graph[ENCODE] + per_graph[head_name(index)])
    return costs


class Backend(Protocol):
    def run(self, graph: str, inputs: Tensors) -> Tensors:
        """Run one graph on a batch of one. Inputs that the graph does not take are ignored.

        Only the outputs in `READ_BY_HOST` are sure to be arrays; the rest may stay on a GPU.
        """


@dataclass(frozen=True)
class Graphs:
    """A backend that has each of its graphs ready."""

    graphs: Mapping[str, Graph]

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        return self.graphs[graph](inputs)


def chained(encoder: Graph, classifier: Graph | None) -> Graph:
    """One step from two files, so that a new classifier leaves the large encoder as it is."""
    if classifier is None:
        return encoder

    def run(inputs: Tensors) -> Tensors:
        encoded = encoder(inputs)
        return {FEATURES: encoded[FEATURES], **classifier({**inputs, **encoded})}

    return run


@dataclass(frozen=True)
class Belief:
    """What is known after the glance and the fixations in `boxes`."""

    outputs: Tensors
    boxes: tuple[Box, ...] = ()
    earlier: "Belief | None" = None

    @cached_property
    def stop_score(self) -> float:
        logit = float(self.outputs["stop"].item())
        if math.isnan(logit):
            raise BundleError("The model's output is not a number. Quantize it again.")
        # Bounded, so that tau 1 never stops early and tau 0 always does.
        return 1 / (1 + math.exp(-min(max(logit, -30), 30)))

    @property
    def familiarity(self) -> float:
        """The probability that the model has a class for what it sees. 1 if it cannot tell."""
        return float(self.outputs["familiarity"].item()) if "familiarity" in self.outputs else 1.0

    @cached_property
    def softmax(self) -> np.ndarray:
        """Each class's probability, given that the subject is of one of them."""
        logits = self.outputs["logits"][0]
        weights = np.exp(logits - logits.max())
        return weights / weights.sum()

    @cached_property
    def probabilities(self) -> np.ndarray:
        """They add up to the familiarity."""
        return self.familiarity * self.softmax

    @property
    def aim(self) -> Aim:
        return Aim(*self.outputs["aim"][0].tolist())

    def history(self) -> list["Belief"]:
        return [*self.earlier.history(), self] if self.earlier else [self]


def _row(*values: float) -> np.ndarray:
    return np.array([values], np.float32)


@dataclass(frozen=True)
class Steps:
    """Cuts what each graph needs from the full-resolution frame, and runs it."""

    backend: Backend
    geometry: Geometry

    def glance(self, frame: AnyImage) -> Belief:
        inputs = {
            "overview": self.geometry.view(frame)[None],
            "base": _row(*self.geometry.base(frame)),
        }
        return Belief(self.backend.run(GLANCE, inputs))

    def glance_at_photo(self, photo: AnyImage) -> Belief:
        """It may take only the centre. Fixations can still go anywhere."""
        if (centre := self.geometry.centre(photo)) is None:
            return self.glance(photo)
        belief = self.glance(centre.window(photo))
        return Belief(
            {**belief.outputs, "aim": _row(*self.geometry.beyond(centre, belief.aim, photo))}
        )

    def fixate(self, frame: AnyImage, belief: Belief, aim: Aim | None = None) -> Belief:
        box = self.geometry.place(frame, aim or belief.aim)
        inputs = {
            "tokens": self._encode(frame, box, belief.outputs.get("context")),
            "box": _row(*box.fractions(frame)),
            "base": _row(*self.geometry.base(frame)),
            "state": belief.outputs["state"],
        }
        if self.geometry.detail_ratio:
            inner = box.inner(self.geometry.detail_ratio)
            inputs["detail"] = self._encode(frame, inner, belief.outputs.get("detail_context"))
        outputs = self.backend.run(head_name(len(belief.boxes)), inputs)
        return Belief(outputs, (*belief.boxes, box), belief)

    def _encode(self, frame: AnyImage, box: Box, context: np.ndarray | None) -> np.ndarray:
        inputs = {
            "crop": self.geometry.cut(frame, box)[None],
            "scale": _row(self.geometry.scale(frame, box)),
        }
        if context is not None:
            inputs["context"] = context
        return self.backend.run(ENCODE, inputs)["tokens"]


Veto = Callable[[Belief], StopReason | None]


def stop_reason(belief: Belief, geometry: Geometry, tau: float) -> StopReason | None:
    """The stop rule. None where it asks for another fixation."""
    if len(belief.boxes) >= geometry.max_fixations:
        return "last_step"
    return "tau" if belief.stop_score >= tau else None


def observe(
    steps: Steps, frame: AnyImage, belief: Belief, tau: float, veto: Veto | None = None
) -> tuple[Belief, StopReason]:
    """Fixate until the stop score reaches tau, the steps run out, or `veto` gives a reason."""
    while not (reason := stop_reason(belief, steps.geometry, tau) or (veto and veto(belief))):
        belief = steps.fixate(frame, belief)
    return belief, reason

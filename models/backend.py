"""A torch model behind the device's step loop, and what each of its graphs costs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from foveate.edge.images import Image
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import (
    ENCODE,
    FEATURES,
    GLANCE,
    Backend,
    Steps,
    Tensors,
    graph_names,
    observe,
)
from foveate.models.contract import Refittable, StepModel

# Milliseconds a GMAC on one desktop core in a bundle: matrix products with weights run in
# INT8, convolutions and attention in float. Only ratios of the resulting estimates are used.
MS_PER_GMAC = {"convolution": 17.0, "bmm": 7.0}
INT8_MS_PER_GMAC = 3.6
MS_PER_GRAPH = 0.5  # cutting its input, and the call
ENCODER, CLASSIFIER = "-encoder", "-classifier"  # after the name of a graph that has these parts
PARTS: dict[str, Callable[[Refittable, dict[str, Tensor]], dict[str, Tensor]]] = {
    GLANCE + ENCODER: lambda model, given: model.glance_features(given["overview"]),
    GLANCE + CLASSIFIER: lambda model, given: model.classify_glance(**given).exported(),
    ENCODE + ENCODER: lambda model, given: {FEATURES: model.crop_features(**given)},
    ENCODE + CLASSIFIER: lambda model, given: {"tokens": model.classify_crop(given[FEATURES])},
}


def call(model: StepModel, graph: str, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    if graph == GLANCE:
        return model.glance(**inputs).exported()
    if graph == ENCODE:
        return {"tokens": model.encode(**inputs)}
    if isinstance(model, Refittable) and graph in PARTS:
        return PARTS[graph](model, inputs)
    heads = graph_names(model.spec.geometry)[2:]
    return model.head(heads.index(graph), **inputs).exported()


@dataclass(frozen=True)
class TorchBackend:
    model: StepModel

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        device = next(self.model.parameters()).device
        tensors = {name: torch.tensor(value, device=device) for name, value in inputs.items()}
        with torch.no_grad():
            outputs = call(self.model, graph, tensors)
        return {name: value.detach().float().cpu().numpy() for name, value in outputs.items()}


@dataclass
class Recorder:
    """Keeps the inputs that each graph meets in rollouts."""

    backend: Backend
    inputs: dict[str, list[Tensors]] = field(default_factory=dict)

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        self.inputs.setdefault(graph, []).append(inputs)
        return self.backend.run(graph, inputs)


def graph_inputs(steps: Steps, frames: Iterable[Image]) -> dict[str, list[Tensors]]:
    recorder = Recorder(steps.backend)
    recorded = Steps(recorder, steps.geometry)
    for frame in frames:
        observe(recorded, frame, recorded.glance(frame), tau=1)
    return recorder.inputs


def torch_steps(model: StepModel) -> Steps:
    return Steps(TorchBackend(model.eval()), model.spec.geometry)


def graph_costs(model: StepModel) -> tuple[dict[str, float], dict[str, float]]:
    """Each graph's GMACs, and its estimated milliseconds."""
    steps = torch_steps(model)
    gmacs, milliseconds = {}, {}
    for graph, inputs in graph_inputs(steps, [np.zeros((64, 64, 3), np.uint8)]).items():
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            steps.backend.run(graph, inputs[0])
        counts = {op.__name__: n / 2e9 for op, n in counter.get_flop_counts()["Global"].items()}
        gmacs[graph] = sum(counts.values())
        milliseconds[graph] = MS_PER_GRAPH + sum(
            count * MS_PER_GMAC.get(kind, INT8_MS_PER_GMAC) for kind, count in counts.items()
        )
    return gmacs, milliseconds


def torch_recognizer(model: StepModel, table: TauTable) -> Recognizer:
    spec = model.spec
    gmacs, _ = graph_costs(model)
    description = f"{spec.summary()} (torch)"
    facts = spec.labels, spec.label_ids, table, gmacs, description
    return Recognizer(torch_steps(model), *facts, groups=spec.groups)

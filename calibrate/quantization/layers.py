"""The layers that are worth quantizing, and what passes through them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from foveate.calibrate.quantization.editing import Editable, attribute
from foveate.edge.parallel import in_parallel
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.steps import Tensors

NARROW = 64  # probes, gates and small classifiers cost nothing in float
SAMPLED_ROWS = 3072


class Layer(NamedTuple):
    """A convolution or a matrix product, with its bias."""

    nodes: list[NodeProto]
    source: str
    output: str  # which also names the layer
    weight: np.ndarray  # [outputs, inputs of one group, *kernel]
    bias: np.ndarray
    macs: int

    @property
    def is_convolution(self) -> bool:
        return self.weight.ndim > 2

    @property
    def is_pointwise(self) -> bool:
        """A convolution that is one matrix product."""
        plain = self.groups == 1 and max(attribute(self.nodes[0], "strides", [1])) == 1
        return (
            self.weight.shape[2:] == (1, 1)
            and plain
            and not any(attribute(self.nodes[0], "pads", []))
        )

    @property
    def axis(self) -> int:
        """Of the channels, in its input and its output."""
        return 1 if self.is_convolution else -1

    @property
    def groups(self) -> int:
        return attribute(self.nodes[0], "group", 1)

    def grouped(self, weight: np.ndarray) -> np.ndarray:
        """As [groups, outputs, inputs, kernel]."""
        return weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1)

    def by_input(self, values: np.ndarray) -> np.ndarray:
        """One value for each input channel, shaped to multiply a `grouped` weight."""
        return values.reshape(self.groups, 1, -1, 1)

    def by_channel(self, values: np.ndarray) -> np.ndarray:
        """Shaped to multiply its input or output."""
        return values.reshape(-1, *[1] * (self.weight.ndim - 2))

    def build(
        self, graph: Editable, into: list[NodeProto], source: str, weight: str, bias: str, out: str
    ) -> str:
        """`weight` is laid out as `stored` gives it."""
        if not self.is_convolution:
            product = graph.make(into, "MatMul", [source, weight], graph.name(like=self.output))
            return graph.make(into, "Add", [product, bias], out)
        output = graph.make(into, "Conv", [source, weight, bias], out)
        into[-1].attribute.extend(self.nodes[0].attribute)
        return output

    def stored(self, weight: np.ndarray) -> np.ndarray:
        return weight if self.is_convolution else np.ascontiguousarray(weight.T)


def find_layers(graph: Editable) -> list[Layer]:
    found, after = [], graph.sole_consumers()
    for node in graph.nodes:
        if node.op_type not in ("Conv", "MatMul", "Gemm") or node.input[1] not in graph.weights:
            continue
        nodes, weight, biases = [node], graph.weights[node.input[1]], list(node.input[2:])
        if node.op_type != "Conv" and not attribute(node, "transB"):
            weight = weight.T
        adder = after.get(node.output[0])
        if node.op_type == "MatMul" and adder and adder.op_type == "Add":
            biases = [
                n for n in adder.input if np.shape(graph.weights.get(n, 0)) == weight.shape[:1]
            ]
            nodes += [adder] * len(biases)
        places = math.prod(graph.shapes[node.output[0]]) // len(weight)
        wide = weight.ndim == 2 and min(weight.shape) > NARROW
        if wide or (node.op_type == "Conv" and places > 1):
            bias = graph.weights[biases[0]] if biases else np.zeros(len(weight), np.float32)
            output = nodes[-1].output[0]
            found.append(Layer(nodes, node.input[0], output, weight, bias, places * weight.size))
    return found


class Activity(NamedTuple):
    """Of one tensor. Each array is [examples, channels]."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    power: np.ndarray  # the mean square
    places: int
    rows: np.ndarray  # a sample of its places: [rows, channels]

    @property
    def reach(self) -> np.ndarray:
        """Each channel's largest magnitude."""
        return np.maximum(self.high, -self.low).max(0)


def watch(
    graph: Editable, axes: Iterable[tuple[str, int]], examples: list[Tensors], sample: bool = False
) -> dict[str, Activity]:
    """Runs `examples`, keeping only a summary of each tensor along its channel axis."""
    watched, each = dict(axes), sample * math.ceil(SAMPLED_ROWS / len(examples))
    session = OrtGraph(graph.serialize(list(watched)))

    places = {
        name: math.prod(graph.shapes[name]) // graph.shapes[name][axis]
        for name, axis in watched.items()
    }
    tables = {
        name: np.empty((4 + min(each, places[name]), len(examples), graph.shapes[name][axis]), "f4")
        for name, axis in watched.items()
    }

    def summarise(index: int) -> None:
        chance = np.random.default_rng(index)
        for tensor, (name, axis) in zip(
            session.values(examples[index]), watched.items(), strict=True
        ):
            rows, table = np.moveaxis(tensor, axis, -1).reshape(places[name], -1), tables[name]
            power = np.einsum("pc,pc->c", rows, rows) / len(rows)
            table[:4, index] = rows.min(0), rows.max(0), rows.mean(0), power
            table[4:, index] = rows[chance.choice(len(rows), len(table) - 4, replace=False)]

    list(in_parallel(summarise, range(len(examples))))
    return {
        name: Activity(t[0], t[1], t[2], t[3], places[name], t[4:].reshape(-1, t.shape[2]))
        for name, t in tables.items()
    }


def watch_layers(
    graph: Editable, layers: list[Layer], examples: list[Tensors], sample: bool = False
) -> dict[str, Activity]:
    """Their inputs."""
    return watch(graph, [(layer.source, layer.axis) for layer in layers], examples, sample)

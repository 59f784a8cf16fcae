"""Rewrites chosen layers in INT8, in the form that each runtime executes quickly."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.layers import Activity, Layer, find_layers
from foveate.calibrate.quantization.rounding import compensated

CLIPS = np.geomspace(1, 0.1, 25)
HEADROOM = 1.15  # for scenes unlike those of calibration
TAIL_WEIGHT = 15  # each channel's extreme stands for this many values beyond the range
FEWEST_ROWS = 1024  # from which to learn how a layer's inputs vary together
WIDE_POINTWISE = 50_000  # weights, from which a dynamic product repays two transposes
LEAST_HALF = 2.0**-14  # the smallest scale that is a normal number in FP16


class Scheme(NamedTuple):
    symmetric: bool  # as TensorRT needs: static Q/DQ on inputs and weights, with float biases

    @property
    def weight_levels(self) -> int:
        # Eight bits saturate on x86 without VNNI, where a Pi's bundle is checked too.
        return 127 if self.symmetric else 63


PRODUCTS, TENSORRT = Scheme(symmetric=False), Scheme(symmetric=True)


def is_convolutional(graph: Editable) -> bool:
    """Whether convolutions are most of its work, as in a MobileNet and unlike in a ConvNeXt."""
    return sum(layer.macs * (1 if layer.is_convolution else -1) for layer in find_layers(graph)) > 0


def candidates(graph: Editable, scheme: Scheme) -> list[Layer]:
    if scheme.symmetric and is_convolutional(graph):
        return find_layers(graph)
    wide = (
        layer
        for layer in find_layers(graph)
        if layer.weight.size >= WIDE_POINTWISE or not layer.is_convolution
    )
    return [layer for layer in wide if layer.is_pointwise or not layer.is_convolution]


def least_error_reach(activity: Activity) -> float:
    """Of the symmetric range with the least squared error, from clipping and rounding together."""
    reaches = np.maximum(activity.high, -activity.low)

    def error(bound: float) -> float:
        rounding = activity.places * (2 * bound / 255) ** 2 / 12
        return TAIL_WEIGHT * float(np.square((reaches - bound).clip(0)).mean()) + rounding

    return HEADROOM * min(max(float(reaches.max()), 1e-6) * CLIPS, key=error)


def _rounded(
    layer: Layer, levels: int, least_scale: float, activity: Activity | None
) -> tuple[np.ndarray, np.ndarray]:
    """Integer weights, and a scale for each output channel."""
    rows = layer.weight.reshape(len(layer.weight), -1)
    scales = np.maximum(np.abs(rows).max(1) / levels, least_scale)
    rows = rows / scales[:, None]
    is_product = activity is not None and activity.rows.shape[1] == rows.shape[1]
    if activity is not None and is_product and len(activity.rows) >= FEWEST_ROWS:
        centred = activity.rows - activity.mean.mean(0)  # the bias takes care of the mean
        rows = compensated(rows, centred.T @ centred / len(centred), levels)
    return np.round(rows).reshape(layer.weight.shape), scales


def _corrected_bias(layer: Layer, weight: np.ndarray, activity: Activity | None) -> np.ndarray:
    """Takes out the shift that rounding the weights gives the mean output."""
    if activity is None:
        return layer.bias
    error = layer.grouped(weight - layer.weight) * layer.by_input(activity.mean.mean(0))
    return layer.bias - error.sum((2, 3)).ravel()


class Rewriter:
    def __init__(self, graph: Editable, scheme: Scheme, activities: dict[str, Activity]) -> None:
        """Dynamic layers can do without `activities`."""
        self.graph, self.scheme, self._activities = graph, scheme, activities
        self.layers = candidates(graph, scheme)
        self._done: dict[str, tuple[np.ndarray, ...]] = {}

    def rewrite(self, chosen: Collection[str]) -> Editable:
        graph = self.graph.copy()
        for layer in find_layers(graph):
            if layer.output not in chosen:
                continue
            nodes: list[NodeProto] = []
            (self._symmetric if self.scheme.symmetric else self._dynamic)(graph, nodes, layer)
            graph.replace(layer.nodes, nodes)
        return graph

    def _weights(self, layer: Layer, least_scale: float) -> tuple[np.ndarray, ...]:
        if layer.output not in self._done:
            activity = self._activities.get(layer.source)
            levels, scales = _rounded(layer, self.scheme.weight_levels, least_scale, activity)
            bias = _corrected_bias(layer, (levels.T * scales).T, activity)
            self._done[layer.output] = levels.astype(np.int8), scales, bias
        return self._done[layer.output]

    def _dynamic(self, graph: Editable, nodes: list[NodeProto], layer: Layer) -> None:
        levels, scales, bias = self._weights(layer, 1e-12)
        source = layer.source
        if layer.is_convolution:
            source = graph.make(nodes, "Transpose", [source], perm=[0, 2, 3, 1])
        numbers = graph.make(nodes, "DynamicQuantizeLinear", [source])
        nodes[-1].output.extend([scale := graph.name(), zero := graph.name()])
        weight = graph.constant(levels.reshape(len(levels), -1).T, np.int8)
        zeros = graph.constant(0 * scales, np.int8)
        product = graph.make(nodes, "MatMulInteger", [numbers, weight, zero, zeros])
        product = graph.make(nodes, "Cast", [product], to=TensorProto.FLOAT)
        both = graph.make(nodes, "Mul", [scale, graph.constant(scales)])
        product = graph.make(nodes, "Mul", [product, both])
        output = "" if layer.is_convolution else layer.output
        output = graph.make(nodes, "Add", [product, graph.constant(bias)], output)
        if layer.is_convolution:
            graph.make(nodes, "Transpose", [output], layer.output, perm=[0, 3, 1, 2])

    def _symmetric(self, graph: Editable, nodes: list[NodeProto], layer: Layer) -> None:
        levels, scales, bias = self._weights(layer, LEAST_HALF)
        scale = max(least_error_reach(self._activities[layer.source]) / 127, LEAST_HALF)
        grid = [graph.constant(scale), graph.constant(0, np.int8)]
        source = _through(graph, nodes, layer.source, grid)
        grid = [graph.constant(scales), graph.constant(0 * scales, np.int8)]
        weight = graph.constant(layer.stored((levels.T * scales).T))
        weight = _through(graph, nodes, weight, grid, axis=0 if layer.is_convolution else 1)
        layer.build(graph, nodes, source, weight, graph.constant(bias), layer.output)


def _through(
    graph: Editable, nodes: list[NodeProto], name: str, grid: list[str], **axis: int
) -> str:
    """Rounds a tensor to `grid`, a scale and a zero point, and restores it."""
    numbers = graph.make(nodes, "QuantizeLinear", [name, *grid], "", **axis)
    graph.types[numbers] = TensorProto.INT8
    restored = graph.make(nodes, "DequantizeLinear", [numbers, *grid], "", **axis)
    graph.types[restored] = TensorProto.FLOAT
    return restored

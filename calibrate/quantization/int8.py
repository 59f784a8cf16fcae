"""Rewrites chosen layers in INT8, in the form that each runtime executes quickly."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.layers import Activity, Layer, find_layers, useful_output
from foveate.calibrate.quantization.rounding import compensated

CLIPS = np.geomspace(1, 0.1, 25)
HEADROOM = 1.15  # for scenes unlike those of calibration
TAIL_WEIGHT = 15  # each channel's extreme stands for this many values beyond the range
FEWEST_ROWS = 1024  # from which to learn how a layer's inputs vary together
WIDE_POINTWISE = 50_000  # weights, from which a dynamic product repays two transposes
LEAST_HALF = 2.0**-14  # the smallest scale that is a normal number in FP16


class Scheme(NamedTuple):
    """Matrix products are dynamic unless the scheme is symmetric; `convolutions` are static."""

    convolutions: bool
    symmetric: bool  # as TensorRT needs: Q/DQ on inputs and weights, with float biases

    @property
    def weight_levels(self) -> int:
        # Eight bits saturate on x86 without VNNI, where a Pi's bundle is checked too.
        return 127 if self.symmetric else 63

    def is_static(self, layer: Layer) -> bool:
        return self.symmetric or (self.convolutions and layer.is_convolution)

    @property
    def quantizes_outputs(self) -> bool:
        return self.convolutions and not self.symmetric


PRODUCTS, ALL_LAYERS, TENSORRT = Scheme(False, False), Scheme(True, False), Scheme(True, True)


def is_convolutional(graph: Editable) -> bool:
    """Whether convolutions are most of its work, as in a MobileNet and unlike in a ConvNeXt."""
    return sum(layer.macs * (1 if layer.is_convolution else -1) for layer in find_layers(graph)) > 0


def candidates(graph: Editable, scheme: Scheme) -> list[Layer]:
    if scheme.convolutions and is_convolutional(graph):
        return find_layers(graph)
    wide = (
        layer
        for layer in find_layers(graph)
        if layer.weight.size >= WIDE_POINTWISE or not layer.is_convolution
    )
    return [layer for layer in wide if layer.is_pointwise or not layer.is_convolution]


def least_error_range(activity: Activity, symmetric: bool) -> tuple[float, float]:
    """The range with the least squared error, from clipping and rounding together."""
    low, high = min(float(activity.low.min()), 0), max(float(activity.high.max()), 1e-6)
    if symmetric:
        low, high = -max(high, -low), max(high, -low)

    def error(bounds: tuple[float, float]) -> float:
        beyond = np.maximum(activity.high - bounds[1], bounds[0] - activity.low).clip(0)
        rounding = activity.places * ((bounds[1] - bounds[0]) / 255) ** 2 / 12
        return TAIL_WEIGHT * float(np.square(beyond).mean()) + rounding

    low, high = min(((low * clip, high * clip) for clip in CLIPS), key=error)
    return HEADROOM * low, HEADROOM * high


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
        self._ranges = {}
        for layer in self.layers:
            if scheme.is_static(layer):
                watched = {layer.source: activities[layer.source]}
                if scheme.quantizes_outputs:
                    watched[layer.output] = useful_output(graph, layer, activities[layer.output])
                for name, activity in watched.items():
                    self._ranges[name] = least_error_range(activity, scheme.symmetric)

    def rewrite(self, chosen: Collection[str]) -> Editable:
        graph = self.graph.copy()
        for layer in find_layers(graph):
            if layer.output not in chosen:
                continue
            nodes: list[NodeProto] = []
            if self.scheme.symmetric:
                self._symmetric(graph, nodes, layer)
            elif self.scheme.is_static(layer):
                self._static(graph, nodes, layer)
            else:
                self._dynamic(graph, nodes, layer)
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

    def _static(self, graph: Editable, nodes: list[NodeProto], layer: Layer) -> None:
        def grid(name: str) -> tuple[float, list[str]]:
            low, high = self._ranges[name]
            scale = (high - low) / 255
            return scale, [
                graph.constant(scale),
                graph.constant(round(-low / scale) - 128, np.int8),
            ]

        def restored(levels: np.ndarray, scales: np.ndarray, dtype: type) -> str:
            parts = (levels, dtype), (scales, np.float32), (0 * scales, dtype)
            return graph.make(
                nodes, "DequantizeLinear", [graph.constant(*p) for p in parts], axis=0
            )

        scale, source_grid = grid(layer.source)
        # The bias is an INT32 on the grid of the products, which must not be too fine for it.
        least_scale = max(float(np.abs(layer.bias).max()) / scale / 2**30, 1e-12)
        levels, scales, bias = self._weights(layer, least_scale)
        source = _through(graph, nodes, layer.source, source_grid)
        weight = restored(levels, scales, np.int8)
        offset = restored(np.round(bias / (scale * scales)), scale * scales, np.int32)
        output = layer.build(graph, nodes, source, weight, offset, "")
        _through(graph, nodes, output, grid(layer.output)[1], layer.output)

    def _symmetric(self, graph: Editable, nodes: list[NodeProto], layer: Layer) -> None:
        levels, scales, bias = self._weights(layer, LEAST_HALF)
        scale = max(self._ranges[layer.source][1] / 127, LEAST_HALF)
        grid = [graph.constant(scale), graph.constant(0, np.int8)]
        source = _through(graph, nodes, layer.source, grid)
        grid = [graph.constant(scales), graph.constant(0 * scales, np.int8)]
        weight = graph.constant(layer.stored((levels.T * scales).T))
        weight = _through(graph, nodes, weight, grid, axis=0 if layer.is_convolution else 1)
        layer.build(graph, nodes, source, weight, graph.constant(bias), layer.output)


def _through(
    graph: Editable, nodes: list[NodeProto], name: str, grid: list[str], out: str = "", **axis: int
) -> str:
    """Rounds a tensor to `grid`, a scale and a zero point, and restores it."""
    numbers = graph.make(nodes, "QuantizeLinear", [name, *grid], "", **axis)
    graph.types[numbers] = TensorProto.INT8
    restored = graph.make(nodes, "DequantizeLinear", [numbers, *grid], out, **axis)
    graph.types[restored] = TensorProto.FLOAT
    return restored

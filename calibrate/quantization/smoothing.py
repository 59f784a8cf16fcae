"""Moves outliers from activations, which share one range, into weights, which have one a channel.

The graph still computes the same function (SmoothQuant; Xiao et al. 2023).
"""

import numpy as np
from onnx import NodeProto

from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.layers import Activity, Layer, find_layers

STRENGTHS = (0.25, 0.5, 0.65, 0.8)
# A convolution's channels are sparse, and fitted more tightly they clip on unfamiliar scenes.
CONVOLUTION_STRENGTHS = (0.25, 0.5)
WORTH_A_MULTIPLY = 2.0  # times less noise, where the gains cannot be folded into the layer before


def _reach(activity: Activity) -> np.ndarray:
    """A channel that calibration hardly met must not be blown up: it may yet come alive."""
    reach = activity.reach
    return np.maximum(reach, max(float(np.median(reach)) / 2, float(reach.max()) / 200, 1e-6))


def _noise(layer: Layer, activity: Activity, gains: np.ndarray, weight_levels: int) -> float:
    """What rounding the input and the weights adds to the output's power, up to a constant."""
    weight = layer.grouped(layer.weight) / layer.by_input(gains)
    step = np.maximum(activity.high * gains, -activity.low * gains).max(1).mean() / 127
    weight_steps = np.abs(weight).max((2, 3)) / weight_levels
    power = layer.by_input(activity.power.mean(0) * gains**2).sum((2, 3)) * weight.shape[3]
    return float(step**2 * np.square(weight).sum() + (weight_steps**2 * power).sum())


def _input_gains(layer: Layer, activity: Activity, weight_levels: int) -> tuple[np.ndarray, float]:
    """The best gains for its input channels, and how many times less noise they leave."""
    reach = _reach(activity)
    # A depthwise layer's scales take up any gain, so the size of its weights does not matter.
    weights = np.abs(layer.grouped(layer.weight)).max((1, 3)).ravel()
    weights = np.maximum(weights, weights.max() / 1000 + 1e-12) ** (layer.weight.shape[1] > 1)
    strengths = CONVOLUTION_STRENGTHS if layer.is_convolution else STRENGTHS
    options = [weights ** (1 - strength) / reach**strength for strength in strengths]
    options = [np.ones_like(reach), *(gains / np.median(gains) for gains in options)]
    noises = np.array([_noise(layer, activity, gains, weight_levels) for gains in options]) + 1e-30
    return options[noises.argmin()].astype(np.float32), float(noises[0] / noises.min())


def _maker(graph: Editable, layer: Layer) -> NodeProto | None:
    """The norm or convolution before `layer`, if its channels can be rescaled unnoticed."""
    producers, sole = graph.producers(), graph.sole_consumers()
    node = producers.get(layer.source) if layer.source in sole else None
    if node and node.op_type == "Relu" and node.input[0] in sole:
        node = producers.get(node.input[0])
    wanted = "Conv" if layer.is_convolution else "LayerNormalization"
    if node and node.op_type == wanted and all(name in graph.weights for name in node.input[1:]):
        return node
    return None


def _scale_outputs(graph: Editable, node: NodeProto, gains: np.ndarray) -> None:
    for index, name in enumerate(node.input[1:], 1):
        node.input[index] = graph.constant((graph.weights[name].T * gains).T)


def smooth(
    graph: Editable, chosen: set[str], activities: dict[str, Activity], weight_levels: int
) -> Editable:
    """Evens out the inputs of the `chosen` layers."""
    graph = graph.copy()
    # Backwards, so that each layer is rebuilt after the next one has rescaled its outputs.
    for name in reversed([layer.output for layer in find_layers(graph) if layer.output in chosen]):
        layer = next(layer for layer in find_layers(graph) if layer.output == name)
        gains, benefit = _input_gains(layer, activities[layer.source], weight_levels)
        nodes: list[NodeProto] = []
        source, weight, bias = layer.source, layer.weight, layer.bias
        if maker := _maker(graph, layer):
            _scale_outputs(graph, maker, gains)
        elif benefit >= WORTH_A_MULTIPLY:
            source = graph.make(nodes, "Mul", [source, graph.constant(layer.by_channel(gains))])
        else:
            gains = np.ones_like(gains)
        weight = (layer.grouped(weight) / layer.by_input(gains)).reshape(weight.shape)
        constants = graph.constant(layer.stored(weight)), graph.constant(bias)
        layer.build(graph, nodes, source, *constants, name)
        graph.replace(layer.nodes, nodes)
    return graph

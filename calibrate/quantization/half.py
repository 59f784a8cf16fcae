"""FP16 in the graph's own types, since TensorRT 11 takes precision from nowhere else."""

import numpy as np
from onnx import NodeProto, TensorProto

from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.layers import find_layers, watch
from foveate.edge.runtime.steps import Tensors

SAFE_MAGNITUDE = 65504 / 8  # leaves room for images that calibration did not meet
# Norms, softmax, reductions, powers and logarithms are not here, and so stay in FP32.
HALF_OPS = {
    *("Conv", "MatMul", "Gemm", "Add", "Mul", "Div", "MaxPool"),
    *("Relu", "Clip", "Erf", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Reshape", "Transpose", "Concat", "Split", "Slice", "Gather", "Squeeze", "Unsqueeze"),
    *("QuantizeLinear", "DequantizeLinear"),
}


def risky_tensors(graph: Editable, examples: list[Tensors]) -> set[str]:
    """Those that come near FP16's limit, as weights or on `examples`."""
    made = (name for node in graph.nodes for name in node.output)
    floats = [name for name in made if graph.types.get(name) == TensorProto.FLOAT]
    activities = watch(graph, [(name, 0) for name in floats if graph.shapes[name]], examples)
    return {name for name, seen in activities.items() if not seen.reach.max() < SAFE_MAGNITUDE}


def trunk(graph: Editable) -> set[str]:
    """The tensors from the first large layer to the last. Places and fusion lie outside."""
    outputs = [layer.output for layer in find_layers(graph)]
    return graph.downstream(outputs) & graph.upstream(outputs)


def to_half(graph: Editable, layers: set[str], risky: set[str]) -> Editable:
    """`layers` is the float graph's trunk; nodes that were added between its tensors join it."""
    graph = graph.copy()
    inside = (graph.downstream(layers) & graph.upstream(layers)) | _fed_to(graph, layers)
    risky = risky | {n for n, w in graph.weights.items() if _too_large(w)}
    risky |= _fed_to(graph, risky) | _rounded_from(graph, risky)
    nodes: list[NodeProto] = []
    # For each float tensor, the names under which it exists in FP32 (False) and FP16 (True).
    forms: dict[str, dict[bool, str]] = {}

    def is_float(name: str) -> bool:
        if name in graph.weights:
            return graph.weights[name].dtype == np.float32
        return graph.types.get(name) == TensorProto.FLOAT

    def form(name: str, half: bool) -> str:
        known = forms.setdefault(name, {False: name})
        if half not in known:
            if name in graph.weights:
                known[half] = graph.constant(graph.weights[name], np.float16)
            else:
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                known[half] = graph.make(
                    nodes, "Cast", [known[not half]], "" if half else name, to=to
                )
        return known[half]

    for node in graph.nodes:
        half = node.op_type in HALF_OPS and node.output[0] in inside
        half = half and risky.isdisjoint((*node.input, *node.output))
        node.input[:] = [form(name, half) if is_float(name) else name for name in node.input]
        for index, name in enumerate(node.output):
            if half and is_float(name):
                node.output[index] = graph.name()
                forms[name] = {True: node.output[index]}
        nodes.append(node)
    for value in graph.outputs:
        form(value.name, False)
    graph.nodes = nodes
    return graph


def _too_large(weight: np.ndarray) -> bool:
    return weight.dtype == np.float32 and float(np.abs(weight).max(initial=0)) > SAFE_MAGNITUDE


def _fed_to(graph: Editable, outputs: set[str]) -> set[str]:
    """The products and Q/DQ pairs that lead straight into `outputs`: a layer has one type."""
    found: set[str] = set()
    wanted = set(outputs)
    for node in reversed(graph.nodes):
        is_part = node.op_type == "MatMul" or node.op_type.endswith("uantizeLinear")
        if node.output[0] in outputs or (is_part and node.output[0] in wanted):
            found.add(node.output[0])
            wanted.update(node.input)
    return found


def _rounded_from(graph: Editable, sources: set[str]) -> set[str]:
    found = set(sources)
    for node in graph.nodes:
        if node.op_type.endswith("uantizeLinear") and node.input[0] in found:
            found.add(node.output[0])
    return found

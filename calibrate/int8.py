"""The two ways in which a graph is turned into INT8."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import onnx
from onnxruntime import quantization

from foveate.edge.steps import Tensors

FLOAT, DYNAMIC, STATIC = "float", "int8-dynamic", "int8-static"
NARROW_OUTPUT = 64  # probes, gates and small classifiers cost nothing in float
# Seven-bit weights, because eight saturate on x86 processors without VNNI.
WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantizer prints to stdout, and advises on the root logger."""
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(None):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _wide_products(graph: onnx.GraphProto) -> list[str]:
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [
        node.name
        for node in graph.node
        if node.op_type in ("MatMul", "Gemm")
        and len(dims := weights.get(node.input[1], ())) == 2
        and min(dims) > NARROW_OUTPUT
    ]


def _convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "Conv"]


def methods(path: Path) -> list[str]:
    """The methods that have something to work on in this graph."""
    graph = onnx.load(path).graph
    products = len(_wide_products(graph))
    return [DYNAMIC] * bool(products) + [STATIC] * (len(_convolutions(graph)) > max(products, 2))


def dynamic(source: Path, target: Path) -> None:
    """Matrix products alone, with each activation's range taken as it runs."""
    model = onnx.load(source)
    chosen = _wide_products(model.graph)
    # The quantizer rewrites each Gemm as a MatMul with this suffix, and infers shapes anew.
    chosen += [f"{name}_MatMul" for name in chosen]
    del model.graph.value_info[:]
    with _quiet():
        quantization.quantize_dynamic(
            model, target, ["MatMul"], nodes_to_quantize=chosen, **WEIGHTS
        )


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, examples: list[Tensors], names: list[str]) -> None:
        self._feeds = ({name: example[name] for name in names} for example in examples)

    def get_next(self) -> Tensors | None:
        return next(self._feeds, None)


def static(source: Path, target: Path, examples: list[Tensors]) -> None:
    """The convolutional trunk, with each range the mean of the extremes in `examples`."""
    graph = onnx.load(source).graph
    producers = {output: node for node in graph.node for output in node.output}
    trunk, pending = set(), _convolutions(graph)
    while pending:
        if (node := pending.pop()).name not in trunk:
            trunk.add(node.name)
            pending += [producers[name] for name in node.input if name in producers]
    with _quiet():
        quantization.quantize_static(
            source,
            target,
            _Examples(examples, [tensor.name for tensor in graph.input]),
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
            nodes_to_quantize=list(trunk),
            op_types_to_quantize=["Conv", "Add", "Mul", "Relu", "Clip", "Sigmoid", "MaxPool"],
            **WEIGHTS,
        )

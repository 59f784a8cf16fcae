"""A convolutional graph wholly in INT8, by ONNX Runtime's own quantizer."""

import logging
import tempfile
from pathlib import Path

from onnxruntime import quantization

from foveate.calibrate.quantization.editing import Editable
from foveate.edge.runtime.steps import Tensors

# With what lies between the convolutions, so that activations stay in INT8 from one to the next.
OPERATORS = ("Conv", "Relu", "Clip", "Sigmoid", "Add", "Mul", "MaxPool")
MOST_EXAMPLES = 64


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, examples: list[Tensors], names: list[str]) -> None:
        self._left = ({name: example[name] for name in names} for example in examples)

    def get_next(self) -> Tensors | None:
        return next(self._left, None)


def in_static_int8(
    graph: Editable, convolutions: list[str], examples: list[Tensors], levels: int = 63
) -> bytes:
    """From the first of the `convolutions` to the last. They are named by their outputs."""
    graph = graph.copy()
    trunk = graph.upstream(convolutions) & graph.downstream(convolutions)
    for node in graph.nodes:
        node.name = node.output[0]
    chosen = [n.name for n in graph.nodes if n.name in trunk and n.op_type in OPERATORS]
    reader = _Examples(examples[:MOST_EXAMPLES], [value.name for value in graph.inputs])
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "step.onnx")).write_bytes(graph.serialize())
        logging.disable(logging.WARNING)  # it advises through the root logger
        try:
            quantization.quantize_static(
                path,
                path,
                reader,
                op_types_to_quantize=OPERATORS,
                nodes_to_quantize=chosen,
                per_channel=True,
                reduce_range=levels < 127,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()

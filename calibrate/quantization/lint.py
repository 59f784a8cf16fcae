"""Holds a graph to what TensorRT 10 and 11 parse, and compute as ONNX says."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from foveate.calibrate.quantization.editing import attribute

OPSETS, NEWEST_IR = range(17, 20), 9
# The part of the parser's operators that image networks use. The integer products are not in it.
OPERATORS = set(
    """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Einsum Elu Equal
    Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual GridSample HardSigmoid HardSwish Identity InstanceNormalization
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mod Mul Neg
    Not Or PRelu Pad Pow QuantizeLinear Range Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Round
    ScatterElements ScatterND Shape Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth Split Sqrt
    Squeeze Sub Sum Tanh Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
FULL_PRECISION = ("LayerNormalization", "Softmax", "LogSoftmax", "ReduceMean", "GridSample")


def tensorrt_faults(model: onnx.ModelProto) -> list[str]:
    return list(dict.fromkeys(_faults(model)))


def _faults(model: onnx.ModelProto) -> Iterator[str]:
    for imported in model.opset_import:
        if imported.domain not in ("", "ai.onnx") or imported.version not in OPSETS:
            yield f"opset {imported.domain or 'ai.onnx'} {imported.version} is not one of 17 to 19"
    if model.ir_version > NEWEST_IR:
        yield f"IR version {model.ir_version} is above {NEWEST_IR}"
    try:
        graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    except onnx.shape_inference.InferenceError as error:
        yield f"its types do not agree: {error}"
        return
    described = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in described}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for value in (*graph.input, *graph.output):
        if not all(side.dim_value for side in value.type.tensor_type.shape.dim):
            yield f"{value.name} has no static shape"
    if TensorProto.DOUBLE in types.values():
        yield "it holds double precision"
    producers = {output: node for node in graph.node for output in node.output}
    for node in graph.node:
        op, first = node.op_type, types.get(node.input[0]) if node.input else None
        if op not in OPERATORS:
            yield f"{op} is not supported"
        if first == TensorProto.UINT8 and op != "Cast":
            yield f"{op} reads uint8, which must be cast first"
        if op in FULL_PRECISION and first == TensorProto.FLOAT16:
            yield f"{op} is in FP16, where it may overflow"
        if op == "Resize" and attribute(node, "antialias"):
            yield "Resize cannot antialias"
        if op in ("QuantizeLinear", "DequantizeLinear"):
            yield from _grid_faults(node, weights, first)
        source = producers.get(node.input[1]) if op in ("Conv", "MatMul") else None
        if source and source.op_type == "DequantizeLinear" and source.input[1] in weights:
            axis = attribute(source, "axis")
            if weights[source.input[1]].dims and axis != int(op == "MatMul"):
                yield f"the scales of a {op}'s weight lie along axis {axis}, not its outputs"


def _grid_faults(
    node: NodeProto, weights: dict[str, TensorProto], source_type: int | None
) -> Iterator[str]:
    if source_type == TensorProto.INT32:
        yield "a bias is quantized"
    if len(node.input) < 3 or not all(name in weights for name in node.input[1:]):
        yield f"{node.op_type} needs a constant scale and zero point"
        return
    scale, zero = (numpy_helper.to_array(weights[name]) for name in node.input[1:])
    if zero.dtype != np.int8 or zero.any() or zero.size != scale.size:
        yield "zero points must be int8 zeros, one for each scale"
    if not (np.isfinite(scale).all() and (scale > 0).all()):
        yield "scales must be positive"
    if node.op_type == "QuantizeLinear" and scale.size > 1 and node.input[0] not in weights:
        yield "an activation has a scale for each channel"

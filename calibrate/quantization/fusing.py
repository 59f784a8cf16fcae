"""Operations that ONNX Runtime has one kernel for, but does not find in an exported graph."""

from onnx import helper

from foveate.calibrate.quantization.editing import Editable

DOMAIN = "com.microsoft"


def fuse_gelu(graph: Editable) -> Editable:
    """The exporter writes x * (0.5 * (erf(x / sqrt 2) + 1)), which is five passes over memory."""
    graph = graph.copy()
    before, after = graph.producers(), graph.sole_consumers()
    for erf in [node for node in graph.nodes if node.op_type == "Erf" and node.input[0] in before]:
        chain = [before[erf.input[0]], erf]
        while len(chain) < 5 and chain[-1].output[0] in after:
            chain.append(after[chain[-1].output[0]])
        constants = [graph.weights[n] for node in chain for n in node.input if n in graph.weights]
        values = [round(value.item(), 4) for value in constants if value.size == 1]
        steps, source = [node.op_type for node in chain], chain[0].input[0]
        is_gelu = steps == ["Div", "Erf", "Add", "Mul", "Mul"] and values == [1.4142, 1, 0.5]
        if is_gelu and source in chain[-1].input:
            fused: list = []
            graph.make(fused, "Gelu", [source], chain[-1].output[0], domain=DOMAIN)
            graph.replace(chain, fused)
            graph.opsets = [*graph.opsets[:1], helper.make_opsetid(DOMAIN, 1)]
    return graph

"""An ONNX graph in a form that is cheap to copy and to rewrite."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


class Editable:
    """Weights are shared between copies, so they are replaced and never changed in place."""

    def __init__(self, path: Path) -> None:
        model = onnx.load(path)
        graph = model.graph
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.nodes = [copy.deepcopy(node) for node in graph.node]
        self.inputs, self.outputs = (
            list(map(copy.deepcopy, v)) for v in (graph.input, graph.output)
        )
        described = (*graph.input, *graph.value_info, *graph.output)
        self.types = {value.name: value.type.tensor_type.elem_type for value in described}
        self.shapes = {
            value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
            for value in described
        }
        self.opsets, self._ir_version = (
            list(map(copy.deepcopy, model.opset_import)),
            model.ir_version,
        )
        self._names = 0

    def copy(self) -> "Editable":
        twin = copy.copy(self)
        twin.nodes = list(map(copy.deepcopy, self.nodes))
        twin.weights, twin.types, twin.shapes = map(dict, (self.weights, self.types, self.shapes))
        return twin

    def name(self, like: str | None = None) -> str:
        """For a new tensor, of the shape and type of `like`."""
        self._names += 1
        name = f"added_{self._names}"
        if like in self.shapes:
            self.shapes[name], self.types[name] = self.shapes[like], self.types[like]
        return name

    def constant(self, value: np.ndarray | float, dtype: type = np.float32) -> str:
        self.weights[name := self.name()] = np.asarray(value, dtype)
        return name

    def make(
        self,
        into: list[NodeProto],
        op: str,
        inputs: Sequence[str],
        output: str = "",
        **options: Any,
    ) -> str:
        """Appends a node to `into`, and returns the name of its output."""
        output = output or self.name(like=inputs[0])
        into.append(helper.make_node(op, inputs, [output], name=f"{op}_{output}", **options))
        return output

    def replace(self, old: Sequence[NodeProto], new: Sequence[NodeProto]) -> None:
        """`new` takes the place of the last of `old`."""
        gone = set(map(id, old))
        parts = (new if n is old[-1] else () if id(n) in gone else (n,) for n in self.nodes)
        self.nodes = list(itertools.chain.from_iterable(parts))

    def producers(self) -> dict[str, NodeProto]:
        return {output: node for node in self.nodes for output in node.output}

    def sole_consumers(self) -> dict[str, NodeProto]:
        """For each tensor that one node reads, and nothing else."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                readers[name].append(node)
        exported = {value.name for value in self.outputs}
        return {
            n: found[0] for n, found in readers.items() if len(found) == 1 and n not in exported
        }

    def upstream(self, tensors: Iterable[str]) -> set[str]:
        found = set(tensors)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.output):
                found.update(node.input)
        return found

    def downstream(self, tensors: Iterable[str]) -> set[str]:
        found = set(tensors)
        for node in self.nodes:
            if not found.isdisjoint(node.input):
                found.update(node.output)
        return found

    def serialize(self, outputs: Sequence[str] = ()) -> bytes:
        """With `outputs`, those tensors are exported in place of the graph's own."""
        used = {name for node in self.nodes for name in node.input}
        exported = [onnx.ValueInfoProto(name=name) for name in outputs] or self.outputs
        used |= {value.name for value in exported}
        graph = helper.make_graph(self.nodes, "step", self.inputs, exported)
        model = helper.make_model(graph, opset_imports=self.opsets, ir_version=self._ir_version)
        model.graph.initializer.extend(
            numpy_helper.from_array(value, name)
            for name, value in self.weights.items()
            if name in used
        )
        return model.SerializeToString()

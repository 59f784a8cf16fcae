"""Each step as a static-shape ONNX graph, checked against torch."""

import copy
import logging
import warnings
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnxscript import optimizer
from timm.layers import LayerScale
from timm.models.convnext import ConvNeXtBlock
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image
from foveate.edge.progress import track
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.backends.replay import Case, Reference
from foveate.edge.runtime.steps import (
    ENCODE,
    GLANCE,
    Graph,
    Graphs,
    Steps,
    Tensors,
    chained,
    graph_names,
    observe,
)
from foveate.models.backend import CLASSIFIER, ENCODER, TorchBackend, call
from foveate.models.contract import StepModel, is_refittable

OPSET, IR_VERSION = 19, 9  # what TensorRT 10 and 11 share with ONNX Runtime 1.16 and later
TOLERANCE = 2e-3  # of an output's largest value
LARGE_WEIGHT = 50_000


class StepGraph(nn.Module):
    def __init__(self, model: StepModel, graph: str, names: list[str]) -> None:
        super().__init__()
        self.model, self.graph, self.names = model, graph, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.names, inputs, strict=True))
        return tuple(call(self.model, self.graph, named).values())


class _PatchProduct(nn.Module):
    """A convolution over patches that do not overlap, as the matrix product that it is."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.side = convolution.kernel_size[0]
        self.weight = nn.Parameter(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2))
        self.bias = convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        rows, columns = (size // self.side for size in maps.shape[2:])
        cells = maps.permute(0, 2, 3, 1)[:, : rows * self.side, : columns * self.side]
        patches = cells.reshape(rows, self.side, columns, -1).transpose(1, 2).flatten(2)
        product = patches.flatten(0, 1) @ self.weight
        product = product if self.bias is None else product + self.bias
        return product.reshape(1, rows, columns, -1).permute(0, 3, 1, 2)


def _is_patch_product(name: str, layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == layer.stride == layer.stride[::-1]
        and (layer.stride[0] > 1 or name == "conv_head")
        and (layer.groups, layer.padding, layer.dilation) == (1, (0, 0), (1, 1))
        and layer.weight.numel() >= LARGE_WEIGHT
    )


def _fold_gain(gain: Tensor, layer: nn.Module) -> None:
    for parameter in layer.parameters():
        parameter.mul_(gain.view(-1, *[1] * (parameter.ndim - 1)))


@torch.no_grad()
def streamlined(model: StepModel) -> StepModel:
    """The same function in fewer operations, with more of them open to INT8 matrix kernels."""
    model = copy.deepcopy(model)
    for block in list(model.modules()):
        if isinstance(block, ConvNeXtBlock) and block.gamma is not None:
            _fold_gain(block.gamma, block.mlp.fc2)
            block.gamma = None
        if isinstance(block, VisionTransformer) and block.dynamic_img_size:
            # Its positions already have the one size that it will meet.
            block.dynamic_img_size, block.patch_embed.flatten = False, True
        for name, layer in list(block.named_children()):
            if _is_patch_product(name, layer):
                assert isinstance(layer, nn.Conv2d)
                setattr(block, name, _PatchProduct(layer))
            elif isinstance(layer, LayerScale) and type(block).__name__ == "Block":
                scaled = "attn.proj" if name == "ls1" else "mlp.fc2"
                _fold_gain(layer.gamma, block.get_submodule(scaled))
                setattr(block, name, nn.Identity())
    return model


class Exported(NamedTuple):
    graphs: dict[str, Path]  # only the encoder, of a graph that has a classifier apart
    classifiers: dict[str, Path]
    exact: Reference  # what torch gave, once for each frame

    def step(self, name: str, graph: Graph) -> Graph:
        classifier = self.classifiers.get(name)
        return chained(graph, OrtGraph(classifier) if classifier else None)


def _roll_out(model: StepModel, frames: list[Image]) -> Reference:
    """What each graph meets and gives, and each part of one."""
    cases, backend = defaultdict[str, list[Case]](list), TorchBackend(model)

    def recorded(name: str, graph: Graph | None = None) -> Graph:
        def run(inputs: Tensors) -> Tensors:
            if name.endswith(CLASSIFIER):
                inputs = {n: value for n, value in inputs.items() if value.dtype != np.uint8}
            outputs = graph(inputs) if graph else backend.run(name, inputs)
            cases[name].append(Case(dict(inputs), dict(outputs)))
            return outputs

        return run

    def step(name: str) -> Graph:
        if not (is_refittable(model) and name in (GLANCE, ENCODE)):
            return recorded(name)
        return recorded(name, chained(recorded(name + ENCODER), recorded(name + CLASSIFIER)))

    geometry = model.spec.geometry
    steps = Steps(Graphs({name: step(name) for name in graph_names(geometry)}), geometry)
    for frame in frames:
        observe(steps, frame, steps.glance(frame), tau=1)
    return dict(cases)


def export(
    model: StepModel, frames: list[Image], folder: Path, kept: Collection[str] = ()
) -> Exported:
    """Writes every graph in float, and checks it on what it meets in rollouts over `frames`.

    Of the graphs that are `kept`, only the classifiers are written.
    """
    met, names = _roll_out(model.cpu().eval(), frames), graph_names(model.spec.geometry)
    large = {n: n + ENCODER if n + ENCODER in met else n for n in names if n not in kept}
    small = {name: name + CLASSIFIER for name in names if name + CLASSIFIER in met}
    paths = {part: folder / f"{part}.onnx" for part in (*large.values(), *small.values())}
    lean = model if GLANCE in kept else streamlined(model)
    for part, path in track(paths.items(), "Exporting steps", len(paths)):
        _write(lean, part, met[part][0], path)
        check(part, OrtGraph(path), met[part])
    return Exported(
        {name: paths[part] for name, part in large.items()},
        {name: paths[part] for name, part in small.items()},
        {name: met[name][:: len(met[name]) // len(frames)] for name in names},
    )


def _folded(traced: onnx.ModelProto) -> onnx.ModelProto:
    """The tracer computes shapes as it runs, and TensorRT needs them as constants."""
    optimizer.fold_constants(traced, onnx_shape_inference=True, should_fold=lambda node: True)
    return optimizer.optimize(traced)


def _write(model: StepModel, graph: str, case: Case, path: Path) -> None:
    example, outputs = case
    for chatty in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    # Dynamo takes seconds over the smallest graph, and a refit has up to ten. Tracing does not.
    is_traced = is_refittable(model) and not graph.endswith(ENCODER)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            StepGraph(model, graph, list(example)).eval(),
            tuple(torch.tensor(value) for value in example.values()),
            path if is_traced else None,
            input_names=list(example),
            output_names=[f"next_{name}" if name in example else name for name in outputs],
            opset_version=OPSET,
            dynamo=not is_traced,
            verbose=False,
        )
    written = program.model_proto if program else _folded(onnx.load(path))
    written.ir_version = IR_VERSION
    for part in (
        written.graph,
        *written.graph.node,
        *written.graph.value_info,
        *written.graph.initializer,
    ):
        del part.metadata_props[:]  # stack traces, with the paths of this workstation
    onnx.save(written, path)


def check(graph: str, exported: OrtGraph, cases: list[Case]) -> None:
    differing: dict[str, int] = {}
    for case in cases:
        found = exported(case.inputs)
        for name, wanted in case.outputs.items():
            if not np.abs(found[name] - wanted).max() <= TOLERANCE * max(np.abs(wanted).max(), 1):
                differing[name] = differing.get(name, 0) + 1
    # Rounding may break a tie between two crops either way, and so move an occasional aim.
    if 2 * differing.get("aim", 0) <= len(cases):
        differing.pop("aim", None)
    if differing:
        raise FoveateError(
            f"The exported {graph} graph differs from torch in {', '.join(differing)}."
        )

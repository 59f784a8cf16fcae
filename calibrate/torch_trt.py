"""A checkpoint's steps compiled by torch-tensorrt in FP16, for a workstation's GPU."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

import torch

from foveate.calibrate.export import StepGraph
from foveate.calibrate.photos import sample_photos
from foveate.edge.errors import BundleError, FoveateError
from foveate.edge.progress import log, track
from foveate.edge.runtime.backends import replay
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import READ_BY_HOST, Steps, Tensors
from foveate.models.backend import graph_inputs, torch_recognizer
from foveate.models.checkpoint import Checkpoint

DEVICE = "cuda"
TOLERANCE = 0.08
IN_FLOAT = ("layer_norm", "softmax", "log_softmax")


class _SensitiveInFloat(torch.overrides.TorchFunctionMode):
    """Norms and softmax overflow in FP16."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in IN_FLOAT:
            args = (args[0].float(), *args[1:])
        return func(*args, **(kwargs or {}))


class _InHalf(torch.nn.Module):
    """Torch's own mixed precision, as in training, which export turns into casts.

    The autocast pass of torch-tensorrt 2.14 crashes on our graphs, and it has no other setting.
    """

    def __init__(self, step: StepGraph) -> None:
        super().__init__()
        self.step = step

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.autocast(DEVICE, torch.float16, cache_enabled=False), _SensitiveInFloat():
            return self.step(*inputs)


def _on_gpu(value: Any) -> torch.Tensor:
    """Pictures go in as floats, since TensorRT can do nothing with uint8 but cast it."""
    tensor = value.tensor if isinstance(value, _Resident) else torch.tensor(value, device=DEVICE)
    return tensor.float()


class _Resident(NamedTuple):
    tensor: torch.Tensor


@dataclass(frozen=True)
class _Compiled:
    module: Callable
    inputs: list[str]
    outputs: list[str]

    @torch.no_grad()
    def __call__(self, inputs: Tensors, all_to_host: bool = False) -> dict[str, Any]:
        values = self.module(*(_on_gpu(inputs[name]) for name in self.inputs))
        return {
            name: value.float().cpu().numpy()
            if all_to_host or name in READ_BY_HOST
            else _Resident(value.clone())
            for name, value in zip(self.outputs, values, strict=True)
        }


@dataclass(frozen=True)
class _Backend:
    graphs: dict[str, _Compiled]
    all_to_host: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)  # an engine has one context

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        with self.lock:
            return self.graphs[graph](inputs, self.all_to_host)


def _library() -> Any:
    if not torch.cuda.is_available():
        raise FoveateError("TensorRT needs an NVIDIA GPU, and torch finds none on this machine.")
    try:
        return import_module("torch_tensorrt")
    except Exception as error:  # without TensorRT's libraries it raises a bare Exception
        raise FoveateError(
            f"torch-tensorrt does not load ({error}). Run `pip install '.[tensorrt]'` in a "
            "checkout of foveate."
        ) from None


def _compile(library: Any, graph: StepGraph, case: replay.Case, half: bool) -> _Compiled:
    example = tuple(map(_on_gpu, case.inputs.values()))
    with torch.no_grad():
        program = torch.export.export((_InHalf(graph) if half else graph).eval(), example)
    # By default, short runs of operations would be left to torch.
    module = library.dynamo.compile(program, arg_inputs=example, min_block_size=1)
    return _Compiled(module, list(case.inputs), list(case.outputs))


def compiled_recognizer(checkpoint: Checkpoint) -> Recognizer:
    """A step that FP16 gets wrong falls back to FP32. One that is still wrong is an error."""
    library, plain = _library(), torch_recognizer(*checkpoint)
    met = graph_inputs(plain.steps, sample_photos())
    reference = replay.record(plain.steps.backend, {name: found[:4] for name, found in met.items()})
    model, graphs, precisions = checkpoint.model.to(DEVICE), {}, {}
    for name, cases in track(reference.items(), "Compiling steps", len(reference)):
        # The heads of `edge` are too small to gain from FP16, and hold places in the frame.
        is_heavy = plain.gmacs[name] >= 0.01 * max(plain.gmacs.values())
        for precision in ("fp16", "float")[not is_heavy :]:
            graph = StepGraph(model, name, list(cases[0].inputs))
            graphs[name] = _compile(library, graph, cases[0], half=precision == "fp16")
            try:
                replay.check(_Backend(graphs, all_to_host=True), reference, {name: TOLERANCE})
            except BundleError as error:
                log.warning("Not using %s with torch-tensorrt: %s.", precision, error)
            else:
                precisions[name] = precision
                break
        else:
            raise BundleError(f"torch-tensorrt computes {name} wrongly, so it will not be used.")
    kind = "fp16" if "fp16" in precisions.values() else "float"
    return replace(
        plain,
        steps=Steps(_Backend(graphs), plain.steps.geometry),
        description=f"{model.spec.summary()} (torch-tensorrt {kind})",
        backend="torch-tensorrt",
        precisions=precisions,
    )

"""The step graphs on ONNX Runtime's CPU provider."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from foveate.edge.errors import BundleError
from foveate.edge.steps import Tensors


class OrtGraph:
    def __init__(self, path: Path, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised anyway
        # Workers may spin within a run, but would otherwise burn a core between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without it each graph plans one large block of its own, on top of the arena.
        options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no narrower base class
            raise BundleError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {error}"
            ) from None
        self.inputs: list[str] = [tensor.name for tensor in self._session.get_inputs()]
        self._outputs = [tensor.name for tensor in self._session.get_outputs()]

    def __call__(self, inputs: Tensors) -> Tensors:
        values = self._session.run(self._outputs, {name: inputs[name] for name in self.inputs})
        names = (name.removeprefix("next_") for name in self._outputs)
        return dict(zip(names, values, strict=True))


class OrtBackend:
    def __init__(self, graphs: Mapping[str, OrtGraph]) -> None:
        self.graphs = graphs

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        return self.graphs[graph](inputs)

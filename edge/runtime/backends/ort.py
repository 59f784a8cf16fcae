"""The step graphs on ONNX Runtime's CPU provider."""

import platform
from pathlib import Path

import numpy as np
import onnxruntime

from foveate.edge.errors import BundleError
from foveate.edge.runtime.bundle import Bundle
from foveate.edge.runtime.steps import Tensors, output_name

onnxruntime.disable_telemetry_events()  # in case a program imported it before foveate


class OrtGraph:
    def __init__(self, graph: Path | bytes, threads: int = 1, simulated: bool = False) -> None:
        """`simulated` rounds as Q/DQ nodes say but computes in float, for TensorRT's graphs."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised anyway
        # Workers may spin within a run, but would otherwise burn a core between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without it each graph plans one large block of its own, on top of the arena.
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_quant_qdq", str(int(simulated)))
        source = graph if isinstance(graph, bytes) else str(graph)
        try:
            self._session = onnxruntime.InferenceSession(
                source, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no narrower base class
            name = "a graph" if isinstance(source, bytes) else source
            raise BundleError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {name}: {error}"
            ) from None
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._outputs = [tensor.name for tensor in self._session.get_outputs()]
        self._names = list(map(output_name, self._outputs))

    def values(self, inputs: Tensors) -> list[np.ndarray]:
        return self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._names, self.values(inputs), strict=True))


class Ort:
    name, batch = "cpu", 1

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.identity = f"ONNX Runtime {onnxruntime.__version__} on {platform.machine()}"

    def open(self, bundle: Bundle, file: str) -> OrtGraph:
        return OrtGraph(bundle.folder / file, self._threads, bundle.manifest.target == "jetson")

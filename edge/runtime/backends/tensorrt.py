"""The step graphs on TensorRT 10 or 11, with no torch. It never falls back to the CPU."""

import itertools
import threading
from importlib import import_module
from typing import Any

import numpy as np

from foveate.edge.errors import BundleError, FoveateError
from foveate.edge.progress import log
from foveate.edge.runtime.backends.cuda import Cuda, Resident
from foveate.edge.runtime.backends.engines import Engines
from foveate.edge.runtime.bundle import Bundle
from foveate.edge.runtime.steps import READ_BY_HOST, Graph, Tensors, output_name

VERSIONS = ("10", "11")
BATCH = 4


class _Step:
    """One engine with fixed buffers, which is what lets a CUDA graph replay it."""

    def __init__(self, trt: Any, cuda: Cuda, engines: Engines, engine: Any, name: str) -> None:
        self._cuda, self._engines, self._engine, self._name = cuda, engines, engine, name
        self._context = engine.create_execution_context()
        if self._context is None:
            raise BundleError(f"TensorRT cannot start {name}: {engines.cause()}")
        self._inputs: dict[str, tuple[int, np.ndarray]] = {}
        self._outputs: dict[str, tuple[int, np.ndarray]] = {}
        for tensor in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = trt.nptype(engine.get_tensor_dtype(tensor))
            like = np.empty(tuple(engine.get_tensor_shape(tensor)), dtype)
            address = cuda.allocate(self, like.nbytes)
            if not self._context.set_tensor_address(tensor, address):
                raise BundleError(f"TensorRT refuses {tensor} of {name}: {engines.cause()}")
            if engine.get_tensor_mode(tensor) == trt.TensorIOMode.INPUT:
                self._inputs[tensor] = address, like
            else:
                self._outputs[output_name(tensor)] = address, like
        self._has_run, self._graph = False, None

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(int(self._cuda.stream))

    def _execute(self) -> None:
        if self._graph is not None:
            self._cuda.launch(self._graph)
        elif not self._enqueue():
            raise BundleError(f"TensorRT failed to run {self._name}: {self._engines.cause()}")
        elif not self._has_run:  # TensorRT has to run once before it can be captured
            self._cuda.wait()
            self._has_run, self._graph = True, self._cuda.capture(self, self._enqueue)
            if self._graph is None:
                log.warning("%s runs without a CUDA graph, which is slower.", self._name)

    def __call__(self, inputs: Tensors) -> Tensors:
        with self._cuda.lock:
            return self._run(inputs)

    def _run(self, inputs: Tensors) -> Tensors:
        cuda = self._cuda
        for name, (address, like) in self._inputs.items():
            value: Any = inputs[name]
            if (value.shape, value.dtype) != (like.shape, like.dtype):
                raise BundleError(
                    f"{self._name} takes {name} as {like.dtype} {like.shape}, "
                    f"not {value.dtype} {value.shape}"
                )
            if isinstance(value, Resident):
                cuda.copy(address, value.address, like.nbytes, "DeviceToDevice")
            else:
                value = np.ascontiguousarray(value)
                cuda.copy(address, value.ctypes.data, like.nbytes, "HostToDevice")
        self._execute()
        outputs: dict[str, Any] = {}
        for name, (address, like) in self._outputs.items():
            if name not in READ_BY_HOST:
                outputs[name] = Resident(cuda, like)
                cuda.copy(outputs[name].address, address, like.nbytes, "DeviceToDevice")
        if wanted := [name for name in READ_BY_HOST if name in self._outputs]:
            for name in wanted:
                address, like = self._outputs[name]
                outputs[name] = np.empty_like(like)
                cuda.copy(outputs[name].ctypes.data, address, like.nbytes, "DeviceToHost")
            cuda.wait()
        return outputs


class TensorRt:
    """Each thread of a batch has its own stream, and its own context on the shared engines."""

    name, batch = "tensorrt", BATCH

    def __init__(self) -> None:
        try:
            self._trt: Any = import_module("tensorrt")
        except ImportError as error:
            raise FoveateError(
                f"TensorRT does not load: {error}. On a Jetson, `sudo apt install nvidia-jetpack` "
                "installs it. To run on the CPU instead, pass `--backend cpu`."
            ) from None
        version = self._trt.__version__
        if version.split(".")[0] not in VERSIONS:
            raise FoveateError(
                f"This is TensorRT {version}; foveate needs 10 or 11, as in JetPack 6.1 and later."
            )
        self._streams = [Cuda() for _ in range(BATCH)]
        self._engines = Engines(self._trt, self._streams[0].gpu)
        self._turns, self._own = itertools.cycle(self._streams), threading.local()
        self._lock = threading.Lock()
        self.identity = f"TensorRT {version} on {self._streams[0].gpu}"

    def _stream(self) -> Cuda:
        """A thread keeps it, since a crop's tokens are read before anything has waited for them."""
        if not hasattr(self._own, "stream"):
            self._own.stream = next(self._turns)
        return self._own.stream

    def open(self, bundle: Bundle, file: str) -> Graph:
        engine = self._engines.get(bundle.folder / file, bundle.manifest.checksums[file])
        steps: dict[Cuda, _Step] = {}

        def run(inputs: Tensors) -> Tensors:
            if step := steps.get(cuda := self._stream()):
                return step(inputs)
            with self._lock:  # an engine makes one context at a time
                steps[cuda] = _Step(self._trt, cuda, self._engines, engine, file.partition(".")[0])
                return steps[cuda](inputs)

        return run

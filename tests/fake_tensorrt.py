"""Strict stand-ins for TensorRT 10 and 11, the CUDA runtime and torch-tensorrt.

They have only the calls of the real version, keep device memory apart from the host's, defer work
until the stream is waited for, and really execute each graph, on ONNX Runtime.
"""

import ctypes
import enum
import itertools
import json
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch


class Gpu:
    """The module `cuda.bindings.runtime`."""

    cudaError_t = enum.IntEnum("cudaError_t", "cudaSuccess cudaErrorLaunchFailure", start=0)
    cudaMemcpyKind = enum.Enum(
        "kind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost cudaMemcpyDeviceToDevice"
    )
    cudaStreamCaptureMode = enum.Enum("mode", "cudaStreamCaptureModeThreadLocal")
    cudaDeviceScheduleBlockingSync = 4
    OK = cudaError_t.cudaSuccess

    def __init__(self):
        self.name, self.lost, self.can_capture = b"Orin", False, True
        self.memory, self._addresses = {}, itertools.count(1)
        self.pending, self.captured = {}, {}  # by stream
        self.launches = self.downloaded = 0
        self.thread, self.used = threading.local(), set()

    def enqueue(self, stream, work):
        self.captured.get(stream, self.pending[stream]).append(work)

    def cudaSetDeviceFlags(self, flags):
        return (self.OK,)

    def cudaGetDeviceProperties(self, device):
        return self.OK, SimpleNamespace(name=self.name, major=8, minor=7)

    def cudaStreamCreate(self):
        self.pending[stream := 77 + len(self.pending)] = []
        return self.OK, stream

    def cudaStreamDestroy(self, stream):
        return (self.OK,)

    def cudaMalloc(self, size):
        assert not getattr(self.thread, "is_capturing", False)
        self.memory[address := next(self._addresses)] = bytearray(b"\xff" * size)
        return self.OK, address

    def cudaFree(self, devPtr):
        del self.memory[devPtr]
        return (self.OK,)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        source, target = kind.name.removeprefix("cudaMemcpy").split("To")
        assert (src in self.memory, dst in self.memory) == (source == "Device", target == "Device")
        staged = ctypes.string_at(src, count) if source == "Host" else self.memory[src]
        assert len(staged) == count and (target == "Host" or len(self.memory[dst]) == count)
        if target == "Host":
            self.downloaded += count
            self.enqueue(stream, lambda: ctypes.memmove(dst, bytes(staged), count))
        else:
            self.enqueue(
                stream, lambda buffer=self.memory[dst]: buffer.__setitem__(slice(None), staged)
            )
        return (self.OK,)

    def cudaStreamSynchronize(self, stream):
        while self.pending[stream]:
            self.pending[stream].pop(0)()
        return (self.cudaError_t.cudaErrorLaunchFailure if self.lost else self.OK,)

    def cudaStreamBeginCapture(self, stream, mode):
        assert stream not in self.captured and mode in self.cudaStreamCaptureMode
        self.captured[stream], self.thread.is_capturing = [], True
        return (self.OK,)

    def cudaStreamEndCapture(self, stream):
        graph, self.thread.is_capturing = self.captured.pop(stream), False
        return (self.OK, graph) if self.can_capture else (self.cudaError_t(1), None)

    def cudaGetLastError(self):
        return (self.OK,)

    def cudaGraphInstantiate(self, graph, flags):
        return self.OK, tuple(graph)

    def cudaGraphLaunch(self, graphExec, stream):
        assert isinstance(graphExec, tuple) and graphExec
        self.launches += 1
        self.pending[stream] += graphExec
        self.used.add(stream)
        return (self.OK,)

    def cudaGraphDestroy(self, graph):
        graph.clear()
        return (self.OK,)

    def cudaGraphExecDestroy(self, graphExec):
        return (self.OK,)


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)


class IProgressMonitor:
    def __init__(self):
        self.initialised = True


TensorIOMode = enum.Enum("TensorIOMode", "NONE INPUT OUTPUT")
UNPARSED = {"QLinearConv", "QLinearMatMul", "MatMulInteger", "DynamicQuantizeLinear"}


def tensorrt(version, gpu):
    """The module `tensorrt`. Its `spoil(model)` says which graphs build, but compute wrongly."""
    is_ten = version.startswith("10.")
    trt = SimpleNamespace(__version__=version, builds=[], spoil=lambda model: False)

    class OnnxParser:
        def __init__(self, network, logger):
            assert isinstance(logger, ILogger)
            self.network, self.errors = network, []

        def parse(self, model, path=None):
            self.network.content = model
            nodes = onnx.load_from_string(model).graph.node
            self.errors = [f"no importer for {n.op_type}" for n in nodes if n.op_type in UNPARSED]
            return not self.errors

        num_errors = property(lambda self: len(self.errors))

        def get_error(self, index):
            return self.errors[index]

    class Config:
        __slots__ = ("cache", "progress_monitor")

        def create_timing_cache(self, serialized_timing_cache):
            timings = serialized_timing_cache + b"+"
            return SimpleNamespace(serialize=lambda: memoryview(timings))

        def set_timing_cache(self, cache, ignore_mismatch):
            self.cache = cache
            return True

        def get_timing_cache(self):
            return self.cache

    class Builder:
        def __init__(self, logger):
            assert isinstance(logger, ILogger)

        def create_network(self, flags=0):
            return SimpleNamespace(strongly_typed=not is_ten or flags == 2)

        def create_builder_config(self):
            return Config()

        def build_serialized_network(self, network, config):
            assert network.strongly_typed, "TensorRT 10 would ignore the graph's FP16"
            monitor = config.progress_monitor
            assert monitor.initialised
            monitor.phase_start("Building engine", None, 1)
            assert monitor.step_complete("Building engine", 0) is True
            monitor.phase_finish("Building engine")
            trt.builds.append(bytes(config.cache.serialize()))
            header = [version, gpu.name.decode(), len(network.content)]
            return memoryview(json.dumps(header).encode() + b"\n" + network.content)

    class Runtime:
        def __init__(self, logger):
            self.logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            header, _, content = bytes(serialized_engine).partition(b"\n")
            if json.loads(header) != [version, gpu.name.decode(), len(content)]:
                self.logger.log(ILogger.Severity.ERROR, "the engine plan file is not compatible")
                return None
            return Engine(content)

    class Engine:
        def __init__(self, content):
            model = onnx.load_from_string(content)
            self.wrong = trt.spoil(model)
            self.session = onnxruntime.InferenceSession(content)
            self.inputs = [value.name for value in model.graph.input]
            values = (*model.graph.input, *model.graph.output)
            self.tensors = {value.name: value.type.tensor_type for value in values}
            self.num_io_tensors = len(self.tensors)

        def get_tensor_name(self, index):
            return list(self.tensors)[index]

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

        def get_tensor_shape(self, name):
            return [side.dim_value for side in self.tensors[name].shape.dim]

        def get_tensor_dtype(self, name):
            return self.tensors[name].elem_type

        def create_execution_context(self):
            return Context(self)

    class Context:
        def __init__(self, engine):
            self.engine, self.buffers, self.has_run = engine, {}, False

        def set_tensor_address(self, name, memory):
            dtype = trt.nptype(self.engine.get_tensor_dtype(name))
            shape = self.engine.get_tensor_shape(name)
            self.buffers[name] = np.frombuffer(gpu.memory[memory], dtype).reshape(shape)
            return True

        def execute_async_v3(self, stream_handle):
            assert self.buffers.keys() == self.engine.tensors.keys()
            assert self.has_run or stream_handle not in gpu.captured, (
                "a capture needs one plain run first"
            )
            self.has_run = True
            gpu.enqueue(stream_handle, self.compute)
            return True

        def compute(self):
            engine, buffers = self.engine, self.buffers
            outputs = [name for name in buffers if name not in engine.inputs]
            values = engine.session.run(outputs, {name: buffers[name] for name in engine.inputs})
            for name, value in zip(outputs, values, strict=True):
                buffers[name][...] = -value if engine.wrong else value

    flags = {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1} if is_ten else {"STRONGLY_TYPED": 0}
    trt.NetworkDefinitionCreationFlag = enum.IntEnum("Flag", flags)
    trt.ILogger, trt.IProgressMonitor, trt.TensorIOMode = ILogger, IProgressMonitor, TensorIOMode
    trt.Builder, trt.OnnxParser, trt.Runtime = Builder, OnnxParser, Runtime
    trt.nptype = onnx.helper.tensor_dtype_to_np_dtype
    return trt


def torch_tensorrt(spoil_half=False):
    """The module `torch_tensorrt`. `lowering.py` runs the real one, which takes longer."""

    def compile(exported_program, *, arg_inputs, min_block_size=5):
        assert isinstance(exported_program, torch.export.ExportedProgram)
        assert all(tensor.dtype == torch.float32 for tensor in arg_inputs)
        module = exported_program.module()
        sign = -1 if spoil_half and "torch.float16, True" in module.code else 1
        return lambda *inputs: [sign * value for value in module(*inputs)]

    return SimpleNamespace(dynamo=SimpleNamespace(compile=compile))
